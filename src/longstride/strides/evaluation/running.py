"""Beginning an evaluation, and running the trials that it still lacks."""

import asyncio
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import structs

from longstride.agent import versions
from longstride.agent.ending import explain
from longstride.agent.observer import Observer
from longstride.agent.sitting import OF_THE_MODEL, Sitting
from longstride.errors import StrideError, UsageError
from longstride.home import user_folder
from longstride.journal.eval_events import Arm, EvaluationBegan, Pin, TrialDelayed, TrialScored
from longstride.journal.records import Outcome
from longstride.journal.store import Journal, Kind, Stream, new_id
from longstride.policy import config
from longstride.release import VERSION
from longstride.settings import CEILINGS, Backend, Settings
from longstride.strides import report
from longstride.strides.evaluation import design, driving, grading, scoring, suite
from longstride.strides.evaluation.design import Trial
from longstride.strides.evaluation.ledger import Evaluation
from longstride.strides.evaluation.suite import Task
from longstride.text import some
from longstride.workspace.files import remove
from longstride.workspace.place import Place
from longstride.workspace.sandbox import backends, rules

DEFAULT_CEILINGS = {"max_steps": 60, "max_time": 1200.0}
MOST_ERRORS = 3
"""In a row. Then the fault is hardly one trial's."""
_OUTSIDE = "Another agent runs with your own authority and keys. No sandbox keeps it from your files, or the suite's."
_RESUMING = re.compile("`stride (resume|goal run)`")


class Outage(StrideError):
    pass


class _Notes(Observer):
    def __init__(self) -> None:
        self.texts: list[str] = []

    def notice(self, text: str) -> None:
        self.texts.append(text)


async def designed(
    journal: Journal,
    folder: Path | None,
    tasks: Sequence[Task],
    arms: Sequence[Arm],
    repeats: int,
    options: Mapping[str, Any],
) -> tuple[EvaluationBegan, list[str]]:
    """With notes for the user. Raises now what a trial of any arm would.

    Of the user's settings, only the model, the ceilings and the kind of sandbox count.
    """
    observer = _Notes()
    root = journal.home.folder("evaluations", "empty")
    given = config.with_options(config.extensions(journal, root, os.environ), options, os.environ)
    names = ("model", "base_url", *OF_THE_MODEL, *CEILINGS, "compact", "sandbox", "report_every")
    kept = {name: getattr(given, name) for name in names}
    kept |= {name: kept[name] or it for name, it in DEFAULT_CEILINGS.items()}
    settings = Settings(**kept)
    _to_hide(journal, folder, settings.sandbox)
    stream = Stream(new_id(), Kind.SESSION, str(root))
    try:
        async with Sitting(journal, stream, Place(root, root), None, observer) as sitting:
            for arm in arms:
                given = driving.settings_of(arm, settings)
                sitting.settings = config.with_options(given, {"agent_command": arm.agent_command}, os.environ)
                await sitting.prepare()
                if not arm.agent_command:
                    settings = structs.replace(sitting.settings, profile=None)
    finally:
        remove(journal.home.state / "sessions" / stream.id)
    if all(arm.agent_command for arm in arms):
        settings = structs.replace(settings, model=None, base_url=None)
    pins = tuple(Pin(task.id, task.digest, task.work_class) for task in tasks)
    where = str(folder) if folder else None
    began = EvaluationBegan(settings, versions.tool_version(), VERSION, pins, tuple(arms), repeats, where)
    return began, observer.texts + [_OUTSIDE] * any(arm.agent_command for arm in arms)


def begin(journal: Journal, began: EvaluationBegan) -> Evaluation:
    evaluation = Evaluation(journal, new_id())
    evaluation.add(began)
    return evaluation


def checkout(evaluation: Evaluation, number: int) -> Path:
    """Its name tells the model nothing of the task or the arm."""
    return evaluation.home.state / "trials" / str(number) / "project"


@dataclass
class Runner:
    evaluation: Evaluation
    on_start: Callable[[Trial], None]
    on_trial: Callable[[TrialScored], None]
    on_error: Callable[[Trial, str], None]
    skip_errors: bool = False
    """Give up a trial that ends in an error which is no outage, and count it as unknown."""

    async def run(self, jobs: int) -> str | None:
        """Why trials are left, if any are."""
        evaluation = self.evaluation
        with evaluation.held():
            if evaluation.finished:
                return None
            tasks = self._pinned_tasks()
            left = (it for it in design.trials(evaluation.began) if it.number not in evaluation.scored)
            reason: str | None = None
            errors = 0

            async def work() -> None:
                nonlocal reason, errors
                while errors < MOST_ERRORS and (trial := next(left, None)):
                    self.on_start(trial)
                    try:
                        evaluation.add(scored := await self._one(lab, trial, tasks[trial.task.id]))
                        if scored.passed is None and not scored.steps:  # a bad key must not use up every trial
                            reason, errors = scored.reason, errors + 1
                        elif errors < MOST_ERRORS:
                            errors = 0
                        self.on_trial(scored)
                    except (StrideError, OSError) as error:
                        reason = _RESUMING.sub("`stride eval resume`", explain(error))
                        errors += MOST_ERRORS if isinstance(error, Outage | UsageError | OSError) else 1
                        self.on_error(trial, reason)

            evaluation.journal.home.folder("evaluations")
            began = evaluation.began
            hidden = _to_hide(evaluation.journal, Path(began.suite) if began.suite else None, began.settings.sandbox)
            with Journal(replace(evaluation.home, hidden=hidden)) as lab:
                async with asyncio.TaskGroup() as group:
                    for _ in range(jobs):
                        group.create_task(work())
            return reason

    def _pinned_tasks(self) -> dict[str, Task]:
        began, again = self.evaluation.began, "Results would not be comparable, so start a new evaluation."
        if (began.tools, began.release) != (versions.tool_version(), VERSION):
            raise UsageError(f"Longstride has changed since this evaluation began under {began.release}. {again}")
        folder = Path(began.suite) if began.suite else None
        tasks = {task.id: task for task in suite.load(folder)}
        if changed := [it.id for it in began.tasks if it.id not in tasks or tasks[it.id].digest != it.digest]:
            raise UsageError(f"The suite has changed since this evaluation began: {some(changed)}. {again}")
        return tasks

    async def _one(self, lab: Journal, trial: Trial, task: Task) -> TrialScored:
        evaluation, root = self.evaluation, checkout(self.evaluation, trial.number)
        while True:
            settings, keeper = evaluation.began.settings, driving.Timekeeper()
            credit = evaluation.delays[trial.number]
            settings = structs.replace(settings, max_time=settings.max_time and settings.max_time + credit)
            try:
                ending = await driving.drive(lab, root, task, trial.arm, settings, keeper)
            finally:
                if keeper.lost:
                    evaluation.add(TrialDelayed(trial.number, keeper.lost))
            timed_out = driving.timed_out(ending, settings)
            if keeper.outage and (timed_out or ending.outcome is Outcome.ERROR):
                raise Outage("The time ran out while the provider was failing." if timed_out else ending.reason)
            if not (timed_out and keeper.lost):
                break
        graded = None
        if ending.outcome is not Outcome.ERROR:
            graded = await grading.grade(lab.home, settings.sandbox, task, root, ending.answer)
        elif not self.skip_errors:
            raise StrideError(f"{ending.reason} If it recurs, `stride eval resume --skip-errors` gives the trial up.")
        receipts = scoring.Receipts()
        for stream in driving.streams_of(lab, root):
            receipts.read([event for _, event in lab.read(stream.id)])
        scored = scoring.score(trial, task, ending, receipts, graded)
        strides = scoring.strides_of(report.of(lab, ending.stream, advise=False))
        seconds = round(max(scored.seconds - evaluation.delays[trial.number], 0), 3)
        return structs.replace(scored, seconds=seconds, strides=strides)


def _to_hide(journal: Journal, folder: Path | None, sandbox: str | None) -> tuple[Path, ...]:
    """The suite, any repository that has it in its history, and the user's own state. Raises if that cannot be done."""
    if backends.choose(sandbox, journal.home.state) is Backend.NONE and sandbox != Backend.NONE:
        raise UsageError(
            "No sandbox works here, and hidden checks run what a model wrote. See `stride doctor`; or, in a "
            "disposable machine, start an evaluation with --sandbox none."
        )
    folder = (folder or suite.SHIPPED).resolve()
    needed = (user_folder(os.environ).resolve(), Path(sys.prefix).resolve(), Path(sys.base_prefix).resolve())
    if any(path.is_relative_to(folder) for path in (*needed, rules.PACKAGE)):
        raise UsageError(f"Trials cannot see into {folder}, and need what is there. Give the suite its own folder.")
    files = [path.resolve() for path in folder.glob("*.toml") if path.is_symlink()]
    paths = (folder, *files, Place.find(folder).common_dir, suite.SHIPPED, journal.home.state, journal.home.config)
    return tuple(path.resolve() for path in (*paths, *journal.home.hidden) if path)
