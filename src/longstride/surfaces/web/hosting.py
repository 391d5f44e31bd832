"""Keeping goals and sessions going in this process. What it keeps is in the journal, so a restart takes it up again."""

import asyncio
import os
import socket
import threading
import traceback
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from longstride.agent import mail, sessions
from longstride.agent.catalogue import the_user_s_own
from longstride.agent.ending import explain
from longstride.agent.observer import Observer
from longstride.agent.overseer import Overseer
from longstride.agent.result import Result
from longstride.agent.session import Session
from longstride.agent.sitting import Sitting
from longstride.errors import StrideError, UsageError
from longstride.goals import control, runner
from longstride.goals.ledger import Ledger
from longstride.goals.site import Watcher
from longstride.goals.state import Goal
from longstride.journal import events as ev
from longstride.journal.blobs import digest
from longstride.journal.records import Order, Outcome, Script
from longstride.journal.store import Conflict, Journal, Kind, Stream
from longstride.journal.web_events import Hosted, Unhosted
from longstride.policy import config
from longstride.policy.gates import still_open
from longstride.surfaces.web.replies import opened_journal
from longstride.workflows import runs
from longstride.workspace.place import Place

_PREFIX = "hosted-"
_DECODER = msgspec.json.Decoder(Hosted | Unhosted)
_JUDGED = (Outcome.VERIFIED, Outcome.UNVERIFIED, Outcome.FAILED)
_BETWEEN_LOOKS = 5
"""Another process can let go of a session with no event."""


@dataclass(frozen=True)
class Opening:
    """Of a session that is yet to begin."""

    place: Place
    task: str
    options: Mapping[str, Any]
    script: Script | None = None


def beside(work: str) -> Stream:
    return Stream(_PREFIX + work, Kind.REQUEST, "")


def notes_on(journal: Journal, work: str) -> list[tuple[float, Hosted | Unhosted]]:
    return journal.read_as(beside(work).id, _DECODER)


def is_on_workers(goal: Goal) -> bool:
    """They keep it going, and it can be sent to them from any machine."""
    return bool(goal.options.on_workers)


class Host:
    """Its methods block, and are for any thread but its own."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._thread = threading.Thread(target=self._loop.run_forever, name="host", daemon=True)
        self._thread.start()

    def take_up(self, journal: Journal) -> list[Stream]:
        """All that a server of this home had not finished when it stopped."""
        taken = []
        for id in (it.id.removeprefix(_PREFIX) for it in journal.streams(Kind.REQUEST, prefix=_PREFIX)):
            match notes_on(journal, id)[-1][1]:
                case Hosted(home) if home == _name_of(journal):
                    for work in journal.streams(prefix=id):
                        self._begin(work, None, None, Future())
                        taken.append(work)
        return taken

    def keep(
        self,
        journal: Journal,
        work: Stream,
        opening: Opening | None = None,
        *,
        plan_only: bool = False,
        options: dict[str, Any] | None = None,
    ) -> None:
        """Returns once the work is in the journal and in hand. Raises why a new session cannot begin."""
        begun: Future[None] = Future()
        self._begin(work, Hosted(_name_of(journal), plan_only, options or {}), opening, begun)
        begun.result()

    def close(self) -> None:
        """Each ends in good order, and stays hosted."""

        async def interrupt() -> None:
            for task in (tasks := list(self._tasks.values())):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(interrupt(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def _begin(self, work: Stream, wish: Hosted | None, opening: Opening | None, begun: Future[None]) -> None:
        async def begin() -> None:
            with ExitStack() as stack:
                journal, ours = stack.enter_context(opened_journal()), False
                if work.id not in self._tasks:
                    with suppress(UsageError):  # another server has it, and will see the wish
                        stack.enter_context(journal.hold(beside(work.id)))
                        ours = True
                if wish:
                    journal.append(beside(work.id), [wish], after=None)
                if ours:
                    keeping = self._keep(journal, work, opening, begun, stack.pop_all())
                    self._tasks[work.id] = asyncio.create_task(keeping)
                if not (ours and opening):
                    begun.set_result(None)

        asyncio.run_coroutine_threadsafe(begin(), self._loop).result()

    async def _keep(
        self, journal: Journal, work: Stream, opening: Opening | None, begun: Future[None], held: ExitStack
    ) -> None:
        """A wish that comes while the work is ending makes its last note conflict, and so is never lost."""
        try:
            while True:
                notes, fault = notes_on(journal, work.id), ""
                try:
                    if work.kind is Kind.GOAL:
                        await _run_goal(journal, work)
                    else:
                        await _run_session(journal, work, opening, begun)
                except Exception as error:  # whoever handed it over must be told, whatever it was
                    fault = _explained(error)
                    if not begun.done():
                        begun.set_exception(error)
                with suppress(Conflict):
                    journal.append(beside(work.id), [Unhosted(fault)], after=len(notes))
                    return
                opening = None
        except StrideError:  # with the journal gone nothing can be noted, and our hold's end tells of it
            return
        finally:
            del self._tasks[work.id]
            if not begun.done():
                begun.set_exception(StrideError("The server is stopping. Send it again once it is back."))
            held.close()


def _wish(journal: Journal, work: Stream) -> tuple[float, Hosted]:
    return next((at, it) for at, it in reversed(notes_on(journal, work.id)) if isinstance(it, Hosted))


def _name_of(journal: Journal) -> str:
    return digest(os.fsencode(f"{socket.gethostname()} {journal.home.state}"))[:16]


def _explained(error: Exception) -> str:
    if isinstance(error, StrideError | OSError):
        return explain(error)
    traceback.print_exception(error)
    return f"Longstride itself failed ({type(error).__name__}). The output of `stride serve` has the details."


async def _run_goal(journal: Journal, work: Stream) -> None:
    ledger, plan_only = Ledger(journal, work), _wish(journal, work)[1].plan_only
    if is_on_workers(ledger.goal):
        from longstride.cluster import launching

        return await launching.leave_running(ledger)
    async with runner.opened(ledger, Watcher()) as its:
        await its.prepare(trial=not plan_only)
        await its.run(watch=True, plan_only=plan_only)
    if _wish(journal, work)[1].plan_only and not (ledger.goal.unplanned or ledger.goal.blocked or ledger.goal.paused):
        control.pause(ledger, cancel=False)
    return None


async def _run_session(journal: Journal, work: Stream, opening: Opening | None, begun: Future[None]) -> None:
    """Turn after turn, for as long as it only stops for an answer."""

    if opening:
        await _unless_cancelled(journal, work, asyncio.create_task(_first_turn(journal, work, opening, begun)))
    the_user_s_own(journal, work)
    taking_up = not opening
    while True:
        gates = [it.gate for _, it in journal.read(work.id, ev.Gated) if isinstance(it, ev.Gated)]
        with journal.watch([work.id, beside(work.id).id, *gates]) as watch:
            elsewhere = journal.is_held(work.id)
            if not elsewhere and _is_due(journal, work, gates, taking_up=taking_up):
                options = _wish(journal, work)[1].options
                if work.kind is Kind.WORKFLOW:
                    turn = runs.resume(work.id, {}, options, cwd=None, observer=Observer())
                else:
                    turn = sessions.resume(work.id, None, options, cwd=None, observer=Observer())
                if await _unless_cancelled(journal, work, asyncio.create_task(turn)) is Outcome.ERROR:
                    return
            elif elsewhere or still_open(journal, gates):
                await watch.changed(_BETWEEN_LOOKS)
            else:
                return
        taking_up = False


def _is_due(journal: Journal, work: Stream, gates: list[str], *, taking_up: bool) -> bool:
    """Whether anything has happened that its last turn did not know of."""
    started, last = journal.last(work.id, ev.RunStarted), journal.last(work.id, ev.RunStarted, ev.RunEnded)
    if not (started and last and isinstance(ended := last.event, ev.RunEnded)):
        return True
    if _wish(journal, work)[0] > last.at:
        return True
    if ended.outcome is Outcome.WAITING and not ended.reason:
        return any(at > started.at for gate in gates for at, _ in journal.read(gate, ev.GateAnswered))
    if ended.outcome is Outcome.CANCELLED:
        return taking_up and not ended.reason  # by a server that stopped, and by no order
    return ended.outcome in _JUDGED and bool(mail.unread(journal, Session(work, journal.read(work.id))))


async def _first_turn(journal: Journal, work: Stream, opening: Opening, begun: Future[None]) -> Result:
    class Announcer(Observer):
        def opened(self, session: str) -> None:
            begun.set_result(None)

    root, overseer = opening.place.root, Overseer()
    overseer.script = opening.script
    settings = config.load(journal, root, config.ProjectSettings.read(root), os.environ)[0]
    async with Sitting(journal, work, opening.place, settings, Announcer(), overseer=overseer) as sitting:
        sitting.configure(opening.options)
        return await sitting.turn(opening.task)


async def _unless_cancelled(journal: Journal, work: Stream, turn: "asyncio.Task[Result]") -> Outcome:
    """The loop obeys an order between steps. Here a cancel need not wait for a long command."""

    async def ordered() -> None:
        with journal.watch([f"orders-{work.id}"]) as watch:
            while ev.Ordered(Order.CANCEL) not in [order for _, order in mail.orders(journal, work.id)[earlier:]]:
                await watch.changed(60)

    earlier, watching = len(mail.orders(journal, work.id)), asyncio.create_task(ordered())
    try:
        await asyncio.wait([turn, watching], return_when=asyncio.FIRST_COMPLETED)
    finally:
        watching.cancel()
        turn.cancel()
        await asyncio.wait([turn, watching])
    if not turn.cancelled():
        return turn.result().outcome
    watching.result()
    runs.stop(journal, work, Order.CANCEL)
    return Outcome.CANCELLED
