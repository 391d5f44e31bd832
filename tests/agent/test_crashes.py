import random
import signal
import sqlite3
import time

import pytest
from scratch import FIX, SUMS, eventually, needs, processes_with

from longstride.testing import call, edit, raw, say, shell


def forget_from(project, kind):
    """Leaves the journal as a crash just before the last event of this kind would have."""
    with sqlite3.connect(project.state / "journal/journal.db") as db:
        [(seq,)] = db.execute("SELECT max(seq) FROM events WHERE type = ?", (kind,))
        db.execute("DELETE FROM events WHERE seq >= ?", (seq,))
        db.execute("UPDATE streams SET length = ?1, hash = (SELECT hash FROM events WHERE seq = ?1)", (seq - 1,))


def killed_after(project, *steps):
    project.model.script(*steps, shell("touch begun; sleep 600"))
    process = project.launch("run", "Work", "--no-check")
    eventually(lambda: project.has("begun"))
    process.kill()
    process.wait()


@pytest.mark.parametrize("first", [shell("touch a"), call("agent", task="Do it")], ids=["itself", "by an agent"])
def test_an_ignored_file_that_was_edited_before_a_crash_is_undone(project, first):
    project.commit({".gitignore": "local.py\n"})
    project.write({"local.py": "DEBUG = False\n"})
    killed_after(project, first, edit("local.py", "False", "True"))
    assert "+DEBUG = True" in project.stride("diff").out
    assert (project.stride("undo").code, project.read("local.py")) == (0, "DEBUG = False\n")


def test_a_file_that_was_made_before_a_crash_is_undone_though_it_is_ignored_since(project):
    killed_after(project, shell("touch a"), shell("echo made > out.txt"))
    project.sh("echo out.txt >> .gitignore")
    assert project.stride("undo").code == 0 and not project.has("out.txt")


def test_a_started_command_is_unknown_and_the_calls_after_it_are_run(project):
    project.model.script(shell("echo once >> count; sleep 7601") + shell("echo later >> count"))
    process = project.start("run", "Work", "--no-check")
    eventually(lambda: project.has("count"))
    process.kill()
    process.wait()
    assert project.stride("sessions", "--json").json[0]["outcome"] is None
    run = project.resume()
    assert (run.outcome, run.result["changed"], project.read("count")) == ("unverified", ["count"], "once\nlater\n")
    assert project.told().startswith("[unknown]")


@pytest.mark.parametrize(
    ("found", "told", "left"), [("x", "[ok] edited", "x y"), ("x y", "[ok] changed", "x y"), ("z", "[unknown]", "z")]
)
def test_a_started_file_change_is_settled_by_its_content(project, found, told, left):
    project.commit({"f": "x"})
    project.run(edit("f", "x", "x y"))
    forget_from(project, "effect_ended")
    project.write({"f": found})
    assert project.resume().outcome == "unverified"
    assert project.told().startswith(told) and project.read("f") == left


def test_a_started_read_runs_again(project):
    project.run(call("read", path="calc.py"))
    forget_from(project, "effect_ended")
    project.resume()
    assert "a - b" in project.told()


def test_a_claim_that_was_being_checked_is_checked_again_without_the_model(project):
    project.prove(FIX, check="grep -q + calc.py")
    forget_from(project, "proved")
    assert project.resume().outcome == "verified" and len(project.model.requests) == 2


def test_a_resumed_proof_does_not_cover_the_user_s_later_change(project):
    assert project.prove(FIX, check=SUMS).outcome == "verified"
    project.write({"calc.py": "def add(a, b):\n    return 0\n"})
    assert project.resume("--max-steps", 2).outcome == "out_of_budget"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_cancels_in_good_order(project, number):
    project.model.script(shell(f"touch started; sleep 76{number:02}5"))
    process = project.start(
        "run", "Work", "--no-check", "--json", wrapper=["env", "--default-signal"]
    )  # under nohup too
    eventually(lambda: project.has("started"))
    process.send_signal(number)
    run = project.finish(process)
    assert (run.code, run.outcome, run.result["changed"]) == (130, "cancelled", ["started"])
    assert not processes_with(f"sleep 76{number:02}5")
    assert project.resume().outcome == "unverified"


def test_only_one_process_drives_a_session_while_others_read_it(project):
    project.model.script(shell("touch started; until [ -e go ]; do sleep 0.05; done"))
    process = project.launch("run", "Work", "--no-check", "--json")
    eventually(lambda: project.has("started"))
    for second in (project.resume(), project.stride("undo")):
        assert second.code == 2 and "already running" in second.err
    assert project.stride("show").code == project.stride("diff").code == 0
    project.write({"go": ""})
    assert project.finish(process).outcome == "unverified"


def test_an_outage_ends_as_an_error_and_the_session_resumes(project):
    project.configure("retries = 0")
    run = project.prove(FIX, raw("<html>Bad gateway</html>", 502), check=SUMS)
    assert (run.code, run.outcome, run.result["changed"]) == (5, "error", ["calc.py"]) and "502" in run.result["reason"]
    assert project.resume().outcome == "verified"


def test_a_full_disk_ends_as_an_error_and_the_session_resumes(project):
    """The state is on a real file system of 2 MB, which the conversation fills, and is then copied to a roomy one."""
    needs("bubblewrap")
    small, roomy = project.state, project.folder / "roomy"
    small.mkdir()
    script = f'"$@"; code=$?; cp -a {small} {roomy}; exit $code'
    mount = ["bwrap", "--dev-bind", "/", "/", "--size", "2000000", "--tmpfs", str(small), "bash", "-c", script, "-"]
    project.model.answer(
        lambda it: say("." * 50_000) + shell(f"echo {it.turn} >> log") if it.turn < 40 else say("Done.")
    )
    run = project.finish(project.start("run", "Work", "--no-check", "--json", "--sandbox", "none", wrapper=mount))
    assert (run.code, run.outcome) == (5, "error") and "space" in run.result["reason"]
    project.env["STRIDE_HOME"] = str(roomy)
    assert project.resume().outcome == "unverified"
    done = project.read("log").split()
    assert len(done) == len(set(done)) >= 39 and project.stride("audit").code == 0


def test_kills_at_random_moments_repeat_nothing_and_lose_nothing(project):
    chance, steps = random.Random(7), 24

    def step(request):
        if (turn := request.turn) >= steps:
            return FIX if turn == steps else say("Done.")
        return shell(f"echo {turn} >> commands") if turn % 2 else edit("edits", "end", f"{turn} end")

    project.commit({"edits": "end"})
    project.model.answer(step)
    command = ("run", "Work", "--check", SUMS, "--json")
    for _ in range(5):
        seen, process = len(project.model.requests), project.launch(*command)
        eventually(lambda: len(project.model.requests) > seen or process.poll() is not None)  # noqa: B023
        time.sleep(chance.uniform(0, 0.25))
        process.kill()
        process.wait()
        command = ("resume", "--json")
    assert project.stride(*command).outcome == "verified"
    commands = project.read("commands").split()
    assert project.read("edits").split() == [*map(str, range(0, steps, 2)), "end"]
    assert len(commands) == len(set(commands)) >= steps // 2 - project.model.requests[-1].text.count("[unknown]")
    assert project.stride("audit").code == 0
