"""The settings of hooks and servers, and the trust in them."""

import json

import pytest

from longstride.errors import UsageError
from longstride.home import Home
from longstride.journal.blobs import digest
from longstride.journal.records import Permission
from longstride.journal.store import Journal
from longstride.policy import config, mcp_file, scripts
from longstride.policy.grants import Grants
from longstride.settings import Settings, updated
from longstride.workspace.place import Place


@pytest.mark.parametrize(
    ("values", "said"),
    [
        (
            {"hooks": [{"on": "stop", "comand": "x"}]},
            "in hook 1, there is no setting `comand`; the nearest is `command`",
        ),
        ({"hooks": {"on": "PreToolUse", "command": "x"}}, "choose one of before_tool, after_tool, stop, gate"),
        ({"hooks": [{"on": "stop", "command": "x", "tools": "edit"}]}, "takes no `tools`"),
        ({"hooks": ["x"]}, "must be a table"),
        (
            {"mcp_servers": {"db": {"command": "x", "arg": []}}},
            "the server `db`, there is no setting `arg`; the nearest",
        ),
        ({"mcp_servers": {"db": {"url": "x", "oauth": {"clientid": "a"}}}}, "the nearest is `client_id`"),
        ({"mcp_servers": {"db": {}}}, "either `command` or `url`"),
        ({"mcp_servers": {"db": {"type": "http", "command": "x"}}}, "needs `url`"),
        ({"mcp_servers": {"a\nb": {"command": "x"}}}, "cannot name a server"),
    ],
)
def test_a_wrong_setting_is_named(values, said):
    with pytest.raises(UsageError) as raised:
        updated(Settings(), values, "config.toml")
    assert said in str(raised.value)


@pytest.mark.parametrize(
    ("content", "usable", "said"),
    [
        ('{"mcpServers": {"a": {"command": "x", "Arg": []}}}', ["a"], "`Arg` of `a` is ignored; the nearest is `args`"),
        (
            '{"mcpServers": {"a": {"type": "ws", "url": "x"}, "b": {"url": "x"}}}',
            ["b"],
            "choose one of stdio, http, sse",
        ),
        ('{"mcpServer": {}}', [], "the nearest is `mcpServers`"),
        ('{"mcpServers": {,}}', [], "line 1 column 17"),
        ('{"mcpServers": {"a": {"command": "\\ud800"}}}', [], "not valid JSON"),
        ("[]", [], "must have the form"),
        pytest.param("[" * 100_000, [], "not used", id="deep"),
        pytest.param(" " * 2**21, [], "larger than", id="huge"),
    ],
)
def test_a_fault_in_mcp_json_costs_only_what_it_must(tmp_path, content, usable, said):
    (tmp_path / ".mcp.json").write_text(content)
    file = mcp_file.read(tmp_path)
    assert list(file.servers) == usable and said in file.problems[0]


def test_trust_is_in_both_files_and_what_was_stored_before_mcp_json_still_holds(project):
    own = "[[hooks]]\non = 'stop'\ncommand = 'theirs'\n"
    project.configure("hooks = { on = 'stop', command = 'mine' }\nmcp_servers.mine.command = 'x'\n")
    project.write({".stride/config.toml": own})
    with Journal(Home.find(project.env)) as journal:

        def in_force():
            settings = config.extensions(journal, project.root, {})
            return [hook.command for hook in settings.hooks], list(settings.mcp_servers)

        Grants(journal, project.root).grant(Permission("settings", digest(own.encode())), session=None)
        assert in_force() == (["mine", "theirs"], ["mine"])
        servers = {"theirs": {"command": "x"}, "off": {"command": "x", "disabled": True}}
        project.write({".mcp.json": json.dumps({"mcpServers": servers})})
        assert in_force() == (["mine"], ["mine"])
        Grants(journal, project.root).grant(config.ProjectSettings.read(project.root).permission, session=None)
        assert in_force() == (["mine", "theirs"], ["mine", "theirs"])
        project.write({".stride/config.toml": own + "timeout = 5\n"})
        assert in_force() == (["mine"], ["mine"])


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("bin/fmt.sh --all", ["bin/fmt.sh"]),
        ('cd bin; "${STRIDE_PROJECT_DIR}/bin/fmt.sh"', ["bin/fmt.sh"]),
        ("cd bin && env A=1 bash -e fmt.sh calc.py", ["bin/fmt.sh"]),
        ("jq . | uv run --quiet python calc.py", ["calc.py"]),
        ("make lint", ["Makefile"]),
        ("ruff format calc.py >> Makefile; python -m black calc.py; /bin/true; ./absent.sh", []),
    ],
)
def test_the_files_that_a_command_runs_need_trust_and_those_that_it_works_on_do_not(tmp_path, command, names):
    (tmp_path / "bin").mkdir()
    for name in ("bin/fmt.sh", "calc.py", "Makefile"):
        (tmp_path / name).write_text("one")
    place = Place(tmp_path, tmp_path)
    needs = scripts.unvouched(command, place, [])
    assert list(map(scripts.name_in, needs)) == names and not scripts.unvouched(command, place, needs)
    for name in names:
        (tmp_path / name).unlink()
        assert scripts.unvouched(command, place, needs)
