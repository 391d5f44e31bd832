"""One session under a goal's claim. Each of its steps is paid for from the goal's budget."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from longstride.agent.observer import Observer
from longstride.agent.overseer import Halt, Overseer, Reservations, Stop
from longstride.agent.run import Run
from longstride.agent.session import Session
from longstride.agent.sitting import Sitting
from longstride.goals import rules
from longstride.goals.site import Site
from longstride.goals.state import Lease
from longstride.journal import events as ev
from longstride.journal.goal_events import Paused, Spend
from longstride.journal.records import Outcome
from longstride.journal.store import Kind, Stream
from longstride.settings import Settings
from longstride.workspace.place import Place


class Meter:
    """What a session has spent of a budget that others share, and has not yet paid into it."""

    def __init__(self, session: Session) -> None:
        self._session, self.reserved = session, Reservations()
        self._counted = self._spent()

    def owed(self, *, leaving: bool = False) -> Spend:
        """Less the steps that were paid for ahead. Those that never had a reply come back."""
        paid_for, before = Spend(steps=self.reserved.release(all=leaving)), self._counted
        self._counted = self._spent()
        return rules.added(rules.added(self._counted, before, -1), paid_for, -1)

    def _spent(self) -> Spend:
        return Spend(self._session.all_steps, self._session.tokens, usage=self._session.usage)


class Seat(Overseer, Observer):
    judges = True

    def __init__(self, site: Site, lease: Lease, session: str) -> None:
        self.site, self.lease = site, lease
        self.goal, self.todo = site.goal.id, lease.todo
        self.stream = Stream(session, Kind.SESSION, site.goal.stream.root)
        self.session = Session(self.stream)
        self._meter = Meter(self.session)

    @asynccontextmanager
    async def seated(self, place: Place, settings: Settings) -> AsyncIterator[Sitting]:
        async with Sitting(self.site.journal, self.stream, place, settings, self, overseer=self) as sitting:
            self.session = sitting.session
            self._meter = Meter(self.session)
            try:
                yield sitting
            finally:
                if self._meter.reserved:  # no reply came, and only a reply is a step
                    self._charge(leaving=True)

    def before_step(self, run: Run) -> None:
        now, ledger = time.time(), self.site.ledger
        if self._meter.reserved.holds(run.session):
            return
        try:
            reserved = ledger.record(lambda goal: rules.reserve(goal, self.lease, now))
        except rules.Stale as stale:
            raise Halt(Stop(Outcome.CANCELLED, str(stale))) from stale
        if reserved:
            self._meter.reserved.add(run.session)
        elif hold := rules.held(ledger.goal, now):
            raise Halt(Stop(hold.outcome or Outcome.WAITING, hold.why))

    def is_news(self, substituted: ev.Substituted) -> bool:
        events: rules.Events = [substituted, *[Paused()] * self.session.settings.pin_model]
        return bool(self.site.ledger.record(lambda goal: [] if substituted in goal.substitutes else events))

    def event(self, event: ev.Event) -> None:
        if isinstance(event, ev.Replied | ev.Compacted | ev.Charged):
            self._charge()
        self.site.watcher.step(self.lease.todo, self.stream.id, event)

    def notice(self, text: str) -> None:
        self.site.notice(text)

    def busy(self, text: str) -> None:
        self.site.watcher.busy(f"{self.lease.todo}: {text}")

    def _charge(self, *, leaving: bool = False) -> None:
        more = self._meter.owed(leaving=leaving)
        self.site.ledger.record(lambda goal: rules.tally(goal, self.lease.runner, time.time(), more))
