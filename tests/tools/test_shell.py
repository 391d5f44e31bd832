import re

from scratch import PYTHON, eventually, processes_with

from longstride.testing import call, shell


def test_nothing_waits_on_a_pager_an_editor_input_or_a_background_child(project, backend):
    child = f"sleep 7301.{len(backend)}"  # both sandboxes' cases may run at once
    commands = ("git log", "git commit --allow-empty", "cat", "read line", f"{child} & echo started")
    project.run(*(shell(command) for command in commands))
    assert all(re.match(r"\[\w+\] exit \d", project.told(n + 1)) for n in range(len(commands)))
    assert "what it left running is job 5" in project.told(5)
    assert not processes_with(child)


def test_a_long_command_becomes_a_job_that_can_be_fed_and_awaited(project, backend):
    project.run(
        shell("read name; echo hello $name; cat; exit 3", wait=0),
        call("job", id=1, action="input", text="世界"),
        call("job", id="1", action="input"),
        call("job", id=1, action="wait"),
        call("read", path="output:1"),
        call("job", id=9, action="wait"),
    )
    assert project.told(1) == "[ok] still running as job 1"
    assert "hello 世界" in project.told(2) + project.told(3) and project.told(4) == "[failed] exit 3"
    assert "1\thello 世界" in project.told(5) and "There is no job 9" in project.told(6)


def test_a_kill_ends_the_whole_tree_and_no_other_job(project, backend):
    alive, ours, other = {}, f"sleep 7302.{len(backend)}", f"sleep 7303.{len(backend)}"

    def look(request):
        eventually(lambda: not processes_with(ours))
        alive["other"] = bool(processes_with(other))
        return shell("true")

    def kill(request):
        eventually(lambda: project.has("detached"))
        return call("job", id=1, action="kill")

    tree = f"trap '' TERM; (setsid sh -c 'touch detached; exec {ours}' &); env -i {ours} & {ours}"
    project.run(shell(tree, wait=0), shell(other, wait=0), kill, look)
    assert alive == {"other": True} and project.told(3).startswith("[ok] killed job 1")


def test_waiting_on_a_job_is_no_stall(project):
    waits = [call("job", id=1, action="wait", wait=0.01)] * 8
    assert project.run(shell("sleep 7304", wait=0), *waits).outcome == "unverified"
    assert "same call" not in project.model.requests[-1].text


def test_long_output_is_cut_and_stays_readable(project):
    project.run(
        shell(r"printf '\033[31mred\033[0m \377\n'; seq 300000; echo oops > /dev/stderr"),
        call("read", path="output:1", offset=150_001, limit=1),
        call("search", path="output:1", pattern="^123456$"),
    )
    first = project.told(1)
    assert first.startswith("[ok] exit 0\nred \ufffd\n1\n") and len(first) < 13_000
    assert first.endswith("300000\noops\n[cut] `read` or `search` output:1 for the rest.")
    assert project.told(2).endswith("\t150000") and project.told(3).endswith("output:1\n123457\t123456")


def test_each_command_starts_afresh_where_the_user_did(project):
    project.run(shell("cd /; export A=1"), shell('echo "$PWD:$A"'), cwd=project.root / "tests")
    assert project.told().endswith(f"{project.root}/tests:")


def test_a_command_that_kills_all_it_can_does_not_end_the_session(project, backend):
    assert project.run(shell("kill -9 $PPID"), shell("echo alive")).outcome == "unverified"
    assert project.told().endswith("alive")


def test_bad_commands_are_explained(project):
    project.run(
        shell(""),
        shell("echo " + "x" * 200_000),
        shell("true", timeout=3),
        shell(f"{PYTHON} -c 'import os; os.abort()'"),
    )
    assert "empty" in project.told(1) and "Use `write`" in project.told(2)
    assert "`timeout`" in project.told(3) and "command, wait" in project.told(3)
    assert project.told(4).startswith("[failed] exit 134")
