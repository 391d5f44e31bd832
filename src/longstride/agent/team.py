"""A run's agents at work: starting them, waiting for them and stopping them. What they are is in `roster.py`."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from longstride.agent import mail, wording
from longstride.agent.overseer import CALLED_OFF, Halt, Reservations, Stop, Waiting, out_of
from longstride.agent.roster import Member
from longstride.agent.session import Reason
from longstride.conventions import roles
from longstride.journal import events as ev
from longstride.journal.records import Brief, Order, Outcome, Script
from longstride.journal.store import Kind, Stream, new_id
from longstride.text import valid

if TYPE_CHECKING:
    from longstride.agent.run import Run

AT_ONCE = 8
AT_ONCE_IN_A_SCRIPT = 16
MOST_AT_GATES = 32
"""Each may hold a checkout, and a place in the user's inbox. Beyond that, they hold up those in line."""
POLL = 0.1
"""Between looks at what other processes write: orders, answers and mail."""
T = TypeVar("T")


class Team:
    def __init__(self, run: "Run") -> None:
        self._run = run
        self.halt: Stop | None = None
        """Why no agent may take another step in this turn."""
        self.conventions: list[str] = []
        self.writers: set[object] = set()
        self.tip = ""
        """Those in the middle of an effect on this run's own files, and the last snapshot that one of them took."""
        self.landing = asyncio.Lock()
        self.reply_began: list[Callable[[], object]] = []
        """Each is called once, when the model next begins a reply to any of them."""
        self._tasks: dict[object, asyncio.Task[Any]] = {}
        self._awaited: dict[tuple[str, int], list[asyncio.Future[ev.Reported]]] = {}
        self._working, self._stirred = 0, asyncio.Event()
        self._fault: BaseException | None = None
        self._promised = Reservations()
        self._noticed: set[str] = set()

    @cached_property
    def roles(self) -> dict[str, roles.Role]:
        if parent := self._run.overseer.parent:
            return parent.team.roles
        workspace = self._run.workspace
        return roles.find(workspace.place, workspace.home, workspace.environ, self.notice)

    def begin(self) -> None:
        """A turn. A script asks again for those of its agents that it still wants; a model's simply go on."""
        session = self._run.session
        self.halt, self._fault, self._since, self.conventions = None, None, time.time(), []
        usual = AT_ONCE_IN_A_SCRIPT if session.script else AT_ONCE
        self.permits = asyncio.Semaphore(at_once := session.settings.agents_at_once or usual)
        self.seats = asyncio.Semaphore(at_once + MOST_AT_GATES)
        if session.script:
            self._keep_watch()
        else:
            for member in list(session.roster.open.values()):
                self.go_on(member)

    def assign(
        self, key: str, task: str, brief: Brief, member: Member | None = None, script: Script | None = None
    ) -> Member:
        """To a new agent, or else after `member`'s other tasks."""
        run = self._run
        id, number = (member.id, len(member.tasks) + 1) if member else (new_id(), 1)
        run.append(ev.Delegated(id, number, key, valid(run.secrets.mask(task)), brief, script))
        self.go_on(member := run.session.roster.members[id])
        return member

    def go_on(self, member: Member) -> None:
        if member.open and not self._is_running(member):
            self._keep_watch()
            self._tasks[member] = self._watched(self._run.overseer.keeper_of(self._run, member).work())

    def report_of(self, member: Member, number: int) -> "asyncio.Future[ev.Reported]":
        future: asyncio.Future[ev.Reported] = asyncio.Future()
        if len(member.reports) >= number:
            future.set_result(member.reports[number - 1])
        else:
            self._awaited.setdefault((member.id, number), []).append(future)
            self.go_on(member)
        return future

    def report(self, report: ev.Reported) -> None:
        self._run.append(report)
        for future in self._awaited.pop((report.agent, report.number), ()):
            if not future.done():
                future.set_result(report)
        self.stir()

    def news(self) -> list[ev.Event]:
        """The reports of background agents, as messages."""
        roster, events = self._run.session.roster, list[ev.Event]()
        for (id, number), report in roster.unheard.items():
            events += [ev.Heard(id, number), ev.RuntimeSaid(wording.news(roster.members[id], report), Reason.AGENT)]
        return events

    def beside(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """A script's own work, which ends with the run. What it raises is its caller's to see."""
        task = asyncio.create_task(work)
        self._tasks[task] = task
        task.add_done_callback(self._tasks.pop)
        task.add_done_callback(lambda _: self.stir())
        return task

    async def until(self, ready: Callable[[], object]) -> None:
        """Raises `Waiting` or `Halt` when nothing is going on that could make it so."""
        while not ready():
            self.insist_on_no_fault()
            stirred, idle = self._stirred, not self._working
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL):
                    await stirred.wait()
            if idle and not stirred.is_set() and not ready():
                raise Halt(self.halt) if self.halt else Waiting

    async def settle(self) -> None:
        """Until all have reported, or the user has something to say."""
        run = self._run
        run.observer.busy("waiting for its agents")
        await self.until(lambda: not run.session.roster.open or mail.unread(run.journal, run.session))

    async def wind_down(self) -> None:
        """Lets each finish its step, so that no reply is paid for twice and no command is cut short."""
        self.halt = self.halt or Stop(Outcome.WAITING, "The session that started it has stopped.")
        while self._working and not self._fault:
            await self._stirred.wait()

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """Around whatever will come to an end with no help from the user."""
        self._working += 1
        self.stir()
        try:
            yield
        finally:
            self._working -= 1
            self.stir()

    def stir(self) -> None:
        self._stirred.set()
        self._stirred = asyncio.Event()

    def fail(self, error: BaseException) -> None:
        """The run is to end in this."""
        self._fault = self._fault or error
        self.stir()

    def insist_on_no_fault(self) -> None:
        if self._fault:
            raise self._fault

    def reserve(self, asking: "Run") -> None:
        """One step of this run's budget, for itself or any agent below it. Requests in flight count as spent."""
        self._promised.release()
        if not self._promised.holds(asking.session):
            shared = asking is not self._run or len(self._promised)
            if shared and (flag := self._run.session.over_budget(ahead=len(self._promised))):
                raise Halt(out_of(flag))
            self._promised.add(asking.session)

    async def dismiss(self, member: Member, *, by_user: bool) -> None:
        with self.at_work():
            if task := self._tasks.get(member):
                await _ended(task)
            self.write_off(member, by_user=by_user)

    def write_off(self, member: Member, *, by_user: bool) -> None:
        """Closes the tasks of an agent that is not running."""
        from longstride.agent import child

        if member.open:
            child.let_go(self._run, member)
        for number in range(len(member.reports), len(member.tasks)):
            self.report(ev.Reported(member.id, number + 1, Outcome.CANCELLED, by_user=by_user))

    async def close(self) -> None:
        """Each stops in good order, and goes on when the session does."""
        await _ended(*self._tasks.values())
        self._tasks.clear()
        self._awaited.clear()

    def stream_of(self, member: Member) -> Stream:
        return Stream(member.id, Kind.AGENT, self._run.session.stream.root)

    def notice(self, text: str) -> None:
        """Every agent finds the same things to say, and once is enough."""
        if text not in self._noticed:
            self._noticed.add(text)
            self._run.observer.notice(text)

    def cancelled(self) -> set[str]:
        """The agents that the user has ordered to stop."""
        return {order.agent for _, order in mail.orders(self._run.journal, self._run.session.id) if order.agent}

    def _is_running(self, key: object) -> bool:
        return key in self._tasks and not self._tasks[key].done()

    def _watched(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        def look(task: "asyncio.Task[None]") -> None:
            if not task.cancelled() and (error := task.exception()):
                self.fail(error)

        (task := asyncio.create_task(work)).add_done_callback(look)
        return task

    def _keep_watch(self) -> None:
        if not self._is_running(self):
            self._tasks[self] = self._watched(self._obey())

    async def _obey(self) -> None:
        run = self._run
        while True:
            for at, order in mail.orders(run.journal, run.session.id):
                if member := run.session.roster.open.get(order.agent or ""):
                    await self.dismiss(member, by_user=True)
                elif order.agent or at < self._since:
                    continue
                elif order.order is Order.CANCEL:
                    self.fail(Halt(CALLED_OFF))
                else:
                    self.halt = self.halt or Stop(Outcome.WAITING, "It was paused.")
            await asyncio.sleep(POLL)


async def _ended(*tasks: "asyncio.Task[Any]") -> None:
    for task in (it for it in tasks if not it.cancelling()):  # a second time would cut its ending short
        task.cancel()
    if tasks:
        await asyncio.wait(tasks)
