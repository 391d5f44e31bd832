"""A worker's part in a goal: the shifts that Temporal hands it. Each is an ordinary one, under a claim of its own."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from msgspec import structs

from longstride.cluster.landing import Offering
from longstride.cluster.posts import Post
from longstride.errors import StrideError
from longstride.goals import rules
from longstride.goals.runner import Runner
from longstride.goals.shift import Shift
from longstride.goals.state import Goal
from longstride.journal import goal_events as ge
from longstride.journal.records import Proof
from longstride.journal.store import new_id

DRAINED = "Its worker is shutting down."


class Hand(Runner):
    site: Post
    _lander: Offering

    def __init__(self, post: Post) -> None:
        super().__init__(post)
        self._lander = Offering(post, self._bench)
        self._presence, self._at_work = ExitStack(), 0

    async def work_on(self, todo: str, *, taking_over: bool) -> None:
        """One shift, if the goal still wants it."""
        post = self.site

        def claim(goal: Goal) -> rules.Events:
            events = rules.claim_of(goal, self._world(), todo, new_id(), taking_over=taking_over)
            return [structs.replace(it, worker=post.machine.name) for it in events]

        with self._present():
            self._free_checkouts()
            if not (task := self._begin_shift(claim)):
                return
            shift = self._shifts[task]
            post.machine.log(f"goal {post.goal.id}: {todo} begins, in session {shift.stream.id}")
            draining = asyncio.create_task(self._drain(shift))
            try:
                self._keep_time()
                while not (await asyncio.wait([task], timeout=0.5))[0]:
                    self._ledger.refresh()
                    self._keep_time()
                    self._cancel_what_must_stop()
            finally:
                draining.cancel()
                if not (task.done() or task.cancelling() or shift.delivered):
                    task.cancel()
                await asyncio.wait([task])
                self._collect(task)
                with suppress(StrideError):
                    self._keep_time()
                fault, self._fault = self._fault, None
            post.machine.log(f"goal {post.goal.id}: {todo} {'has landed' if shift.delivered else 'has stopped'}")
            if fault:
                raise fault

    async def prove(self, blob: str) -> tuple[Proof, tuple[str, ...]]:
        self._ledger.refresh()
        return await self._lander.prove_for_another(blob)

    async def close(self) -> None:
        await self._lander.close()
        await super().close()
        self._free_checkouts()

    async def _drain(self, shift: Shift) -> None:
        await self.site.machine.draining.wait()
        shift.leaving = shift.leaving or ge.Released(shift.lease.todo, ge.Why.HALTED, DRAINED)

    @contextmanager
    def _present(self) -> Iterator[None]:
        """Only while it has work, or an idle worker would make the goal seem to run."""
        if not self._at_work:
            self._presence.enter_context(self._ledger.running(self.site.runner))
        self._at_work += 1
        try:
            yield
        finally:
            self._at_work -= 1
            if not self._at_work:
                self._presence.close()
