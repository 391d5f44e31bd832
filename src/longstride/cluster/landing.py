"""Landing, where workers are many. They offer their work to the goal's lead, which proves all that wait together, so
that none has to prove again because another was first. The rule of landing is the same, so any may land by itself.
"""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec
from msgspec import structs

from longstride.cluster import errands
from longstride.cluster.posts import Post
from longstride.cluster.queues import Task
from longstride.errors import StrideError
from longstride.goals import rules
from longstride.goals.bench import Bench
from longstride.goals.landing import Lander, Offer, Ruling
from longstride.journal import goal_events as ge
from longstride.journal.events import Packed
from longstride.journal.records import Proof, Verdict
from longstride.settings import Check


class _Request(msgspec.Struct):
    onto: ge.Head
    files: Packed
    checks: list[Check]
    approvals: dict[str, str]


def leads_of(goal: str) -> str:
    """The group in which they are present."""
    return f"lead{goal}"


class Labelled(Lander):
    """A check runs only where its todo could. Those that this worker lacks the labels for go to one that has them."""

    def __init__(self, post: Post, bench: Bench) -> None:
        super().__init__(post, bench)
        self._post, self._moving, self._behind = post, list[asyncio.Task[None]](), False

    async def prove(self, onto: ge.Head, tree: str, checks: Sequence[Check], approvals: Mapping[str, str]) -> Ruling:
        post, ours = self._post, set(self._post.machine.labels)
        # A todo that is yet to begin has no say in where a check runs that it shares with others.
        begun = [it.todo for it in post.goal.todos.values() if it.live and (it.landed or it.lease or it.leader)]
        needs = dict.fromkeys((it.labels, it.check) for it in begun if not ours >= set(it.labels))
        away, asked = dict[tuple[str, ...], list[Check]](), set(checks)
        for labels, check in needs:
            if check in asked:
                away.setdefault(labels, []).append(check)
        elsewhere = {check for _, check in needs}
        here = [it for it in checks if it not in elsewhere]
        ruling = await super().prove(onto, tree, here, approvals)
        for labels, theirs in away.items():
            assert ruling.proof and ruling.scene
            if not ruling.proof.stands:
                break
            files = await asyncio.to_thread(post.depot.pack, [ruling.scene.tree], beyond=[onto.tree])
            request = errands.written(post.journal, post.place.root, _Request(onto, files, theirs, dict(approvals)))
            order = post.errands.order(Task.PROOF, post.goal.id, blob=request, labels=labels)
            if not (answer := await post.errands.send_while(order, lambda: not post.ledger.refresh().cancelled)):
                raise rules.Stale("The job that ran some of the checks was called off.")
            ruling = _joined(ruling, *msgspec.convert(answer, tuple[Proof, tuple[str, ...]]))
        return ruling

    async def prove_for_another(self, blob: str) -> tuple[Proof, tuple[str, ...]]:
        asked, post = errands.read(self._post.journal, blob, _Request), self._post
        await post.bring(asked.onto)
        await asyncio.to_thread(post.depot.unpack, [asked.files])
        ruling = await super().prove(asked.onto, tree := asked.files.trees[0], asked.checks, asked.approvals)
        assert ruling.proof and ruling.scene
        if ruling.proof.stands and ruling.scene.tree != tree:
            problem = (
                "A check on another worker passes only after it has changed files. They must be right as they are."
            )
            return structs.replace(ruling.proof, verdict=Verdict.FAILING, problems=(problem,)), ()
        return ruling.proof, ruling.approved

    async def landed(self) -> None:
        """The next landing does not wait for the remote's branch."""
        self._behind = True
        if all(it.done() for it in self._moving):
            self._moving = [asyncio.create_task(self._move_branch())]

    async def close(self) -> None:
        await asyncio.gather(*self._moving)

    async def _move_branch(self) -> None:
        with suppress(StrideError):  # it is moved once more, and must then succeed, before any outcome
            while self._behind:
                self._behind = False
                await self._post.move_branch()
                await asyncio.sleep(1 * self._behind)


class Offering(Labelled):
    async def land(self, offer: Offer) -> Ruling:
        try:
            return await self._by_the_lead(offer) or await super().land(offer)
        except rules.Stale:
            if ruling := self._as_landed(offer):
                return ruling
            raise

    async def _by_the_lead(self, offer: Offer) -> Ruling | None:
        """`None` if it cannot land there, or there is no lead. What stands in its way is then found out here, where
        the agent is."""
        post, lease, leads = self._post, offer.lease, leads_of(self._post.goal.id)
        if not post.journal.present(leads):
            return None
        files = await asyncio.to_thread(post.depot.pack, [offer.files], beyond=[offer.base])
        offered = ge.Offered(tuple(it.id for it in offer.todos), files, offer.summary, dict(offer.approvals))
        with post.journal.watch([post.goal.id]) as watch:
            post.ledger.record(lambda goal: rules.fenced(goal, lease, offered))
            while (
                (item := post.ledger.refresh().item(lease.todo)).lease == lease and item.attempt and item.attempt.offer
            ):
                if not (await watch.changed(2) or post.journal.present(leads)):
                    break
        return self._as_landed(offer)

    def _as_landed(self, offer: Offer) -> Ruling | None:
        landed = self._post.ledger.refresh().item(offer.lease.todo).landed
        return Ruling(landed.head, landed.proof) if landed and landed.session == offer.session else None


def _joined(ruling: Ruling, theirs: Proof, approved: tuple[str, ...]) -> Ruling:
    ours = ruling.proof
    assert ours
    if not theirs.stands:  # only a todo's own agent asks the user about changed tests, with its own check
        return Ruling(ruling.onto, structs.replace(theirs, verdict=Verdict.FAILING), ruling.scene)
    proof = structs.replace(
        ours,
        runs=ours.runs + theirs.runs,
        fixed=ours.fixed + theirs.fixed,
        uncovered=ours.uncovered + theirs.uncovered,
        approved_by=ours.approved_by or theirs.approved_by,
    )
    return Ruling(ruling.onto, proof, ruling.scene, (*ruling.approved, *approved))
