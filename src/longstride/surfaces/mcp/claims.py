"""The goal tools: one client's claims, and what it is told of each."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from longstride.agent import wording
from longstride.agent.ending import explain
from longstride.errors import StrideError, UsageError
from longstride.goals.hosting import Host, Hosts
from longstride.goals.ledger import Ledger
from longstride.goals.shift import reworded
from longstride.goals.site import Watcher
from longstride.goals.state import State
from longstride.goals.visit import Move, Visit
from longstride.journal.goal_events import Why
from longstride.journal.records import Outcome, Variant, Verdict
from longstride.journal.store import Journal
from longstride.settings import nearest
from longstride.surfaces.mcp import standing
from longstride.surfaces.mcp.calls import Caller, must_be_sandboxed
from longstride.surfaces.mcp.tools import Checked, Claim, GoalClaim, Standing
from longstride.text import one_line
from longstride.workspace.place import Place
from longstride.workspace.workspace import OUTPUT

_LONGEST_REST = 5
"""Between looks at what no event tells of: the time, conditions, and runners that have died."""
_RULES = (
    "Never weaken, skip or special-case a test or its settings to get a pass; if a test is truly wrong, change it and "
    "say why. Do not commit."
)
_WORK = "Work only in `checkout`: give that path to every command and edit. Then call `goal_submit`."
_AGAIN = "Nothing has landed. Act on `messages` in the checkout, and call `goal_submit` again with the same token."
_OUR_WORDS = {
    "Your last reply is the commit message": "What you submit with them is the commit message",
    "finish again": "submit again",
    "claim to be done again without changing anything, the run": "submit the same files again, this try",
    "call `replan`": "call `goal_release` with `impossible`",
}


@dataclass
class _Held:
    visit: Visit
    task: "asyncio.Task[None]"
    called_off: bool = False

    @property
    def token(self) -> str:
        return f"{self.visit.site.goal.id}.{self.visit.lease.token}"


class Claims(Watcher):
    def __init__(self, journal: Journal, place: Place, checkouts: Path) -> None:
        self._journal, self._place, self._checkouts = journal, place, checkouts
        self._hosts = Hosts(self)
        self._held: dict[str, _Held] = {}
        self._callers: list[Caller] = []
        self._notices: list[str] = []

    @property
    def checkouts(self) -> list[str]:
        return [str(it.visit.slot.place.cwd) for it in self._held.values() if it.visit.its_turn.is_set()]

    async def close(self) -> None:
        await self._hosts.close()

    def busy(self, text: str) -> None:
        for caller in self._callers:
            caller.progress(text)

    def notice(self, text: str) -> None:
        self._notices = [*self._notices[-9:], text]

    def status(self, goal: str, *, only_ready: bool) -> Standing:
        ledger = self._ledger(goal)
        return standing.of(ledger, self._tokens(ledger), "ready" if only_ready else "all")

    async def claim(self, asked: GoalClaim, caller: Caller) -> Claim:
        ledger, deadline = self._ledger(asked.goal), time.monotonic() + asked.wait
        todo = self._todo(ledger, asked.todo) if asked.todo else None
        await self._past_cancellations()
        if token := self._tokens(ledger).get(todo or ""):
            return self._told(self._at_its_turn(token), None)
        if self._checkouts.is_relative_to(self._place.root):
            raise UsageError(f"{self._checkouts} is in the workspace. Ask the user to name another with --checkouts.")
        async with self._hosted(ledger, caller) as host:
            must_be_sandboxed(host.site.settings(), self._place.root)
            ledger = host.site.ledger
            await host.catch_up()
            while not (taken := host.claim(todo, f"{caller.name} (over MCP)", self._checkouts)):
                now = standing.of(ledger, self._tokens(ledger), "ready")
                if time.monotonic() >= deadline or not (now.outcome is Outcome.WAITING or _is_under_way(now)):
                    why = [f"{todo} cannot be claimed now. `goal_status` shows what it waits for."] * bool(todo)
                    return _with_advice(Claim(state="none", messages=why, notices=self._take_notices()), now)
                caller.progress(f"waiting. {now.reason}")
                with self._journal.watch([ledger.goal.id, *ledger.goal.gates]) as news:
                    await news.changed(min(deadline - time.monotonic(), _LONGEST_REST))
                await host.catch_up()
            held = _Held(*taken)
            self._held[held.token] = held
            caller.progress(f"making the checkout for {held.visit.lease.todo}")
            await self._until_its_turn(held, host)
            return self._told(held, None)

    async def move(self, token: str, move: Move, caller: Caller) -> Claim:
        await self._past_cancellations()
        async with self._hosted(self._at_its_turn(token).visit.site.ledger, caller) as host:
            held = self._at_its_turn(token)  # another call may have come in between
            held.visit.make(move)
            await self._until_its_turn(held, host)
            return self._told(held, move)

    async def _past_cancellations(self) -> None:
        """A client may call again at once, before the claim of the call that it cancelled has ended."""
        if ending := [it.task for it in self._held.values() if it.called_off]:
            await asyncio.wait(ending)

    @asynccontextmanager
    async def _hosted(self, ledger: Ledger, caller: Caller) -> AsyncIterator[Host]:
        self._callers.append(caller)
        try:
            async with self._hosts.of(ledger) as host:
                yield host
        finally:
            self._callers.remove(caller)

    async def _until_its_turn(self, held: _Held, host: Host) -> None:
        """Or until the claim is over, and the goal has done what follows from that."""
        turn = asyncio.ensure_future(held.visit.its_turn.wait())
        try:
            await asyncio.wait([held.task, turn], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            if not held.visit.delivered:
                held.called_off = held.task.cancel()
            raise
        finally:
            turn.cancel()
        if held.task.done():
            del self._held[held.token]
            held.visit.dismiss()
            try:
                await host.catch_up()
            except (StrideError, OSError) as error:  # what has landed must be told all the same
                self.notice(reworded(explain(error)))

    def _told(self, held: _Held, move: Move | None) -> Claim:
        visit, ledger = held.visit, held.visit.site.ledger
        if visit.fault and not visit.delivered:
            raise StrideError(f"{visit.fault}\nThe claim has ended, and its work is kept. `goal_claim` tries again.")
        told = Claim(state="released", todo=visit.lease.todo, notices=self._take_notices())
        if not held.task.done():
            logs = f"{OUTPUT}check-", f"{visit.run.workspace.outputs}/check-"
            told.messages = [_in_our_words(it).replace(*logs) for it in visit.news()]
            told.token, told.checkout = held.token, str(visit.slot.place.cwd)
            told.state, told.next = ("sent_back", _AGAIN) if move else ("claimed", _WORK)
            if not move:
                parts = [visit.briefing, _RULES, wording.terms(visit.session.settings)]
                told.briefing = _in_our_words("\n\n".join(filter(None, parts)))
                told.task = "\n\n".join(todo.task for todo in visit.todos)
            return told
        told = _with_advice(told, standing.of(ledger, self._tokens(ledger), "none"))
        item, released = visit.item, visit.attempt.released
        if visit.delivered and (landed := item.landed):
            runs = [it for it in landed.proof.runs if it.variant is Variant.CURRENT]
            told.state, told.proven = "landed", landed.proof.verdict is Verdict.PROVEN
            told.commit, told.changed = landed.head.commit, list(landed.changed[:50])
            told.checks = [Checked(command=it.command, passed=it.passed, flaky=it.flaky) for it in runs]
        elif item.attempt is visit.attempt and released and released.gates:
            told.state = "waiting"
            told.next = (
                "Tell the user that `stride inbox` has a question for them; you cannot answer it. The work is kept. "
                f"Once they have answered, `goal_claim` goes on with {item.id}, and it can `wait` for that."
            )
        else:
            told.state = "failed" if _has_failed(visit) else "released"
            told.messages = [_why_over(visit)] * (not move or move.kind in ("submit", "ask"))
        return told

    def _at_its_turn(self, token: str) -> _Held:
        if not (held := self._held.get(token.strip())):
            raise UsageError(
                f"You hold no claim with the token {one_line(token)!r}. `goal_claim` gives a new one, and with it any "
                "work that was kept."
            )
        if held.task.done():
            del self._held[held.token]
            held.visit.dismiss()
            raise UsageError(f"{_why_over(held.visit)} Stop working in its checkout, and call `goal_claim`.")
        if not held.visit.its_turn.is_set():
            raise UsageError(f"An earlier call for {held.visit.lease.todo} is still at work. Wait for it to end.")
        return held

    def _ledger(self, name: str) -> Ledger:
        ledger = Ledger.find(self._journal, name or None, self._place.cwd)
        if ledger.goal.created.root != str(self._place.root):
            raise UsageError(f"That goal is of another workspace. This server works only in {self._place.root}.")
        return ledger

    def _todo(self, ledger: Ledger, name: str) -> str:
        ids = {id.casefold(): id for id, it in ledger.goal.todos.items() if it.live}
        if not (id := ids.get(name.strip().casefold())):
            raise UsageError(f"The goal has no todo {name!r}{nearest(name, ids.values())}. `goal_status` lists them.")
        if (state := ledger.goal.todos[id].settled) in (State.DONE, State.FAILED):
            raise UsageError(f"The todo {id} is {state}. Only the user can have it done again.")
        return id

    def _tokens(self, ledger: Ledger) -> dict[str, str]:
        ours = (it for it in self._held.values() if it.visit.goal == ledger.goal.id and not it.task.done())
        return {it.visit.lease.todo: it.token for it in ours}

    def _take_notices(self) -> list[str]:
        notices, self._notices = self._notices, []
        return notices


def _with_advice(told: Claim, now: Standing) -> Claim:
    return structs.replace(told, goal=structs.replace(now, next=""), next=now.next)


def _is_under_way(now: Standing) -> bool:
    return not now.outcome and bool(now.todos or State.RUNNING in now.counts)


def _has_failed(visit: Visit) -> bool:
    return bool(visit.attempt.released and visit.attempt.released.why in (Why.RETRY, Why.FAILED))


def _why_over(visit: Visit) -> str:
    item, released = visit.item, visit.attempt.released
    if visit.delivered:
        return f"Your work on {item.id} has landed."
    if released and _has_failed(visit):
        return f"This try at {item.id} has failed, and its changes were not kept.\n{released.note}"
    if item.attempt is not visit.attempt:
        return f"The claim on {item.id} has lapsed: another agent has it, or the user has changed it."
    return f"The claim on {item.id} has ended, and its work is kept. {released.note if released else ''}".strip()


def _in_our_words(text: str) -> str:
    """The runtime's advice is worded for an agent that it drives."""
    for theirs, ours in _OUR_WORDS.items():
        text = text.replace(theirs, ours)
    return text
