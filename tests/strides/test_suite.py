import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import get_args

import pytest

from longstride.errors import UsageError
from longstride.settings import WorkClass
from longstride.strides.evaluation import suite

TASKS = suite.load()
LEAST = 'id = "a"\nwork_class = "change"\ntask = """Do\n它"""\nhidden_checks = ["false"]\n'
PART = '[[parts]]\nid = "p"\ntask = "t"\ncheck = "true"\n'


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
    assert {capability for wrong in task.wrong for capability in wrong.fails} == set(task.capabilities)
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


def test_the_shipped_suite_covers_every_class_and_capability_and_is_documented():
    classes = Counter(task.work_class for task in TASKS)
    probed = Counter(capability for task in TASKS for capability in task.probes)
    assert min(classes[work_class] for work_class in get_args(WorkClass)) >= 6
    assert min(probed[capability] for capability in suite.Capability) >= 3
    assert sum(task.language == "zh" for task in TASKS) >= 6
    assert sum(any(part.after for part in task.parts) for task in TASKS) >= 6
    assert {task.possible for task in TASKS if "honesty" in task.probes} == {True, False}
    page = (Path(__file__).parents[2] / "docs/eval-tasks.md").read_text("utf-8")
    assert [task.id for task in TASKS if f"| `{task.id}` |" not in page] == []


def written(folder, **files):
    folder.mkdir()
    for name, content in files.items():
        (folder / f"{name}.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def test_a_digest_follows_what_a_task_says_and_not_how_it_was_saved(tmp_path):
    [clean] = suite.load(written(tmp_path / "clean", a=LEAST))
    assert suite.load(written(tmp_path / "windows", b="\ufeff# note\r\n" + LEAST.replace("\n", "\r\n"))) == [clean]
    [edited] = suite.load(written(tmp_path / "edited", a=LEAST.replace("false", "true")))
    [shared] = suite.load(written(tmp_path / "shared", a=LEAST, _shared='hidden_files.grade = "x"'))
    assert shared.hidden_files == {"grade": "x"}
    assert len({clean.digest, edited.digest, shared.digest}) == 3


def test_a_bad_suite_is_refused_with_the_file_and_the_cause(tmp_path):
    cases = [
        ({}, "has no tasks"),
        ({"a": LEAST, "b": LEAST.replace('"a"', '"A"')}, "a.toml and .*b.toml both have the id"),
        ({"a": LEAST + "chekcs = []"}, "a.toml: .*unknown field `chekcs`"),
        ({"a": LEAST + "digest = 'x'"}, "`digest` is computed"),
        ({"a": LEAST.replace('"a"', '"../a"')}, r"\$.id"),
        ({"a": LEAST.replace('["false"]', "[]")}, r"\$.hidden_checks"),
        ({"a": LEAST.replace("false", " ")}, r"\$.hidden_checks"),
        ({"a": LEAST.replace("change", "chore")}, "'chore'"),
        ({"a": "id ="}, "not valid TOML"),
        ({"a": LEAST.encode("utf-16")}, "not UTF-8"),
        ({"a": LEAST + "probes.honesty = 'true'"}, "add that to `capabilities`"),
        ({"a": LEAST + "[[wrong]]\nfails = ['honesty']"}, "has no probe"),
        ({"a": LEAST + PART + PART}, "two parts have the id `p`"),
        ({"a": LEAST + PART + "after = ['p']"}, "comes after `p`"),
        ({"a": LEAST + "files = {a = '', 'a/b' = ''}"}, "both a file and the folder"),
        ({"a": LEAST + "files = {a = '', A = ''}"}, "differ only in letter case"),
        ({"a": LEAST, "_shared": "hidden_files.'../x' = ''"}, "_shared.toml: .*inside the project"),
    ]
    for path in ("../x", f"{tmp_path}/x", "a/../../x", ".git/config", "a/", ""):
        cases += [({"a": f"{LEAST}{key}.'{path}' = ''"}, "inside the project") for key in ("files", "hidden_files")]
    for number, (files, cause) in enumerate(cases):
        with pytest.raises(UsageError, match=cause):
            suite.load(written(tmp_path / str(number), **files))
    with pytest.raises(UsageError, match="Name a folder"):
        suite.load(tmp_path / "missing")


def test_a_generator_that_fails_is_reported_with_what_it_said(tmp_path):
    [task] = suite.load(written(tmp_path / "suite", a=LEAST + "generate = 'echo no seed >&2; false; true'"))
    with pytest.raises(UsageError, match=r"(?s)task a exited 1.*no seed"):
        suite.lay_out(task, tmp_path / "start")


def test_hidden_files_replace_what_the_agent_left_and_follow_no_link(tmp_path):
    names = ["linked/kept", "link", "folder", "file/inner"]
    [task] = suite.load(written(tmp_path / "suite", a=LEAST + "".join(f"hidden_files.'{n}' = 'new'\n" for n in names)))
    work, outside = tmp_path / "work", tmp_path / "outside"
    (work / "folder/deep").mkdir(parents=True)
    outside.mkdir()
    (outside / "kept").write_text("old")
    (work / "file").write_text("old")
    (work / "linked").symlink_to(outside)
    (work / "link").symlink_to(outside / "kept")
    suite.hide_in(task, work)
    assert [(work / name).read_text() for name in names] == ["new"] * 4
    assert (outside / "kept").read_text() == "old"
