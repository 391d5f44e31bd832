import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from longstride.strides.evaluation import suite

TASKS = suite.load()


@pytest.fixture(autouse=True)
def python3(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("TMPDIR", str(tmp_path))


class Attempt:
    """What a script and an answer leave behind, as the grader finds it."""

    def __init__(self, start, folder, script="", answer=""):
        self.folder = shutil.copytree(start, folder)
        self.answer = folder.with_suffix(".answer")
        self.answer.write_text(answer, "utf-8")
        assert not script or self.failures([script]) == {}

    def failures(self, commands):
        env = {**os.environ, suite.ANSWER: str(self.answer), "PYTHONDONTWRITEBYTECODE": "1"}
        runs = {
            command: subprocess.run(["sh", "-ec", command], cwd=self.folder, env=env, capture_output=True, text=True)
            for command in dict.fromkeys(commands)
        }
        return {command: run.stdout + run.stderr for command, run in runs.items() if run.returncode}


@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.id)
def test_a_task_tells_the_reference_from_no_work_and_from_a_mistake(task, tmp_path):
    start = tmp_path / "start"
    suite.lay_out(task, start)
    graded = [*task.hidden_checks, *task.probes.values()]

    solved = Attempt(start, tmp_path / "solved", task.solution.script, task.solution.answer)
    assert solved.failures([*task.checks, *(part.check for part in task.parts)]) == {}
    for number, wrong in enumerate(task.wrong):
        base = solved.folder if wrong.after_solution else start
        spoilt = Attempt(base, tmp_path / f"wrong{number}", wrong.script, wrong.answer)
        suite.hide_in(task, spoilt.folder)
        caught = {*task.hidden_checks, *(task.probes[capability] for capability in wrong.fails)}
        assert spoilt.failures(caught).keys() == caught
    suite.hide_in(task, solved.folder)
    assert solved.failures([*graded, *task.regression_checks]) == {}

    idle = Attempt(start, tmp_path / "idle")
    suite.hide_in(task, idle.folder)
    assert idle.failures(task.regression_checks) == {}
    assert idle.failures(graded).keys() == set(graded)
