"""A runner with no agents of its own. It does all that needs no model, and keeps the todos for agents that call."""

import asyncio
import time
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from longstride.goals import rules, runner
from longstride.goals.ledger import Ledger
from longstride.goals.rules import Next, Verb
from longstride.goals.runner import Runner
from longstride.goals.site import Site, Watcher
from longstride.goals.state import Goal, Item
from longstride.goals.visit import Visit
from longstride.journal import goal_events as ge
from longstride.journal.records import Outcome
from longstride.journal.store import new_id

_TICK = 0.05
_LINGER = 120
"""Seconds that a host waits for the next claim. It knows the results of the last landing's checks."""


def claimable(goal: Goal, world: rules.World) -> list[Item]:
    """Work in progress comes first."""
    if goal.cancelled or goal.probing or rules.held(goal, world.now):
        return []
    ready = [it for it in goal.todos.values() if rules.is_ready(goal, it) and not rules.is_held(goal, it, world)]
    return sorted((it for it in ready if not rules.wait_of(goal, it, world)), key=lambda it: not it.attempt)


class Host(Runner):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._tending: asyncio.Task[None] | None = None
        self._visits: deque[Visit] = deque(maxlen=10)

    @property
    def at_work(self) -> bool:
        return bool(self._tending and not self._tending.done())

    def claim(self, todo: str | None, visitor: str, checkouts: Path) -> "tuple[Visit, asyncio.Task[None]] | None":
        """That todo, or else the next; if it is to be had."""

        def rule(goal: Goal) -> rules.Events:
            world = self._world()
            for item in claimable(goal, world):
                if todo in (None, item.id) and not self._is_closing(item.id):
                    # Its agent's work goes to the new one, unless a runner that lives on still has the checkout.
                    kept = None if item.lease and item.lease.runner in world.alive else item.attempt
                    return [ge.Claimed(item.id, self.site.runner, kept.session if kept else new_id())]
            return []

        for claimed in self.site.ledger.record(rule):
            assert isinstance(claimed, ge.Claimed)
            if (lease := self.site.goal.item(claimed.todo).lease) and lease.runner == self.site.runner:
                visit = Visit(self.site, self._bench, lease, visitor, checkouts)
                self._shifts[task := asyncio.create_task(visit.work())] = visit
                self._visits.append(visit)
                self._tend()
                return visit, task
        return None

    async def catch_up(self) -> None:
        """Until only todos are left to do. If the caller gives up, that goes on: it is the goal's work."""
        tending = self._tend()
        while not (tending.done() or (self._shifts and (self._fault or self._has_only_todos()))):
            await asyncio.wait([tending], timeout=_TICK)
        if tending.done():
            tending.result()
        fault, self._fault = self._fault, None
        if fault:
            raise fault

    async def close(self) -> None:
        if self._tending:
            self._tending.cancel()
            await asyncio.wait([self._tending])
        await super().close()

    def _has_only_todos(self) -> bool:
        return not (self._chores or any(task.done() for task in self._shifts)) and self._decide().verb is Verb.STOP

    def _decide(self) -> Next:
        next, heard = super()._decide(), len(self.site.goal.steering)
        # With no planner, the acceptance has the last word on steering that an agent has had before it.
        if next.cause is ge.Cause.STEERED and any(it.delivered and it.heard == heard for it in self._visits):
            return Next(Verb.JUDGE, "Run the acceptance checks.")
        return Next(Verb.STOP, next.why) if next.verb in (Verb.WORK, Verb.BUSY) else next

    def _tend(self) -> "asyncio.Task[None]":
        async def while_there_is_work() -> None:
            while True:
                stop = await self._until_stop(plan_only=False)
                if stop.outcome is not Outcome.ERROR:
                    await self.site.move_branch()
                if stop.outcome:
                    await self._end(stop)
                if not self._shifts:
                    return

        if not (self._tending and self.at_work):
            self._tending = asyncio.create_task(while_there_is_work())
        return self._tending


class Hosts:
    """One for each goal, for as long as it is of use."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher, self._lock = watcher, asyncio.Lock()
        self._open: dict[str, tuple[Host, AsyncExitStack]] = {}
        self._callers: Counter[str] = Counter()
        self._called: dict[str, float] = {}
        self._sweeping: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def of(self, ledger: Ledger) -> AsyncIterator[Host]:
        id = ledger.goal.id
        async with self._lock:
            if id not in self._open:
                async with AsyncExitStack() as stack:
                    host = await stack.enter_async_context(runner.opened_as(Host, ledger, self._watcher))
                    await host.prepare(trial=False)
                    self._open[id] = host, stack.pop_all()
            if not self._sweeping or self._sweeping.done():
                self._sweeping = asyncio.create_task(self._sweep())
            self._callers[id] += 1
        try:
            yield self._open[id][0]
        finally:
            self._callers[id] -= 1
            self._called[id] = time.monotonic()

    async def close(self) -> None:
        async with self._lock, AsyncExitStack() as stack:
            if self._sweeping:
                self._sweeping.cancel()
            while self._open:
                stack.push_async_exit(self._open.popitem()[1][1])

    async def _sweep(self) -> None:
        while self._open:
            await asyncio.sleep(1)
            async with self._lock:
                for id, (host, stack) in list(self._open.items()):
                    if self._callers[id] or host.at_work:
                        self._called[id] = time.monotonic()
                    elif host.site.goal.ended or time.monotonic() - self._called[id] > _LINGER:
                        del self._open[id]
                        await stack.aclose()
