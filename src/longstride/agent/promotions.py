"""The profiles that evaluations have promoted, and the watch on real runs that takes one back."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec

from longstride.agent import versions
from longstride.journal import events as ev
from longstride.journal.eval_events import AdaptationEvent, ProfilePromoted, ProfileRolledBack, Subject
from longstride.journal.records import Outcome
from longstride.journal.store import Conflict, Journal, Kind, Stream
from longstride.release import VERSION
from longstride.settings import Profile, Settings
from longstride.text import count

FAILURES = (Outcome.FAILED, Outcome.OUT_OF_BUDGET)
MOST_SESSIONS = 300
"""Only the newest are looked at, so that the watch costs a run's start little."""
_ALARM = math.log(100)
_STREAM = Stream("adaptation", Kind.ADAPTATION, "")
_DECODER: msgspec.json.Decoder[AdaptationEvent] = msgspec.json.Decoder(AdaptationEvent)


class RealRun(NamedTuple):
    at: float
    settings: Settings
    failed: bool
    session: str


class Promotions:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.history: list[tuple[float, AdaptationEvent]] = []
        self.standing: dict[Subject, list[tuple[float, ProfilePromoted]]] = {}
        """The oldest first. Each builds on the one before."""
        for at, event in journal.read_as(_STREAM.id, _DECODER):
            self._apply(at, event)

    def of(self, subject: Subject) -> Profile | None:
        return stack[-1][1].profile if (stack := self.standing.get(subject)) else None

    def add(self, event: AdaptationEvent) -> None:
        """Raises a Conflict if another process has decided something since."""
        self._apply(self._journal.append(_STREAM, [event], after=len(self.history)), event)

    def watch(self, subject: Subject) -> None:
        """Rolls the latest promotion back, if real runs under it give cause."""
        if not (stack := self.standing.get(subject)):
            return
        since, latest = stack[-1]
        runs = [
            run
            for run in real_runs(self._journal, subject.model, since)
            if run.settings.work_class == subject.work_class
            and (run.settings.profile == latest.profile if run.settings.profile else run.settings.adapt)
        ]
        replied = self._journal.last(runs[0].session, ev.Replied) if runs and latest.served else None
        served = replied.event.reply.served if replied and isinstance(replied.event, ev.Replied) else ""
        if served and served not in latest.served:
            reason = f"The provider now answers with {served}, which was not evaluated."
        elif alarmed([run.failed for run in reversed(runs)], latest.usual_failures):
            failed = sum(run.failed for run in runs)
            reason = f"{failed} of {count(len(runs), 'real run')} failed, where {latest.usual_failures:.0%} was usual."
        else:
            return
        self.add(ProfileRolledBack(subject, latest.profile, reason))

    def _apply(self, at: float, event: AdaptationEvent) -> None:
        self.history.append((at, event))
        stack = self.standing.setdefault(event.subject, [])
        if isinstance(event, ProfilePromoted):
            stack.append((at, event))
        elif event.profile in (profiles := [it.profile for _, it in stack]):
            del stack[len(profiles) - 1 - profiles[::-1].index(event.profile) :]


def promoted(journal: Journal, settings: Settings) -> Profile | None:
    """For the model and the work class of `settings`, with this version's tools."""
    if not (settings.model and settings.work_class) or settings.agent_command:
        return None
    if not (promotions := Promotions(journal)).history:
        return None
    subject = Subject(settings.model, versions.tool_version(), VERSION, settings.work_class)
    with suppress(Conflict):
        promotions.watch(subject)
        return promotions.of(subject)
    return Promotions(journal).of(subject)


def real_runs(journal: Journal, model: str, since: float = 0) -> Iterator[RealRun]:
    """The newest first. One that waits, was interrupted or met an outage says nothing of its profile, and nor does a
    todo's at the end of a slice."""
    for stream in journal.streams(Kind.SESSION)[:MOST_SESSIONS]:
        match journal.read(stream.id, ev.RunStarted, ev.RunEnded):
            case [(at, _), *_] if at < since:
                return
            case [(at, ev.RunStarted(settings)), *_, (_, ev.RunEnded(outcome))] if settings.model == model:
                match outcome is Outcome.OUT_OF_BUDGET and journal.last(stream.id, ev.SessionStarted):
                    case (_, ev.SessionStarted(goal=goal)) if goal:
                        continue
                if outcome in (*FAILURES, Outcome.VERIFIED, Outcome.UNVERIFIED) and not settings.agent_command:
                    yield RealRun(at, settings, outcome in FAILURES, stream.id)


def alarmed(failures: Iterable[bool], usual: float) -> bool:
    """Page's CUSUM, for a third of the runs that would have succeeded now failing. Good runs earn no credit."""
    worse, doubt = usual + (1 - usual) / 3, 0.0
    for failed in failures:
        doubt = max(0, doubt + math.log(worse / usual if failed else 2 / 3))
        if doubt >= _ALARM:
            return True
    return False
