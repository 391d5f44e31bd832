"""Taking one trial to its outcome, through the same session or goal runner as any other work."""

import asyncio
import math
import os
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec import structs

from longstride.agent.session import Session
from longstride.agent.sitting import Sitting
from longstride.goals import control, files, runner
from longstride.goals.ledger import Ledger
from longstride.goals.site import Watcher
from longstride.journal import events as ev
from longstride.journal import goal_events as ge
from longstride.journal.eval_events import Arm, Control
from longstride.journal.records import Outcome
from longstride.journal.store import Journal, Kind, Stream, new_id
from longstride.settings import CEILINGS, Check, Settings
from longstride.strides.absence import Absence
from longstride.strides.evaluation import suite
from longstride.strides.evaluation.suite import Task
from longstride.workspace.files import remove
from longstride.workspace.git import git, only
from longstride.workspace.place import Place

_SETTLED = (Outcome.VERIFIED, Outcome.UNVERIFIED, Outcome.FAILED)


@dataclass(frozen=True)
class Ending:
    stream: Stream
    outcome: Outcome
    reason: str | None
    answer: str
    spend: ge.Spend
    reports: int = 0


class Timekeeper(Absence, Watcher):
    """Counts the time that the provider has cost."""

    def __init__(self) -> None:
        self.outage = False
        """The last request has not been answered, and may be later."""
        self.lost, self._since = 0.0, time.monotonic()

    def event(self, event: ev.Event) -> None:
        if isinstance(event, ev.RunEnded):
            if event.outcome is Outcome.ERROR:
                self.outage = event.retry_after is not None
            if self.outage:
                self._lose()
        elif isinstance(event, ev.Replied):
            self.outage = False
        self._since = time.monotonic()

    def step(self, todo: str, session: str, event: ev.Event) -> None:
        self.event(event)

    def notice(self, text: str) -> None:
        if "; trying again in " in text:
            self.outage = True
            self._lose()

    def _lose(self) -> None:
        now = time.monotonic()
        self.lost, self._since = self.lost + now - self._since, now


def settings_of(arm: Arm, settings: Settings) -> Settings:
    if arm.agent_command:
        return structs.replace(settings, agent_command=arm.agent_command, model=None, base_url=None)
    return structs.replace(settings, profile=arm.profile)


def streams_of(journal: Journal, root: Path) -> list[Stream]:
    """All sessions that worked on a checkout, the oldest first."""
    return [it for it in reversed(journal.streams(root=root)) if it.kind in (Kind.SESSION, Kind.AGENT)]


async def drive(journal: Journal, root: Path, task: Task, arm: Arm, settings: Settings, keeper: Timekeeper) -> Ending:
    """It goes on from wherever it stopped. Afterwards `root` holds the result."""
    kind = Kind.SESSION if arm.control is Control.RUN else Kind.GOAL
    stream = next(reversed(journal.streams(kind, root)), None)
    if not stream:
        await asyncio.to_thread(check_out, task, root)
    place, settings = Place.at(root, root), settings_of(arm, settings)
    checks = tuple(map(Check, task.checks))
    if kind is Kind.SESSION:
        settings = structs.replace(settings, checks=checks, no_check=not checks)
        return await _session(journal, stream or Stream(new_id(), kind, str(root)), place, task, settings, keeper)
    budget = ge.Budget(**{name: getattr(settings, name) for name in CEILINGS})
    if stream:
        ledger = Ledger(journal, stream)
        ledger.record(lambda goal: [ge.Budgeted(budget)] * (goal.budget != budget))
    else:
        draft = files.Draft(ge.Terms(text=task.task, checks=checks), budget, _todos(task, arm.control))
        # The address is named even if there is none, or the environment of a later run could supply one.
        flags = {"base_url": None} | msgspec.json.decode(msgspec.json.encode(settings))
        options = ge.Options({name: it for name, it in flags.items() if name not in CEILINGS})
        ledger = control.create(journal, place, draft, options)
    return await _goal(ledger, keeper)


def check_out(task: Task, root: Path) -> None:
    remove(root)
    suite.lay_out(task, root)
    if not os.path.lexists(root / ".git"):  # a task may have made a history of its own
        env = only(root / ".git") | {"GIT_WORK_TREE": str(root)}
        git("-c", "init.defaultBranch=main", "init", "-q", "--template=", root, cwd=root)
        git("add", "-A", cwd=root, env=env)
        author = ("-c", "user.name=Longstride", "-c", "user.email=eval@longstride.invalid")
        git(*author, "commit", "-q", "--allow-empty", "-m", "Start", cwd=root, env=env)


def _todos(task: Task, control: Control) -> tuple[ge.Todo, ...]:
    if control is Control.GOAL:
        return ()
    parts = tuple(ge.Todo(part.id, part.task, Check(part.check), part.after) for part in task.parts)
    return parts or (ge.Todo("task", task.task, Check(task.checks[0]) if task.checks else None),)


async def _session(
    journal: Journal, stream: Stream, place: Place, task: Task, settings: Settings, keeper: Timekeeper
) -> Ending:
    async with Sitting(journal, stream, place, settings, keeper) as sitting:
        session = sitting.session
        outcome, reason = (session.ended.outcome, session.ended.reason) if session.ended else (None, None)
        if outcome is None or outcome not in _SETTLED:
            result = await sitting.turn(None if session.length else task.task)
            outcome, reason = result.outcome, result.reason
    spend = ge.Spend(session.all_steps, session.tokens, session.seconds, session.usage)
    return Ending(stream, outcome, reason, _answer(session), spend)


async def _goal(ledger: Ledger, keeper: Timekeeper) -> Ending:
    """What has landed is the result, and the answers of those who landed it are the answer."""
    async with runner.opened(ledger, keeper) as its:
        await its.prepare(trial=False)
        stop = await its.run()
    journal, goal = ledger.journal, ledger.refresh()
    assert stop.outcome
    if stop.outcome is not Outcome.ERROR:
        control.apply(ledger)
    sessions = [Stream(it.session, Kind.SESSION, goal.stream.root) for it in goal.landings]
    answers = [_answer(Session(it, journal.read(it.id))) for it in sessions]
    answer = "\n\n".join(filter(None, [*answers, goal.blocked]))
    reports = sum(isinstance(event, ge.Briefed) for *_, event in journal.read_goal(goal.id, sparing=ge.Tallied))
    return Ending(goal.stream, stop.outcome, stop.why, answer, goal.tally.total, reports)


def _answer(session: Session) -> str:
    return (session.ended and session.ended.answer) or session.claim or ""


def timed_out(ending: Ending, settings: Settings) -> bool:
    """A deadline can fall a moment before the last event's time says so."""
    return ending.outcome is Outcome.OUT_OF_BUDGET and ending.spend.seconds + 1 >= (settings.max_time or math.inf)
