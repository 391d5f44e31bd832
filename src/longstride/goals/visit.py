"""A todo's shift, worked by an agent that calls on us. One step lasts from handing it the checkout to its next move."""

import asyncio
import json
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TextIO

from msgspec import structs

from longstride.agent import effects, recovery
from longstride.agent import wording as said
from longstride.agent.ending import explain
from longstride.agent.overseer import Halt, Stop
from longstride.agent.run import Run
from longstride.agent.session import OUTSIDER, Reason
from longstride.errors import StrideError
from longstride.goals import rules
from longstride.goals.bench import Bench
from longstride.goals.landing import Lander
from longstride.goals.seat import Seat
from longstride.goals.shift import owner_name, reworded
from longstride.goals.site import Site
from longstride.goals.state import Lease
from longstride.goals.work import Work
from longstride.journal import events as ev
from longstride.journal.goal_events import Released, Why
from longstride.journal.records import Call, Observation, Outcome, Reply, Status
from longstride.settings import Mode, Settings
from longstride.text import valid
from longstride.workspace import slots
from longstride.workspace.workspace import Level

_BETWEEN_SNAPSHOTS = 20
_VERDICTS = (Reason.FAILED_CLAIM, Reason.ALTERED)
_INTERRUPTED = "The proof of an earlier submission was cut short. Submit again once the work is done."
_IDLE = "Nothing changed in its checkout for a whole slice."


@dataclass(frozen=True)
class Move:
    kind: Literal["submit", "ask", "release", "give up"]
    text: str = ""


class Visit(Work):
    def __init__(self, site: Site, bench: Bench, lease: Lease, visitor: str, checkouts: Path) -> None:
        self._visitor, self._checkouts = visitor, checkouts
        # A lander of its own, so that to stop this visit's proof is to stop no other's.
        super().__init__(site, bench, lease, Lander(site, bench))
        self.fault = ""
        self.its_turn = asyncio.Event()
        """The checkout is the visitor's, and we wait for its move."""
        self._moves: asyncio.Queue[Move] = asyncio.Queue()
        self._told = 0
        self._reservation: TextIO | None = None

    def settings(self) -> Settings:
        """Its spending and its commands are out of our sight, so neither those ceilings nor a mode can hold."""
        unseen = {"max_tokens": None, "max_cost": None, "mode": Mode.AUTO}
        return structs.replace(super().settings(), agent_command=self._visitor, **unseen)

    @property
    def heard(self) -> int:
        """How much of the goal's steering."""
        return self.attempt.briefed + self.session.mail_taken

    def make(self, move: Move) -> None:
        self.its_turn.clear()
        self._moves.put_nowait(move)

    def news(self) -> list[str]:
        """What the visitor has not been told yet. Of several verdicts only the last still matters."""
        entries = self.site.journal.read(self.stream.id, after=self._told)
        self._told += len(entries)
        told: dict[object, str] = {}
        calls: dict[str, Call] = {}
        for number, (_, event) in enumerate(entries):
            match event:
                case ev.UserSaid(text):
                    told[number] = text
                case ev.RuntimeSaid(text, reason) if reason in (*_VERDICTS, Reason.NOTE):
                    key = _VERDICTS if reason in _VERDICTS else text
                    told.pop(key, None)
                    told[key] = text
                case ev.Replied(reply):
                    calls |= {call.id: call for call in reply.calls if call.name == "ask"}
                case ev.EffectEnded(id, observation) if id in calls:
                    told[number] = said.decided(calls[id], observation)
        return list(told.values())

    def dismiss(self) -> None:
        """The visitor knows that its claim is over, so its checkout may go to another todo."""
        if self._reservation:
            self._reservation.close()

    async def work(self) -> None:
        site, owner = self.site, owner_name(self.site.goal.id, self.stream.id)
        try:
            slots.take(site.journal.home, site.place, owner, site.environ, lent_in=self._checkouts).close()
            await super().work()
        except (StrideError, OSError) as error:
            self.fault = reworded(explain(error))
            with suppress(StrideError):
                site.ledger.record(lambda goal: rules.release(goal, self.lease, Released(self.lease.todo, Why.HALTED)))
        finally:
            self.its_turn.clear()
            if self.item.attempt is self.attempt:  # whoever goes on with it needs this very slot
                self.dismiss()
            if landing := self._lander.task:
                if not self.delivered:
                    landing.cancel()
                await asyncio.wait([landing])

    def begin(self, run: Run) -> None:
        super().begin(run)
        self._reservation = self.slot.reserve()
        # Only a submission that waited for the user still stands. After any other, the files may be half changed.
        if self.session.claim is not None and not (self.attempt.released and self.attempt.released.gates):
            run.append(ev.RuntimeSaid(_INTERRUPTED, Reason.NOTE))

    async def ready(self, run: Run) -> None:
        recovery.mark_alive(run)  # nobody but the visitor writes here, also while no process of ours is alive

    def before_step(self, run: Run) -> None:
        """There are no slices: we cannot stop the visitor, and a person may be sitting beside it."""
        if self.leaving:
            raise Halt(Stop(Outcome.CANCELLED, self.leaving.note))
        Seat.before_step(self, run)

    async def step(self, run: Run) -> bool:
        run.before_step()
        call = Call(f"run_{run.session.length}", OUTSIDER, json.dumps({"command": self._visitor}))
        async with effects.watched(run, None, Level.OUTSIDE) as watch:
            run.append(ev.Replied(Reply(calls=(call,))), ev.EffectStarted(call.id, watch.before))
            move = await self._next_move(run)
        run.secrets.refresh()
        text = valid(run.secrets.mask(move.text)).strip()
        receipt = ev.EffectEnded(call.id, Observation(Status.OK, move.kind), watch.after)
        if move.kind == "submit":
            run.append(receipt, ev.Claimed(text, 0))
        elif move.kind == "ask":
            question = Call(f"ask_{run.session.length}", "ask", json.dumps({"question": text}))
            run.append(receipt, ev.Replied(Reply(calls=(question,))))
        else:
            run.append(receipt)
            self.leaving = Released(self.lease.todo, Why.FAILED if move.kind == "give up" else Why.HALTED, text)
        return True

    async def _next_move(self, run: Run) -> Move:
        """Meanwhile the work is saved, since a checkout in the temporary folder does not outlast the machine."""
        session, base, changed_at = run.session, self.attempt.base.tree, time.monotonic()
        if session.tree and session.baseline != base:  # what changed between two claims was not the user's doing
            run.append(ev.Snapshotted(session.tree, base))
        self.its_turn.set()
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(_BETWEEN_SNAPSHOTS, self.longest_step)):
                    return await self._moves.get()
            if (tree := await run.snapshot()) != session.tree:
                run.append(ev.Snapshotted(tree, base))
                changed_at = time.monotonic()
            elif time.monotonic() - changed_at >= self.longest_step and self._moves.empty():
                self.make(Move("release", _IDLE))
