import sys

import pytest
from playing import play, use, value
from scratch import needs, processes_with

from longstride.testing import call, shell

SCRIPT = """\
import sys, time


def share(total, people):
    each = total / people
    return each


print("start", sys.argv[1], repr(sys.stdin.read()))
for people in (3, 2, 1):
    share(6, people)
print("x" * 50_000, "end")
while people:
    time.sleep(0.01)
share(6, people)
"""


@pytest.mark.real
def test_a_script_is_stepped_through_paused_where_it_hangs_and_stopped_at_its_exception(project):
    project.commit({"split é.py": SCRIPT})
    marker = f"tag-{project.folder.name}"

    def story():
        assert "debug_eval(expression, frame)" in (yield call("use", query="debug"))
        assert "No program is being debugged" in (yield use("debug_eval", expression="1"))
        assert "is not a breakpoint" in (yield use("debug", script="split é.py", breakpoints=["share"]))
        told = yield use("debug", script="split é.py", args=[marker], breakpoints=["split é.py:5 if people == 2"])
        assert told.startswith(
            "[ok] stopped at a breakpoint\n#0 split é.py:5 in share: each = total / people\n"
            "#1 split é.py:11 in <module>: share(6, people)\npeople = 2\ntotal = 6"
        )
        state, result = yield from value("[debug_step('next', breakpoints=[]), debug_eval('each * people')]")
        assert (state["stack"][0]["line"], state["locals"]["each"], result) == (6, "3.0", "6.0")
        assert "It raised NameError" in (yield use("debug_eval", expression="each", frame=1))
        assert "Read-only file system" in (yield use("debug_eval", expression="open('/usr/escaped', 'w')"))
        for wait in range(1, 30):
            told = yield use("debug_step", wait=wait / 4)
            assert told.startswith("[ok] paused after") and len(told) < 5000
            if "#0 split é.py:13" in told or "#0 split é.py:14" in told:
                break
        yield use("debug_eval", expression="people = 0")
        told = yield use("debug_step")
        assert told.startswith("[ok] stopped at an exception\nZeroDivisionError: division by zero\n#0 split é.py:5")
        assert (yield use("debug_step")).startswith("[ok] the program ended with exit 1")

    needs("bubblewrap")
    play(project, story)
    assert f"start {marker} ''" in project.model.requests[-1].text and not processes_with(marker)


@pytest.mark.real
def test_a_failing_test_is_caught_under_landlock_and_the_program_ends_with_the_run(project):
    needs("landlock")
    marker = f"cache_dir={project.folder.name}"

    def story():
        told = yield use("debug", module="pytest", args=["-q", "-o", marker, "-p", "no:cacheprovider"])
        assert "AssertionError" in told and "#0 tests/test_calc.py:5 in test_add" in told and "@py" not in told
        assert (yield shell("echo free")) == "[ok] exit 0\nfree" and processes_with(marker)

    play(project, story, "--sandbox", "landlock")
    assert not processes_with(marker)


def test_the_debugger_is_a_command_to_the_policy_and_a_missing_debugpy_says_what_to_do(project):
    project.sh(f"{sys.executable} -m venv --without-pip .venv")
    start = use("debug", script="calc.py", breakpoints=["calc.py:2 if print('a')"])
    assert project.run(start, flags=["--mode", "ask"]).outcome == "waiting"
    [gate] = project.stride("inbox", "--json").json
    assert ".venv/bin/python3 -m debugpy calc.py <<< 'calc.py:2 if print(" in gate["question"]
    project.answer("allow")
    assert f"has no debugpy. Run `{project.root}/.venv/bin/python3 -m pip install debugpy`" in project.told()
