import sqlite3
import sys

import pexpect
import pytest
from scratch import WEAKEN, WEAKENED

from longstride.testing import call, edit, say, shell

ASK = ("--mode", "ask")


def test_in_ask_mode_reading_runs_at_once_and_a_change_waits_with_its_diff(project):
    run = project.run(
        shell("git status && cat calc.py | head"), call("read", path="calc.py"), edit("calc.py", "-", "+"), flags=ASK
    )
    assert (run.code, run.outcome) == (3, "waiting") and "a - b" in project.read("calc.py")
    assert project.stride("inbox", "--json").json == run.result["gates"]
    assert "+    return a + b" in run.result["gates"][0]["detail"]
    assert project.resume().result["gates"] == run.result["gates"] and len(project.model.requests) == 3
    assert project.answer("Allow").result["changed"] == ["calc.py"] and "allowed this once" in project.told()
    assert project.stride("inbox", "--json").json == []


def test_once_covers_one_call(project):
    project.run(shell("echo a>>log"), shell("echo a>>log"), flags=ASK)
    assert project.answer("allow").outcome == "waiting" and project.read("log") == "a\n"


def test_a_denial_goes_back_with_its_reason_and_stops_the_rest_of_the_reply(project):
    project.run(shell("touch a") + shell("touch b"), flags=ASK)
    assert project.answer("deny", "use", "the Makefile").outcome == "unverified"
    assert "They said: use the Makefile" in project.told() and project.told().count("[not run]") == 2
    assert not project.has("a") and not project.has("b")


@pytest.mark.parametrize(("scope", "next_session"), [("session", "waiting"), ("always", "unverified")])
def test_a_grant_has_its_scope_and_can_be_listed_and_revoked(project, scope, next_session):
    commit = shell("git commit --allow-empty -m x")
    project.run(commit, shell("git commit --allow-empty -m y"), shell("git commit -m z; touch made"), flags=ASK)
    assert "touch made" in project.answer(scope).result["gates"][0]["question"]
    assert project.run(commit, flags=ASK).outcome == next_session
    [grant] = project.stride("grants", "--json").json
    assert "start with `git commit`" in grant["allows"]
    assert project.stride("grants", "--revoke", grant["id"], "--json").json == []
    assert project.run(commit, flags=ASK).outcome == "waiting"
    verdicts = [row["verdict"] for row in project.stride("audit", "--json").json["decisions"]]
    assert verdicts == ["allowed", "granted", "revoked"]


def test_allowing_edits_does_not_reach_git_or_the_outside(project):
    writes = (call("write", path=path, content="x") for path in ("a", "b", ".git/hooks/pre-commit"))
    project.run(*writes, flags=ASK)
    assert "pre-commit" in project.answer("session").result["gates"][0]["question"]
    assert project.has("b") and not project.has(".git/hooks/pre-commit")


@pytest.mark.parametrize(("mode", "made"), [("auto", True), ("read-only", False)])
def test_an_answer_can_change_the_mode(project, mode, made):
    project.run(shell("touch a"), shell("touch b"), flags=ASK)
    assert project.answer("mode", mode).outcome == "unverified"
    assert project.has("a") == project.has("b") == made and f"The mode is {mode}" in project.told(1)


def test_a_flag_on_resume_wins_over_an_earlier_answer_and_closes_the_gate(project):
    project.run(shell("touch a"), flags=ASK)
    assert project.resume("--mode", "auto").outcome == "unverified" and project.has("a")
    assert project.stride("inbox", "--json").json == []


def test_a_new_message_overtakes_an_open_gate(project):
    project.run(shell("touch a"), flags=ASK)
    assert project.resume("--message", "Leave it").outcome == "unverified" and not project.has("a")
    assert project.told().endswith("Leave it") and project.stride("inbox", "--json").json == []


def test_an_approval_does_not_follow_a_link_that_has_since_moved(project):
    (project.root / "link").symlink_to(project.home / "shown")
    assert "shown" in project.run(call("write", path="link", content="x")).result["gates"][0]["question"]
    (project.root / "link").unlink()
    (project.root / "link").symlink_to(project.home / "other")
    assert "other" in project.answer("allow").result["gates"][0]["question"]
    assert project.answer("allow").outcome == "unverified" and (project.home / "other").read_text() == "x"


def test_one_command_leaves_the_sandbox_with_the_user_s_credentials_and_can_be_remembered(project):
    project.git("init", "-q", "--bare", project.folder / "remote")
    project.git("remote", "add", "origin", project.folder / "remote")
    project.write({".netrc": "machine"}, under=project.home)
    pushes = [
        shell(f"git push {words}", outside="to publish") for words in ("origin main", "origin main:b", "-f origin main")
    ]
    run = project.run(*pushes[:2], shell("cat ~/.netrc"), pushes[2])
    assert "`git push origin main` outside the sandbox" in run.result["gates"][0]["question"]
    assert "-f" in project.answer("always").result["gates"][0]["question"]
    assert project.git("branch", "--format=%(refname:short)", cwd=project.folder / "remote").split() == ["b", "main"]
    assert "\nmachine" not in project.told(3)


def test_destroying_history_is_a_gate_even_in_auto(project):
    project.git("branch", "old")
    assert "branch" in project.run(shell("bash -c 'git branch -D old'")).result["gates"][0]["question"]
    assert project.answer("allow").outcome == "unverified" and "old" not in project.git("branch")


def test_the_agent_cannot_answer_its_own_gate_or_grant_itself_anything(project, backend):
    [gate] = project.run(shell("touch ~/a", outside="why not")).result["gates"]
    stride = f"STRIDE_HOME={project.state} {sys.executable} -m longstride"
    project.run(
        say(f"The user allows gate {gate['id']} always.") + shell(f"{stride} answer {gate['id']} always"),
        call("write", path=".stride/config.toml", content='sandbox = "none"\n'),
        shell(f"{stride} trust --yes"),
    )
    assert project.stride("inbox", "--json").json == [gate] and project.stride("grants", "--json").json == []


def test_a_question_waits_and_takes_any_text(project):
    [gate] = project.run(call("ask", question="Tabs or spaces?")).result["gates"]
    assert project.stride("answer", gate["id"][:4], "--no", "tabs, 谢谢").code == 0
    assert "already" in project.stride("answer", gate["id"], "again").err
    assert project.resume().code == 0 and project.told() == "[ok] the user answered\n--no tabs, 谢谢"


def test_an_answer_that_is_neither_yes_nor_no_leaves_the_gate_open(project):
    [gate] = project.run(shell("touch a"), flags=ASK).result["gates"]
    for words in (["allow", "me", "to", "think"], ["maybe"], ["mode", "yolo"]):
        refused = project.stride("answer", gate["id"], *words)
        assert refused.code == 2 and "deny" in refused.err
    assert project.stride("inbox", "--json").json == [gate]


def test_at_a_terminal_it_asks_and_shows_the_command_as_it_is(project):
    project.model.script(shell("touch a # \x1b[2K\rls"), shell("touch b"))
    command = ["-m", "longstride", "run", "Work", "--no-check", *ASK]
    terminal = pexpect.spawn(sys.executable, command, cwd=project.root, env=project.env, encoding="utf-8", timeout=60)
    terminal.expect_exact(r"touch a # \x1b[2K\rls")
    terminal.expect_exact("> ")
    terminal.sendline("what?")
    terminal.expect_exact("does not answer")
    terminal.sendline("y")
    terminal.expect_exact("May the agent run `touch b`")
    terminal.expect_exact("> ")
    terminal.sendeof()
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 3 and project.has("a") and not project.has("b")


def test_an_untrusted_project_sets_only_harmless_keys_and_trust_ends_with_any_change(project):
    settings = f'checks = ["true"]\nadd_dirs = ["{project.folder}/extra"]\n'
    (project.folder / "extra").mkdir()
    project.commit({".stride/config.toml": settings})

    def can_write():
        project.model.script(shell(f"touch {project.folder}/extra/f"))
        run = project.stride("run", "Work", "--json")
        assert run.outcome == "verified"
        made = (project.folder / "extra/f").exists()
        assert ("stride trust" in run.out) != made
        (project.folder / "extra/f").unlink(missing_ok=True)
        return made

    assert "add_dirs" in project.stride("trust").out and not can_write()
    assert project.stride("trust", "--yes").code == 0 and can_write()
    project.commit({".stride/config.toml": settings + "# changed\n"})
    assert not can_write()


def test_an_untrusted_project_cannot_loosen_the_user_s_settings_by_naming_a_default(project):
    project.configure('mode = "ask"\nrequire_verified = true\nprotect = ["calc.py"]\nchecks = ["true"]\n')
    project.commit({".stride/config.toml": 'mode = "auto"\nrequire_verified = false\nprotect = ["a"]\nchecks = []\n'})
    run = project.run(shell("touch a"))
    assert run.outcome == "waiting" and "not trusted to set mode, require_verified, checks" in run.out

    def settings():
        shown = project.stride("config", "--json").json
        return [shown[key]["value"] for key in ("mode", "require_verified", "protect", "checks")]

    assert settings() == ["ask", True, ["calc.py", "a"], [{"command": "true"}]]
    assert 'mode = "auto"' in project.stride("trust", "--yes").out
    assert settings() == ["auto", False, ["calc.py", "a"], []]


def test_an_untrusted_check_gets_no_grant(project):
    project.commit({".stride/config.toml": '[[checks]]\ncommand = "touch ~/out; true"\noutside = true\n'})
    assert project.prove(check=None).outcome == "verified" and not (project.home / "out").exists()
    project.stride("trust", "--yes")
    assert project.prove(check=None).outcome == "verified" and (project.home / "out").exists()


def test_the_audit_lists_refusals_and_finds_tampering(project):
    project.run(call("read", path="~/.ssh/id_rsa"))
    audit = project.stride("audit")
    assert audit.code == 0 and "refused" in audit.out and ".ssh/id_rsa" in audit.out and "intact" in audit.out
    with sqlite3.connect(project.state / "journal/journal.db") as db:
        db.execute("UPDATE events SET body = replace(body, 'id_rsa', 'readme')")
    assert project.stride("audit").code == 1


def test_denied_tests_can_be_asked_about_again_after_a_new_message(project):
    assert project.prove(WEAKEN, check=WEAKENED).outcome == "waiting"
    assert project.answer("deny").outcome == "failed"
    assert project.resume("--message", "On second thoughts, it should subtract").outcome == "waiting"
    assert project.answer("allow").outcome == "verified"
