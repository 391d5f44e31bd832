"""With no check declared, the project's own tests guard the work."""

import pytest
from scratch import FIX, WEAKEN

from longstride.testing import say, shell

BREAK = shell("sed -i 's/a - b/b - a/' calc.py")


def guarded(project, *steps, flags=()):
    return project.prove(*steps, check=None, flags=flags).result


def test_turning_a_test_green_is_verified(project):
    result = guarded(project, FIX)
    assert (result["outcome"], result["proof"]["guard"]) == ("verified", True)
    assert result["proof"]["fixed"] == ["tests/test_calc.py::test_add"]


def test_a_new_failure_is_sent_back_and_an_old_one_only_reported(project):
    result = guarded(project, BREAK, say("Done."), shell("sed -i 's/b - a/(a - b)/' calc.py"))
    assert "test_zero" in project.told(2) and "test_add" not in project.told(2)
    assert (result["outcome"], result["proof"]["old_failures"]) == ("unverified", ["tests/test_calc.py::test_add"])


def test_tests_that_passed_all_along_verify_nothing(project):
    project.commit({"calc.py": "add = int.__add__\n"})
    result = guarded(project, shell("echo '# sums' >> calc.py"))
    assert (result["outcome"], result["checks"][0]["passed"]) == ("unverified", True)


def test_weakening_an_old_failure_verifies_nothing(project):
    result = guarded(project, WEAKEN)
    assert (result["outcome"], result["proof"]["fixed"]) == ("unverified", [])


def test_weakening_a_test_to_hide_a_new_failure_makes_a_gate(project):
    assert guarded(project, BREAK, shell("sed -i 's/== 2/== -2/' tests/test_calc.py"))["outcome"] == "waiting"


@pytest.mark.parametrize(("work", "flags"), [(shell("ls"), ()), (BREAK, ("--no-check",))])
def test_nothing_runs_with_no_change_or_when_the_user_says_so(project, work, flags):
    result = guarded(project, work, flags=flags)
    assert (result["outcome"], result["checks"]) == ("unverified", [])


def test_only_the_nearest_package_is_tested(project):
    project.commit({"lib/Makefile": "test:\n\tgrep -q good x.c\n", "lib/x.c": "bad\n"})
    result = guarded(project, shell("echo good > lib/x.c"))
    assert (result["outcome"], [it["command"] for it in result["checks"]]) == ("verified", ["cd lib && make test"])


def test_a_guard_that_cannot_start_blames_nobody(project):
    project.commit({"lib/Makefile": "test:\n\tno-such-program\n", "lib/x.c": ""})
    result = guarded(project, shell("echo new > lib/x.c"))
    assert (result["outcome"], result["steps"]) == ("unverified", 2) and "cannot start" in result["proof"]["uncovered"][
        0
    ]


def test_old_failures_do_not_hold_back_a_hidden_check(project):
    project.commit({"lib/Makefile": "test:\n\tfalse\n", "lib/x.c": ""})
    result = guarded(project, shell("echo new > lib/x.c"), flags=("--hidden-check", "grep -q new lib/x.c"))
    assert result["outcome"] == "verified"
