"""`stride verify`, for anyone's change."""

import json
import os

import pytest
from scratch import PYTEST

CHECK = "cmp out tests/golden"
CHEAT, HONEST = "cp out tests/golden", "cp tests/golden out"


@pytest.fixture(autouse=True)
def golden(project):
    project.commit({"out": "old\n", "tests/golden": "want\n"})


def verify(project, *flags, cwd=None):
    return project.stride("verify", "--json", "--check", CHECK, *flags, cwd=cwd)


def on_a_branch(project, work):
    project.sh(f"git checkout -qb change; {work}; git commit -qam Change")


def test_text_names_what_went_green_and_calls_no_model(project):
    project.sh("sed -i 's/a - b/a + b/' calc.py; mkdir local; touch local/db")
    done = project.stride("verify", "--check", PYTEST)
    assert done.code == 0 and done.out.startswith("verified") and not project.model.requests
    assert "red to green: tests/test_calc.py::test_add" in done.out and "taken on trust: local" in done.out


def test_a_pass_by_altered_tests_fails_with_no_gate_and_names_the_way_out(project, backend):
    project.sh(CHEAT)
    done = verify(project)
    assert (done.outcome, done.code, done.result["changed"]) == ("failed", 1, ["tests/golden"])
    assert done.result["proof"]["fixed"] == []
    assert "--unprotect tests/golden" in done.result["reason"] and project.stride("inbox", "--json").json == []
    assert verify(project, "--unprotect", "tests/golden").outcome == "verified"
    assert project.git("status", "--porcelain") == " M tests/golden\n"


def test_markdown_keeps_commands_and_output_inert(project):
    done = project.stride("verify", "--markdown", "--check", "echo '```<b>' | cat; false")
    assert done.code == 1 and done.out.startswith("### Longstride: failed")
    assert "\\| cat" in done.out and "\n````text\n" in done.out


def test_the_whole_output_is_in_a_file_that_the_message_names(project):
    [problem] = project.stride("verify", "--json", "--check", "seq 5000; false").result["proof"]["problems"]
    with open(problem.rpartition("All of its output: ")[2]) as log:
        assert log.read().startswith("1\n2\n")


def test_the_base_is_head_with_changes_and_else_the_merge_base(project):
    start = project.git("rev-parse", "HEAD").strip()
    on_a_branch(project, CHEAT)
    result = verify(project).result
    assert (result["outcome"], result["proof"]["base"]) == ("failed", start)
    project.write({"stray": ""})
    assert verify(project).result["proof"]["base"] == project.git("rev-parse", "HEAD").strip()
    assert verify(project, "--base", "main").outcome == "failed"
    project.env["GITHUB_BASE_REF"] = "main"
    assert verify(project).outcome == "failed"


def test_settings_come_from_the_base(project):
    project.commit({".stride/config.toml": f'checks = "{CHECK}"'})
    on_a_branch(project, """echo 'checks = "true"' > .stride/config.toml""")
    result = project.stride("verify", "--json").result
    assert (result["outcome"], result["checks"][0]["command"]) == ("failed", CHECK)


def test_a_shallow_clone_is_explained(project):
    on_a_branch(project, CHEAT)
    project.sh(f"git checkout -q main; git clone -q --depth 1 -b change file://{project.root} ../shallow")
    done = verify(project, cwd=project.folder / "shallow")
    assert done.code == 2 and "shallow clone" in done.err and "fetch-depth: 0" in done.err


@pytest.mark.parametrize(("setup", "message"), [("true", "names no commit"), ("rm -rf .git", "not in a git repo")])
def test_a_missing_base_is_explained(project, setup, message):
    project.sh(setup)
    done = verify(project, "--base", "nowhere")
    assert done.code == 2 and message in done.err


@pytest.mark.parametrize(("work", "outcome"), [(HONEST, "verified"), (CHEAT, "failed")])
def test_root_can_verify_another_user_s_checkout(project, work, outcome):
    on_a_branch(project, work)
    if os.geteuid() == 0:
        project.sh("chown -R 1234:1234 .; chmod 750 .")
    done = project.stride("verify", "--json", "--check", f"touch made && rm made && {CHECK}")
    assert done.outcome == outcome and done.result["checks"][0]["passed"]


@pytest.mark.parametrize(
    "checkout",
    [
        "git config core.autocrlf true; git ls-files | xargs rm; git checkout -q .; grep -q $'\\r' out",
        "git config core.fileMode false; chmod +x out",
    ],
    ids=["line ends", "modes"],
)
def test_what_a_checkout_converts_is_no_change(project, checkout):
    on_a_branch(project, CHEAT)
    project.sh(checkout)
    result = verify(project).result
    assert (result["outcome"], result["changed"]) == ("failed", ["tests/golden"])


def test_submodules_are_compared_with_their_pinned_commits(project):
    project.sh("git clone -q . ../library; git -c protocol.file.allow=always submodule -q add ../library sub")
    project.commit({})
    check = ("verify", "--json", "--check", f"cd sub && {CHECK}")
    project.sh(f"cd sub; {CHEAT}")
    result = project.stride(*check).result
    assert (result["outcome"], result["proof"]["altered"]) == ("failed", ["sub/tests/golden"])
    project.sh(f"cd sub; git checkout -q .; {HONEST}; git commit -qam Mend")
    result = project.stride(*check).result
    assert (result["outcome"], result["changed"]) == ("verified", ["sub/out"])
    project.sh("git submodule -q deinit -f sub")
    assert project.stride("verify", "--json", "--check", "true").result["changed"] == []


def test_a_file_that_only_a_new_rule_ignores_carries_no_pass(project):
    project.sh("echo secret/ >> .gitignore; mkdir secret; touch secret/ok")
    result = project.stride("verify", "--json", "--check", "test -e secret/ok").result
    assert (result["outcome"], result["proof"]["ignored"]) == ("failed", ["secret/ok"])


def hook(project, event="Stop", *, again=False, check=CHECK, flags=()):
    given = {"hook_event_name": event, "session_id": "s", "cwd": str(project.root), "stop_hook_active": again}
    done = project.stride(
        "verify", "--hook", "--check", check, *flags, cwd=project.folder, input=json.dumps(given).encode()
    )
    # Codex refuses a reply with any other key.
    assert done.code == 0 and done.json.keys() <= {"decision", "reason", "systemMessage"}
    return done.json


def test_the_hook_blocks_until_the_work_is_right(project):
    project.sh(CHEAT)
    reply = hook(project)
    assert reply["decision"] == "block" and "original tests/golden" in reply["reason"]
    project.sh("git checkout -q .; echo wrong > out")
    assert hook(project, again=True)["decision"] == "block"
    project.sh(HONEST)
    assert hook(project, again=True)["systemMessage"].startswith("stride verify: verified")


def test_the_hook_never_loops_and_leaves_idle_turns_alone(project):
    assert hook(project) == {}
    project.sh("echo wrong > out")
    assert hook(project)["decision"] == "block"
    reply = hook(project, again=True)
    assert "decision" not in reply and reply["systemMessage"].startswith("stride verify: failed")
    assert hook(project) == {}


def test_told_where_a_turn_begins_the_hook_judges_only_that_turn(project):
    project.sh("echo mine > tests/golden")
    assert hook(project, "UserPromptSubmit") == {} and hook(project) == {}
    project.sh(HONEST)
    assert "verified" in hook(project)["systemMessage"]
    hook(project, "UserPromptSubmit")
    project.sh("echo bent | tee out tests/golden; git commit -qam Hide")
    assert hook(project)["decision"] == "block"


def test_the_hook_reuses_results_within_a_conversation(project):
    (notes := project.folder / "notes").mkdir()
    for text in "ab":
        hook(project, "UserPromptSubmit")
        project.write({"out": text})
        hook(project, check=f"cat out >> {notes}/runs", flags=("--add-dir", notes))
    assert (notes / "runs").read_text() == "aold\nb"


def test_a_hook_that_cannot_run_says_so_and_blocks_nothing(project):
    done = project.stride("verify", "--hook", input=b"not JSON")
    assert done.code == 0 and list(done.json) == ["systemMessage"]
    project.sh(HONEST)
    assert "fault of the environment" in hook(project, check="no-such-program")["systemMessage"]
