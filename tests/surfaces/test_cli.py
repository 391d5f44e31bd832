import re
import sys

import click
import pexpect
import pytest
from scratch import FIX

from longstride.surfaces.cli import stride
from longstride.testing import call, say, shell


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["run", "x", "--mode", "yolo"], "read-only"),
        (["run", "x", "--max-steps", "0"], "--max-steps"),
        (["run", "x", "--max-cost", "nan"], "max_cost"),
        (["run", "x", "--max-time", "soon"], "90m"),
        (["run", "x", "--model", "antropic/x"], "anthropic"),
        (["run", "x", "--model", "openai/x"], "OPENAI_API_KEY"),
        (["run", "x", "--base-url", "not a url"], "URL"),
        (["run", "x", "-C", "nowhere"], "nowhere"),
        (["run", "x", "-C", "calc.py"], "not a folder"),
        (["run", "x", "-C", "~"], "home folder"),
        (["run", "x", "--add-dir", "nowhere"], "not a folder"),
        (["run", "x", "--allow-local", "70000"], "--allow-local"),
        (["run", "x", "--allow-host", "a b"], "not a host"),
        (["run", "x", "--sandbox", "seatbelt"], "macOS"),
        (["run", "x", "--check", " "], "checks"),
        (["run", "x", "--check", "a", "--no-check"], "contradict"),
        (["run", " "], "empty"),
        (["run", "Fix", "the", "bug"], "'the bug'. Put a text of several words in quotes"),
        (["--json", "run", "x"], "flags after the command"),
        (["run", "x", "--max-steps", "1k"], "'1k' is not a valid whole number"),
        (["help", "run"], "Did you mean `stride --help`?"),
        (["stauts"], "Did you mean `stride goal status` or `stride workflow status`?"),
        (["fix", "the", "bug"], "put it in quotes"),
        (["login", "anthropic"], "/login"),
        (["resume"], "no session"),
        (["resume", "Try again"], "--message"),
        (["agents", "cancel"], "cancel NAME"),
        (["show", "zz"], "stride sessions"),
        (["answer", "zz", "allow"], "stride inbox"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_wrong_usage_gets_one_message_and_starts_nothing(project, words, said):
    run = project.stride(*words)
    assert (run.code, run.out) == (2, "") and said in run.err and not project.model.requests
    assert not list(project.state.glob("sessions/*/index"))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("max_step = 3", "the nearest is `max_steps`"),
        ('mode = "yolo"', "choose one of read-only, ask, auto"),
        ("checks = [{comand = 'x'}]", "the nearest is `command`"),
        ("checks = 3", "`checks[0].command` is wrong"),
        ("model = ", "line 1"),
    ],
)
def test_a_wrong_setting_is_named_with_its_file(project, text, said):
    project.configure(text + "\n")
    run = project.stride("run", "x")
    assert run.code == 2 and said in run.err and "config.toml" in run.err


def test_help_explains_every_command_and_flag_and_cuts_nothing_off_at_80_columns():
    contexts = [click.Context(stride, terminal_width=78)]
    for context in contexts:
        command = context.command
        assert command.help and all(it.help for it in command.params if isinstance(it, click.Option)), command
        assert not re.search(r"[a-z]\.\.\.$|x>|<=x", context.get_help(), re.M), command
        if isinstance(command, click.Group):
            below = [command.get_command(context, name) for name in command.list_commands(context)]
            contexts += [click.Context(it, context) for it in below]
    assert len(contexts) > 80


def test_settings_as_people_save_them_and_in_their_order(project):
    project.configure('\ufeffMax-Steps = 1\r\nMode = "Read-Only"\r\nchecks = "false"\r\nmodel = "compatible/user"\r\n')
    project.write({".stride/config.toml": b'\xef\xbb\xbfchecks = ["true"]\r\n'})
    assert project.stride("run", "x", "--json").outcome == "verified"
    assert "edit" not in project.model.requests[0].tools and project.model.requests[0].body["model"] == "scripted"
    project.stride("run", "x", "-m", "compatible/flag")
    assert project.model.requests[1].body["model"] == "flag"


def test_an_address_set_for_one_provider_is_not_used_for_another(project):
    del project.env["STRIDE_MODEL"], project.env["STRIDE_BASE_URL"]
    project.configure(f'model = "compatible/m"\nbase_url = "{project.model.origin}/elsewhere/v1"\n')
    project.env |= {"OPENAI_API_KEY": "made-up-key", "OPENAI_BASE_URL": project.model.base_url}
    assert project.stride("run", "x", "-m", "openai/m").code == 0
    assert [request.path for request in project.model.requests] == ["/v1/responses"]


def test_with_no_model_it_says_how_to_get_one_or_which_it_found(project):
    del project.env["STRIDE_MODEL"], project.env["STRIDE_BASE_URL"]
    run = project.stride("run", "x")
    assert run.code == 2 and len(run.err.splitlines()) == 3
    project.env |= {"OPENAI_API_KEY": "made-up-key", "OPENAI_BASE_URL": project.model.base_url}
    run = project.stride("run", "x", "--json")
    assert run.lines[0]["type"] == "session" and "OPENAI_API_KEY is set" in run.lines[1]["text"]


def test_the_task_can_come_from_standard_input(project):
    assert project.stride("run", "-", input="\ufeff修复\r\nit\r\n".encode()).code == 0
    assert project.told(0).endswith("# Task\n修复\nit")
    assert "more than 1,000,000" in project.stride("run", "-", input=b"x" * 1_000_001).err


def test_the_answer_is_the_output_and_progress_is_compact_and_inert(project):
    project.write({"long.txt": "private line\n" * 500})
    project.model.script(
        call("read", path="long.txt"), shell("cat long.txt # \x1b]0;title\x07"), say("It is \x1b[2Jlong.")
    )
    run = project.stride("run", "How long?")
    assert run.out == "It is \\x1b[2Jlong.\n" and "\x1b" not in run.err
    assert "private line" not in run.err and len(run.err.splitlines()) < 10 and "unverified" in run.err


def test_a_terminal_shows_what_is_running_now(project):
    project.model.script(shell("until [ -e go ]; do sleep 0.05; done"), say("**Bold** end."))
    arguments = ["-m", "longstride", "run", "Work", "--no-check"]
    terminal = pexpect.spawn(sys.executable, arguments, cwd=project.root, env=project.env, encoding="utf-8", timeout=60)
    terminal.expect(r"\ds shell until")
    project.write({"go": ""})
    terminal.expect_exact("\x1b[1mBold\x1b[0m end.")
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0


def test_sessions_and_transcripts(project):
    project.run(FIX, say("Use ``` and <script>."))
    second = project.run(shell("true"), flags=("--max-steps", 1)).result["session"]
    listed = project.stride("sessions", "--json").json
    assert [(row["outcome"], row["task"]) for row in listed] == [
        ("out_of_budget", "Do the task"),
        ("unverified", "Do the task"),
    ]
    assert listed[0]["session"] == second and second in project.stride("sessions").out
    assert project.stride("sessions", "--json", cwd=project.home).json == []
    assert len(project.stride("sessions", "--json", "--all", cwd=project.home).json) == 2
    first = listed[1]["session"]
    assert re.search(
        r"Do the task.*Step 1.*read calc.py.*a - b.*Step 2.*unverified", project.stride("show", first).out, re.S
    )
    assert "## Step 2\n\n````text\nUse ``` and <script>.\n````" in project.stride("show", first[:6], "--markdown").out
    assert project.stride("show", first, "--json").json[-1]["text"] == "Use ``` and <script>."


def test_the_doctor_names_what_is_broken(project):
    assert {row["topic"]: row["health"] for row in project.stride("doctor", "--json").json}["sandbox"] != "broken"
    project.configure("nonsense = 1")
    doctor = project.stride("doctor")
    assert doctor.code == 1 and re.search("broken +settings .*nonsense", doctor.out)


def test_the_doctor_does_not_send_you_to_itself(project):
    project.configure('sandbox = "seatbelt"')
    [sandbox] = [it for it in project.stride("doctor", "--json").json if it["topic"] == "sandbox"]
    assert sandbox["health"] == "broken" and "macOS" in sandbox["text"] and "doctor" not in sandbox["text"]


def test_the_demo_replays_and_says_so_when_there_is_no_model(project):
    del project.env["STRIDE_MODEL"], project.env["STRIDE_BASE_URL"]
    project.env["TMPDIR"] = str(project.home)
    run = project.stride("demo", "--json")
    assert (run.outcome, run.result["changed"]) == ("verified", ["bill.py"]) and "model-written" in run.out
    assert run.result["proof"]["fixed"] and '"passed": false' in run.out


def test_the_demo_uses_the_user_s_model(project):
    project.env["TMPDIR"] = str(project.home)
    run = project.stride("demo", "--json")
    assert run.outcome == "failed" and "model-written" not in run.out and "shares of a bill" in project.told(0)


def test_with_no_git_nothing_is_asked_of_the_model(project):
    project.env["PATH"] = str(project.home)
    done = project.stride("run", "Do the task")
    assert (done.code, project.model.requests) == (2, []) and "needs git" in done.err
