"""One claim, from start to release: a checkout, an agent in it, and at most one slice of its work."""

import asyncio
import time
from contextlib import suppress

from longstride.agent import isolation, mail
from longstride.agent.overseer import Halt, Stop
from longstride.agent.result import Result
from longstride.agent.run import Run
from longstride.agent.session import Reason
from longstride.agent.sitting import Sitting
from longstride.errors import Outage, StrideError
from longstride.goals import rules, times, wording
from longstride.goals.bench import Bench, SetupDenied, Stand
from longstride.goals.seat import Seat
from longstride.goals.site import Site
from longstride.goals.state import Lease
from longstride.journal import events as ev
from longstride.journal.goal_events import Checkpoint, Released, Why
from longstride.journal.records import Outcome
from longstride.settings import Mode, Settings
from longstride.text import clip, count, some
from longstride.workspace import setup, slots


class Shift(Seat):
    slot: slots.Slot

    def __init__(self, site: Site, bench: Bench, lease: Lease) -> None:
        self.item = site.goal.item(lease.todo)
        assert self.item.attempt
        self.bench, self.attempt = bench, self.item.attempt
        super().__init__(site, lease, self.attempt.session)
        self.longest_step = site.goal.budget.slice_time
        self.leaving: Released | None = None
        """What the agent has asked for, or been stopped by. It takes hold before the next step."""
        self.depot, self._steered = site.depot, 0
        self._placed: ev.Placed | None = None

    def settings(self) -> Settings:
        raise NotImplementedError

    def task(self) -> str:
        raise NotImplementedError

    async def evidence(self, sitting: Sitting) -> tuple[Checkpoint, str]:
        """Where the work stands at the end of a slice."""
        return Checkpoint(self.session.all_steps, self.session.seconds), ""

    @property
    def delivered(self) -> bool:
        """The claim has ended in its result, and the session has only to say so."""
        raise NotImplementedError

    def portable(self, text: str) -> str:
        return self.site.portable(text, self.slot.place)

    async def work(self) -> None:
        """Raises if the provider or the machine fails. However it ends, the claim is given up."""
        site, released = self.site, Released(self.lease.todo, Why.HALTED)
        owner = owner_name(site.goal.id, self.stream.id)
        try:
            await site.bring(self.attempt.base)
            with slots.take(site.journal.home, site.place, owner, site.environ) as self.slot:
                async with self.seated(self.slot.place, self.settings()) as sitting:
                    await self._lay_out()
                    self._pass_on_steering()
                    result = await sitting.turn(None if self.session.length else self.task())
                    released = await self._release_for(result, sitting)
        finally:
            with suppress(StrideError):  # with no release, the claim ends when this runner does
                site.ledger.record(lambda goal: rules.release(goal, self.lease, released))
            if self.item.attempt is not self.attempt:
                slots.disown(site.journal.home, site.place.root, [owner])

    def begin(self, run: Run) -> None:
        last, base = self.attempt.released, self.attempt.base
        if self.depot and not self.session.packs:
            run.append(ev.Packed((base.tree,), commit=base.commit))
        if self._placed:
            run.append(self._placed)
        if self.session.pending or self.session.claim is not None or not last:
            return
        if last.why is Why.SLICE:
            left = count(rules.MOST_SLICES - self.attempt.slices, "more slice")
            text = wording.NEW_SLICE.format(left=left, evidence=last.note)
            run.append(ev.RuntimeSaid(text, Reason.NOTE))
        elif last.until or last.when:
            now = times.spoken(int(time.time()), self.site.goal.zone)
            run.append(ev.RuntimeSaid(wording.WOKEN.format(now=now), Reason.NOTE))

    def before_step(self, run: Run) -> None:
        session, budget, last = self.session, self.site.goal.budget, self.attempt.checkpoint
        if self.leaving:
            outcome = Outcome.WAITING if self.leaving.why is Why.WAITING else Outcome.CANCELLED
            raise Halt(Stop(outcome, self.leaving.note))
        steps, seconds = session.all_steps - last.steps, session.seconds - last.seconds
        if steps >= budget.slice_steps or seconds >= budget.slice_time:
            self.leaving = Released(self.lease.todo, Why.SLICE)
            raise Halt(Stop(Outcome.OUT_OF_BUDGET, "The slice is over."))
        super().before_step(run)

    def event(self, event: ev.Event) -> None:
        super().event(event)
        if isinstance(event, ev.Replied | ev.EffectEnded):
            self._pass_on_steering()

    def _pass_on_steering(self) -> None:
        """What the mailbox holds says how much has been passed on, so a crash neither loses nor repeats any."""
        journal, news = self.site.journal, self.site.ledger.refresh().steering[self.attempt.briefed :]
        if len(news) > self._steered:
            for text in news[mail.posted(journal, self.stream) :]:
                mail.post(journal, self.stream, wording.STEERING.format(text=text))
        self._steered = len(news)

    async def _lay_out(self) -> None:
        """After a crash the checkout is as the agent left it. One that is lost is made again from the last snapshot."""
        attempt, session, slot, depot = self.attempt, self.session, self.slot, self.depot
        lost = slot.mark is None or bool(depot and depot.is_elsewhere(session, slot.place))
        if lost or slot.mark != str(attempt.mark):
            current = lost and (session.baseline == attempt.base.tree or not attempt.rebased)
            files = (current and isolation.files_of(session)) or attempt.files
            await slots.uninterrupted(asyncio.to_thread(slot.fill, files, attempt.base.commit, str(attempt.mark)))
        moved, fault = bool(depot and lost and session.length), ""
        if moved:
            isolation.release_all(self.site.journal.home, slot.place.project, session.id)
        # Later, the lock files are the agent's, and so is mending a set-up that they break.
        if (moved or not session.length) and setup.is_due(slot, self.site.setup):
            try:
                async with Stand(self.site, slot, self.site.settings(mode=Mode.AUTO)) as stand:
                    await stand.set_up()
            except (setup.SetupFailed, SetupDenied) as failure:
                if not moved:
                    raise
                fault = str(failure)
        if depot and (lost or not session.length):
            self._placed = depot.placed(session, slot.place, anew=moved, fault=fault)

    async def _release_for(self, result: Result, sitting: Sitting) -> Released:
        todo, leaving, ended = self.lease.todo, self.leaving, self.session.ended
        if result.outcome is Outcome.ERROR and rules.holds(self.site.ledger.refresh(), self.lease):
            reason = reworded(result.reason or "")
            raise Outage(reason, ended.retry_after) if ended and ended.retry_after is not None else StrideError(reason)
        if result.outcome is Outcome.FAILED:
            return Released(todo, Why.RETRY, self._lesson(result))
        if result.gates:
            return Released(todo, Why.WAITING, gates=tuple(gate["id"] for gate in result.gates))
        if leaving and leaving.why is Why.SLICE:
            checkpoint, evidence = await self.evidence(sitting)
            changed = f"After {count(self.session.steps, 'step')}, changed: {some(result.changed) or 'nothing'}."
            return Released(todo, Why.SLICE, f"{changed}\n{evidence}".strip(), checkpoint=checkpoint)
        return leaving or Released(todo, Why.HALTED, result.reason or "")

    def _lesson(self, result: Result) -> str:
        session = self.session
        problems = [
            clip(it, 1200)
            for it in (session.proof.problems[:2] if session.proof else ())
            if it != wording.WHOLE_MESSAGE
        ]
        words = (session.claimed or session.reply).text.strip()
        said = f"The agent said: {clip(words, 1500)}" * bool(words)
        changed = f"Its changes ({some(result.changed)}) were not kept." * bool(result.changed)
        return "\n".join(filter(None, [result.reason, *problems, changed, said]))


def reworded(reason: str) -> str:
    """A session's advice, as it holds for a goal."""
    return reason.replace("`stride resume`", "`stride goal run`")


def owner_name(goal: str, session: str) -> str:
    return f"{goal}-{session}"
