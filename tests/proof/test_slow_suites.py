import os

from scratch import FIX, PYTEST

import longstride
from longstride.proof import prover
from longstride.testing import say, shell


def test_a_slow_suite_is_tried_on_its_earlier_failures_first_but_only_passes_whole(project, monkeypatch):
    monkeypatch.setattr(os, "environ", project.env)
    monkeypatch.setattr(prover, "SLOW_SECONDS", 0)
    project.commit({"tests/test_other.py": "def test_other():\n    pass\n"})
    project.model.script(say("Done."), shell("touch note"), say("Done."), say("Really."), FIX, say("Fixed."))
    result = longstride.run("Fix it", checks=[PYTEST], cwd=project.root)
    assert "1 failed, 2 passed" in project.told(1)
    assert "1 failed, 1 passed" in project.told(3) and "Only the test files that failed" in project.told(3)
    assert "1 failed, 2 passed" in project.told(4)
    assert (result.outcome, result.checks[0]["tests"]) == ("verified", {"passed": 3})
