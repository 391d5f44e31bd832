"""Carrying out what the rules decide, until they say stop. Any number of runners may work on one goal."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

from longstride.agent.ending import explain
from longstride.errors import StrideError, UsageError
from longstride.goals import acceptance, beginning, briefs, notifying, publishing, rules, tools  # noqa: F401
from longstride.goals.bench import Bench
from longstride.goals.landing import Lander
from longstride.goals.ledger import Ledger
from longstride.goals.planning import Planning
from longstride.goals.rules import Next, Verb
from longstride.goals.shift import Shift, owner_name, reworded
from longstride.goals.site import Site, Watcher
from longstride.goals.state import PLAN, Goal
from longstride.goals.work import Work
from longstride.journal import goal_events as ge
from longstride.journal.records import Outcome
from longstride.journal.store import Conflict, new_id
from longstride.journal.watching import Watch
from longstride.policy.gates import Gate, answer_gate
from longstride.settings import Check
from longstride.workspace import slots

HEARTBEAT = 20
R = TypeVar("R", bound="Runner")
_TICK = 1
"""Between looks at what no event tells of: the time, answered gates, and runners that have died."""
_LONGEST_BETWEEN_PROBES = 60


@asynccontextmanager
async def opened(ledger: Ledger, watcher: Watcher) -> AsyncIterator["Runner"]:
    async with opened_as(Runner, ledger, watcher) as runner:
        yield runner


@asynccontextmanager
async def opened_as(kind: Callable[[Site], R], ledger: Ledger, watcher: Watcher) -> AsyncIterator[R]:
    with ledger.running() as name, ledger.journal.home.lock(name):  # which keeps `stride gc` from its folder
        site = Site(ledger, name, watcher)
        ledger.listener = watcher.happened
        runner = kind(site)
        try:
            yield runner
        finally:
            await runner.close()


def stopped_by(error: StrideError | OSError) -> Next:
    return Next(Verb.STOP, reworded(explain(error)), outcome=Outcome.ERROR)


async def ask(ledger: Ledger, watcher: Watcher, gates: list[Gate]) -> bool:
    """Whether any was answered."""
    answered = False
    for gate in gates:
        if answer := await watcher.ask(gate):
            answered = True
            with suppress(Conflict):
                answer_gate(ledger.journal, gate, answer)
    return answered


async def until_news(watch: Watch, tasks: list[asyncio.Task[None]]) -> list[asyncio.Task[None]]:
    """Gives those that are done by then."""
    news = asyncio.ensure_future(watch.changed(_TICK))
    try:
        await asyncio.wait([news, *tasks], return_when=asyncio.FIRST_COMPLETED)
    finally:
        if not news.cancel():
            news.result()
    return [task for task in tasks if task.done()]


class Runner:
    def __init__(self, site: Site) -> None:
        self.site, self._ledger = site, site.ledger
        self._bench = Bench(site)
        self._lander = Lander(site, self._bench)
        self._shifts: dict[asyncio.Task[None], Shift] = {}
        self._chores: dict[str, asyncio.Task[None]] = {}
        self._unmet: dict[str, float] = {}
        self._probes: dict[str, int] = {}
        self._working_since: float | None = None
        self._fault: Exception | None = None
        self._watching, self._began = False, time.time()

    async def prepare(self, *, trial: bool) -> None:
        """All that should be done while the user is still there. It calls no model."""
        site, goal = self.site, self._ledger.refresh()
        if not goal.worked:
            await beginning.begin(site, next_round=False)
        else:
            await site.move_branch()
        self._free_checkouts()
        if trial and not (goal.tried or goal.worked):
            await acceptance.trial(site, self._bench)
        if (gate := publishing.consult(site)) and not gate.answer:
            await ask(self._ledger, site.watcher, [gate])

    async def run(self, *, watch: bool = False, plan_only: bool = False) -> Next:
        """With `watch`, it stays for as long as the goal only waits."""
        self._watching = watch
        try:
            while True:
                stop = await self._until_stop(plan_only=plan_only)
                if stop.outcome is not Outcome.ERROR:
                    await self.site.move_branch()  # no outcome is told while the branch lacks what has landed
                if isinstance(self._fault, UsageError):
                    raise self._fault
                if plan_only and stop.verb is not Verb.STOP:
                    return stop
                gates = self._ledger.open_gates() if stop.outcome is Outcome.WAITING and not watch else []
                if await ask(self._ledger, self.site.watcher, gates):
                    continue
                await self._end(stop)
                if self._fault or not (watch and (stop.outcome is Outcome.WAITING or stop.until)):
                    return stop
                await self._bench.close()
                self._free_checkouts()
                while self._decide().verb is Verb.STOP and self._decide().outcome is stop.outcome:
                    await asyncio.sleep(_TICK)
                    if self._report():
                        await notifying.tell(self.site)
        except asyncio.CancelledError:
            await self._interrupt()
            self._interrupted()
            raise

    def _interrupted(self) -> None:
        with suppress(StrideError):
            self._ledger.record(lambda goal: rules.end(goal, Outcome.CANCELLED, "The runner was interrupted."))

    async def close(self) -> None:
        await self._interrupt()
        await self._bench.close()
        self.site.close()

    async def _until_stop(self, *, plan_only: bool) -> Next:
        with self.site.journal.watch([self.site.goal.id]) as watch:
            return await self._until_stop_with(watch, plan_only=plan_only)

    async def _until_stop_with(self, watch: Watch, *, plan_only: bool) -> Next:
        while True:
            self._keep_time()
            if self._working_since:
                self._report()
            next = self._decide()
            self._cancel_what_must_stop()
            if self.site.goal.untold and not self._fault:
                self._chore("tell", notifying.tell(self.site))
            beyond_plan = plan_only and not self.site.goal.unplanned
            if not (self._fault or beyond_plan) and self._start(next):
                continue
            if tasks := [*self._shifts, *self._chores.values()]:
                for task in await until_news(watch, tasks):
                    self._collect(task)
            elif isinstance(self._fault, StrideError | OSError):
                return stopped_by(self._fault)
            elif next.verb is Verb.STOP or beyond_plan:
                return next
            else:
                self.site.watcher.busy(f"another runner has the work. {next.why}")
                await watch.changed(_TICK)

    def _report(self) -> bool:
        if self.site.profile.authority != "periodic":
            return False
        every = self.site.settings().report_every
        return bool(self._ledger.record(lambda goal: briefs.due(goal, self._world(), every=every, since=self._began)))

    def _decide(self) -> Next:
        return rules.decide(self._ledger.refresh(), self._world())

    def _world(self) -> rules.World:
        return self._ledger.world(self.site.runner, self._unmet)

    def _start(self, next: Next) -> bool:
        site, goal = self.site, self.site.goal
        match next.verb:
            case Verb.WORK:
                return self._take_up(next.todo)
            case Verb.PROBE if wait := rules.wait_of(goal, goal.item(next.todo), self._world()):
                self._unmet[next.todo] = float("inf")
                assert wait.when
                return self._chore(f"probe {next.todo}", self._probe(next.todo, wait.when))
            case Verb.JUDGE:
                return self._chore("judge", acceptance.judge(site, self._bench))
            case Verb.PUBLISH:
                return self._chore("publish", publishing.publish(site))
            case Verb.LISTEN:
                self._unmet[rules.PULL] = time.time() + publishing.backing_off(1)
                return self._chore("listen", self._listen())
            case Verb.BEGIN:
                return self._chore("begin", beginning.begin(site, next_round=bool(goal.began)))
        return False

    def _take_up(self, todo: str) -> bool:
        if len(self._shifts) >= self.site.goal.options.jobs or self._is_closing(todo):
            return False
        self._begin_shift(lambda goal: rules.claim(goal, self._world(), new_id()))
        return True

    def _begin_shift(self, claim: Callable[[Goal], rules.Events]) -> asyncio.Task[None] | None:
        site, bench = self.site, self._bench
        match self._ledger.record(claim):
            case [ge.Claimed(todo)] if (lease := site.goal.item(todo).lease) and lease.runner == site.runner:
                shift = Planning(site, bench, lease) if todo == PLAN else Work(site, bench, lease, self._lander)
                self._shifts[task := asyncio.create_task(shift.work())] = shift
                return task
        return None

    def _is_closing(self, todo: str) -> bool:
        """Its last shift here still holds a checkout."""
        return any(shift.lease.todo == todo for shift in self._shifts.values())

    def _chore(self, name: str, work: Coroutine[Any, Any, None]) -> bool:
        if name in self._chores:
            work.close()
            return False
        self._chores[name] = asyncio.create_task(work)
        return True

    async def _probe(self, todo: str, condition: Check) -> None:
        goal = self.site.goal
        assert goal.head
        [run] = await self._bench.try_each([condition], goal.head.tree)
        if run.passed:
            self._ledger.record(lambda goal: rules.wake(goal, self._world(), todo, condition))
            del self._unmet[todo]
            self._probes.pop(todo, None)
        else:
            self._probes[todo] = tries = min(self._probes.get(todo, 0) + 1, 10)
            self._unmet[todo] = time.time() + min(2**tries, _LONGEST_BETWEEN_PROBES)

    async def _listen(self) -> None:
        try:
            await publishing.listen(self.site)
            self._probes.pop(rules.PULL, None)
        except StrideError as error:  # the goal is accepted all the same
            self._probes[rules.PULL] = failures = self._probes.get(rules.PULL, 0) + 1
            self._unmet[rules.PULL] = time.time() + publishing.backing_off(failures)
            self.site.notice(str(error))

    def _collect(self, task: asyncio.Task[None]) -> None:
        shift = self._shifts.pop(task, None)
        self._chores = {name: it for name, it in self._chores.items() if it is not task}
        if shift and task.cancelled():  # perhaps before it began, and so with its claim still in hand
            self._ledger.record(
                lambda goal: rules.release(goal, shift.lease, ge.Released(shift.lease.todo, ge.Why.HALTED))
            )
        if task.cancelled() or not (error := task.exception()) or isinstance(error, rules.Stale):
            return
        if self._watching and (retry_after := getattr(error, "retry_after", None)) is not None:
            self._ledger.record(lambda goal: rules.delay(goal, time.time(), retry_after, str(error)))
        elif isinstance(error, StrideError | OSError):
            self._fault = self._fault or error
        else:
            raise error

    def _cancel_what_must_stop(self) -> None:
        """Other holds let an agent finish its step. These do not wait for a long command."""
        goal = self.site.goal
        everything = goal.cancelled or goal.tally.total.seconds >= (goal.budget.max_time or 1e99)
        for task, shift in self._shifts.items():
            if (everything or not rules.holds(goal, shift.lease)) and not (shift.delivered or task.cancelling()):
                task.cancel()
        if goal.cancelled and (judging := self._chores.get("judge")) and not judging.cancelling():
            judging.cancel()

    def _is_working(self) -> bool:
        return bool(self._shifts or "judge" in self._chores)

    def _keep_time(self) -> None:
        """Counts the time at work, which also renews this runner's leases."""
        now, since, goal = time.time(), self._working_since, self.site.goal
        working = self._is_working()
        if since is None:
            self._working_since = now if working else None
            return
        left = (goal.budget.max_time or 1e99) - goal.tally.total.seconds
        if not working or now - since >= HEARTBEAT or 0 < left <= now - since:
            since = max(since, now - 2 * HEARTBEAT)  # any more, and the machine has been asleep
            self._ledger.record(lambda goal: rules.tally(goal, self.site.runner, now, ge.Spend(), since))
            self._working_since = now if working else None

    async def _end(self, stop: Next) -> None:
        assert stop.outcome
        outcome = stop.outcome
        with suppress(StrideError, OSError):  # the journal may be what has failed
            self._ledger.record(lambda goal: rules.end(goal, outcome, stop.why))
            await notifying.tell(self.site)

    async def _interrupt(self) -> None:
        tasks = [*self._shifts, *self._chores.values(), *filter(None, [self._lander.task])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._shifts, self._chores = {}, {}
        with suppress(StrideError):
            self._keep_time()

    def _free_checkouts(self) -> None:
        """Those of tries that a crash, or the user, has ended. The owners are read first, so none is freed too soon."""
        home, root = self.site.journal.home, self.site.place.root
        owners, goal = slots.owners(home, root), self._ledger.refresh()
        needed = {owner_name(goal.id, it.attempt.session) for it in goal.items if it.attempt}
        slots.disown(home, root, [it for it in owners - needed if it.startswith(owner_name(goal.id, ""))])
