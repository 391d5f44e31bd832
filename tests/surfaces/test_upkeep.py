"""`stride config` and `stride completion`."""

import tomllib

import pytest
from click.testing import CliRunner

from longstride.errors import UsageError
from longstride.surfaces.cli import stride


@pytest.fixture
def config(project, monkeypatch):
    """`stride config`, in this process, since a test runs many."""
    monkeypatch.chdir(project.root)
    return lambda *words: CliRunner().invoke(stride, ["config", *words], env=project.env, catch_exceptions=False)


def test_config_shows_each_value_with_its_source_and_no_secret(project):
    project.env["SERVICE_TOKEN"] = "Known-secret-1"
    project.configure(
        'max_steps = 5\nmodel = "compatible/other"\nmode = "ask"\nkey_command = "echo Known-secret-1"\n'
        'search_url = "https://me:secret-2@search.example/?key=secret-3"\nwebhook = "https://hooks.example/secret-4"\n'
        '[mcp_servers.a]\ncommand = "a"\nargs = ["--api-key", "secret-5", "--token=secret-6", "-v"]\n'
        'env = { A = "secret-7", B = "${B}" }\noauth = { client_secret = "secret-8" }\n'
    )
    project.write({".stride/config.toml": 'checks = "make test"\nmode = "read-only"\n'})
    shown, text = project.stride("config", "--json"), project.stride("config").out
    rows = {key: (row["value"], row["source"]) for key, row in shown.json.items()}
    assert rows["max_steps"] == (5, "user") and rows["mode"] == ("ask", "user") and rows["retries"] == (6, "default")
    assert rows["model"] == ("compatible/scripted", "environment (STRIDE_MODEL)")
    assert rows["checks"] == ([{"command": "make test"}], "project") and "not trusted to set mode" in shown.err
    assert "secret-" not in shown.out + text and all(it in text for it in ("search.example", '"-v"', "${B}"))


def test_set_and_unset_keep_the_rest_of_the_file(project, config):
    project.configure('\ufeff# Mine\r\nMax-Steps = 5 # few\r\nmodle = "x"\r\n\r\n[mcp_servers.a]\r\ncommand = "a"\r\n')
    file = project.state / "config.toml"
    config("unset", "modle")
    config("set", "max_steps", "9")
    config("set", "MAX-TIME", "90m")
    config("set", "checks", "true")
    config("set", "publish", "80", "81")
    config("set", "compact", "False")
    config("set", "mcp_servers.a.env.PORT", "8080")
    config("set", "mcp_servers.a.args", "-y", "1")
    config("set", 'mcp_servers."b.c".url', "https://b.example")
    content = file.read_bytes()
    assert content.startswith("\ufeff# Mine\r\nMax-Steps = 9 # few\r\n".encode()) and file.stat().st_mode & 0o77 == 0
    servers = {"a": {"command": "a", "env": {"PORT": "8080"}, "args": ["-y", "1"]}, "b.c": {"url": "https://b.example"}}
    expected = {"Max-Steps": 9, "max_time": "90m", "checks": ["true"], "publish": [80, 81], "compact": False}
    assert tomllib.loads(content.decode("utf-8-sig")) == expected | {"mcp_servers": servers}
    assert config("get", "mcp_servers.a.command").output == "a\n" and config("get", "effort").exit_code == 1

    wrong = {
        ("set", "max_step", "1"): "nearest is `max_steps`",
        ("get", "mcp_servers.a.comand"): "nearest is `command`",
        ("unset", "efort"): "nearest is `effort`",
        ("set", "mode", "fast"): "choose one of read-only, ask, auto",
        ("set", "max_steps", "-1"): "`max_steps` is wrong",
        ("set", "allow_hosts", "a b"): "a b",
        ("set", "model", "\udcff"): "UTF-8",
        ("set", "a..b", "1"): "not a key",
    }
    for words, cause in wrong.items():
        with pytest.raises(UsageError, match=cause):
            config(*words)
    assert file.read_bytes() == content


def test_a_projects_file_needs_trust_and_is_never_written_through_a_link(project, config):
    assert "`stride trust`" in config("set", "--project", "mode", "ask").stderr
    assert config("--project", "path").output == f"{project.root}/.stride/config.toml\n"
    assert project.read(".stride/config.toml") == 'mode = "ask"\n' and config("get", "mode").stdout == "auto\n"
    (project.root / ".stride/config.toml").unlink()
    (project.root / ".stride/config.toml").symlink_to(project.home / "target")
    with pytest.raises(UsageError, match="leads out of the workspace"):
        config("set", "--project", "mode", "ask")
    assert not (project.home / "target").exists()


def test_a_wrong_edit_is_kept_as_a_draft_until_it_is_mended(project, config):
    project.configure("retries = 1\n")
    project.env["VISUAL"] = "sh -c 'echo max_step = 3 >> \"$0\"'"
    with pytest.raises(UsageError, match="opens your draft again"):
        config("edit")
    assert (project.state / "config.toml").read_text() == "retries = 1\n"
    project.env["VISUAL"] = "sed -i s/max_step/max_steps/"
    config("edit")
    assert (project.state / "config.toml").read_text() == "retries = 1\nmax_steps = 3\n"


def test_bash_completes_commands_flags_and_values(project):
    id = project.run().result["session"]
    offers = project.sh(
        'eval "$(stride completion bash)"; complete=$(complete -p stride | grep -o "_stride\\w*")\n'
        'offer() { COMP_WORDS=(stride "$@") COMP_CWORD=$# COMPREPLY=(); $complete stride; echo "${COMPREPLY[*]}"; }\n'
        "offer mem; offer run --mode r; offer config set max_s; offer resume ''; offer -r ''"
    )
    assert offers.splitlines() == ["memory", "read-only", "max_steps", id, id]
    for shell, mark in {"zsh": "#compdef stride", "fish": "complete --no-files --command stride"}.items():
        assert mark in CliRunner().invoke(stride, ["completion", shell]).output
