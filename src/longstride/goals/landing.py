"""Bringing todos' work onto the goal's head: merge, prove there, commit. One landing at a time, of as many as wait."""

import asyncio
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from msgspec import structs

from longstride.goals import rules
from longstride.goals.bench import Bench
from longstride.goals.site import Site
from longstride.goals.state import Goal, Lease
from longstride.journal import goal_events as ge
from longstride.journal.records import Proof, Variant, Verdict
from longstride.proof.scene import Scene, originals, protection_for
from longstride.proof.trees import Tree
from longstride.settings import Check, Settings
from longstride.text import clip, count, one_line, valid
from longstride.workspace.snapshots import Snapshots
from longstride.workspace.undo import carried_over

_TEST_FILE = re.compile(r"(^|/)test_[^/]*$|[._](test|spec)\.\w+$")


@dataclass(frozen=True)
class Ruling:
    """With no proof, the work conflicts with the head."""

    onto: ge.Head
    proof: Proof | None = None
    scene: Scene | None = None
    approved: tuple[str, ...] = ()


@dataclass(frozen=True)
class Offer:
    lease: Lease
    session: str
    todos: Sequence[ge.Todo]
    base: str
    files: str
    summary: str
    approvals: Mapping[str, str]
    ruling: asyncio.Future[Ruling] = field(default_factory=asyncio.Future)

    @property
    def checks(self) -> list[Check]:
        return [todo.check for todo in self.todos if todo.check]


class Lander:
    def __init__(self, site: Site, bench: Bench) -> None:
        self._site, self._bench = site, bench
        self._waiting: list[Offer] = []
        self.task: asyncio.Task[None] | None = None

    async def land(self, offer: Offer) -> Ruling:
        self._waiting.append(offer)
        if not self.task or self.task.done():
            self.task = asyncio.create_task(self._drain())
        return await offer.ruling

    async def prove(self, onto: ge.Head, tree: str, checks: Sequence[Check], approvals: Mapping[str, str]) -> Ruling:
        baselines = {onto.tree: (), onto.trusted: ()}
        return await prove(self._bench, onto, tree, baselines, self._site.settings(checks), approvals)

    async def landed(self) -> None:
        await self._site.move_branch()

    async def _drain(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            await self._settle(batch)

    async def _settle(self, batch: list[Offer]) -> None:
        """Together if they can; otherwise by halves, until the fault is one's alone."""
        while batch := self._still_wanted(batch):
            try:
                if await self._together(batch):
                    continue
            except Exception as error:
                if len(batch) == 1 and not batch[0].ruling.done():
                    batch[0].ruling.set_exception(error)
            if len(batch) > 1:
                await self._settle(batch[: len(batch) // 2])
                await self._settle(batch[len(batch) // 2 :])

    def _still_wanted(self, batch: list[Offer]) -> list[Offer]:
        goal = self._site.ledger.refresh()
        for offer in (it for it in batch if not it.ruling.done()):
            riders = tuple(todo.id for todo in offer.todos[1:])
            if goal.cancelled or not rules.holds(goal, offer.lease) or rules.riders_of(goal, offer.lease) != riders:
                offer.ruling.set_exception(rules.Stale(f"{offer.lease.todo} was changed while it waited to land."))
        return [offer for offer in batch if not offer.ruling.done()]

    async def _together(self, batch: list[Offer]) -> bool:
        """Whether there is anything to be gained by trying those that are left together again."""
        site, goal = self._site, self._site.goal
        onto = goal.head
        assert onto
        await site.bring(onto)
        stack: list[tuple[Offer, str]] = []
        for offer in batch:
            below = stack[-1][1] if stack else onto.tree
            tree, conflicts = await site.git(partial(carried_over, base=offer.base, work=offer.files, onto=below))
            if not conflicts:
                stack.append((offer, tree))
            elif not stack:
                _rule(offer, Ruling(onto))
        if not stack:
            return True
        checks = [*(check for offer, _ in stack for check in offer.checks), *goal.landed_checks]
        approvals = stack[0][0].approvals if len(stack) == 1 else {}
        ruling = await self.prove(onto, stack[-1][1], checks, approvals)
        assert ruling.proof and ruling.scene
        if not ruling.proof.stands:
            if len(stack) == 1:
                _rule(stack[0][0], ruling)
            return len(stack) == 1
        stack[-1] = stack[-1][0], ruling.scene.tree  # a check may have reformatted the files, and those were proved
        everything = [it.command for it in goal.terms.checks]
        everything += [it.todo.check.command for it in goal.todos.values() if it.todo.check]
        landings = await site.git(
            partial(self._commit, stack, ruling, set(checks), [*dict.fromkeys(everything)], site.settings())
        )
        packs = await site.share([landed.head for _, landed in landings], onto)
        wanted = not any(offer.ruling.done() for offer, _ in stack)
        if wanted and site.ledger.record(lambda goal: rules.land(goal, onto, checks, landings, packs)):
            for (offer, _), (_, landed) in zip(stack, landings, strict=True):
                _rule(offer, Ruling(onto, landed.proof))
            await self.landed()
        return True

    def _commit(
        self,
        stack: list[tuple[Offer, str]],
        ruling: Ruling,
        checks: set[Check],
        everything: list[str],
        settings: Settings,
        snapshots: Snapshots,
    ) -> list[tuple[Lease, ge.Landed]]:
        head, landings = ruling.onto, []
        assert ruling.proof
        for offer, tree in stack:
            changes, own = snapshots.changes(head.tree, tree), {check.command for check in offer.checks}
            runs = tuple(run for run in ruling.proof.runs if run.command in own or not checks)
            starts = [run.passed for run in runs if run.variant is Variant.BASELINE]
            proven = bool(own) or (not checks and ruling.proof.verdict is Verdict.PROVEN)
            proof = structs.replace(
                ruling.proof,
                verdict=Verdict.PROVEN if proven else Verdict.UNPROVEN,
                runs=runs,
                problems=(),
                fixed=ruling.proof.fixed[:50],
                passed_at_start=bool(starts) and all(starts),
                uncovered=tuple(it for it in ruling.proof.uncovered if it[0] != "`" or it.split("`")[1] in own)[:20],
            )
            held = len(checks - set(offer.checks))
            message = _message(self._site.goal, offer, proof, held, together=len(stack))
            commit = self._site.repository.commit(head.commit, changes, message) if changes else head.commit
            head = ge.Head(tree, commit, _trusted(snapshots, head, tree, ruling.approved, everything, settings))
            lead, *also = (todo.id for todo in offer.todos)
            changed, summary = tuple(map(valid, changes))[:1000], clip(offer.summary, 4000)
            landed = ge.Landed(lead, offer.session, head, summary, proof, held, changed, tuple(also), ruling.approved)
            landings.append((offer.lease, landed))
        return landings


async def prove(
    bench: Bench,
    onto: ge.Head,
    tree: str,
    baselines: Mapping[str, Sequence[str]],
    settings: Settings,
    approvals: Mapping[str, str],
) -> Ruling:
    """Against each baseline in turn, with the files that are unprotected against it.

    One is not enough. A test that an earlier todo weakened, while it passed either way, is as it was only in `trusted`,
    and a test that one added to an old file is only in the head.
    """
    proofs, approved = [], list[str]()
    for baseline, unprotected in baselines.items():
        its = structs.replace(settings, unprotect=(*settings.unprotect, *map(_literal, (*unprotected, *approved))))
        proof, scene = await bench.prove(tree, baseline, its, approvals)
        if not proof.stands:
            return Ruling(onto, proof, scene)
        tree = scene.tree
        proofs.append(proof)
        approved += proof.altered if proof.approved_by else ()
    gate = next((it.approved_by for it in proofs if it.approved_by), None)
    return Ruling(onto, structs.replace(proofs[0], approved_by=gate), scene, tuple(approved))


def _literal(path: str) -> str:
    return "/" + "".join(f"\\{it}" if it in "*?[]\\!# " else it for it in path)


def _trusted(
    snapshots: Snapshots, head: ge.Head, tree: str, approved: Sequence[str], commands: list[str], settings: Settings
) -> str:
    """By every check of the goal, so that a todo cannot prepare the ground for a later one."""
    place, base, changes = snapshots.place, Tree(snapshots, head.trusted), snapshots.changes(head.trusted, tree)
    protection = protection_for(base, place, commands, settings)
    found = [it for it in protection.alterations(Tree(snapshots, tree), changes) if it.path not in approved]
    # A new test is trusted from now on, unless it may need a fixture or a setting that goes back.
    stands_alone = all(it.kind == "added" or _TEST_FILE.search(it.path) for it in found)
    going_back = [it for it in found if not (it.kind == "added" and stands_alone)]
    return snapshots.edited(tree, originals(snapshots, going_back, changes))


def _message(goal: Goal, offer: Offer, proof: Proof, held: int, *, together: int) -> str:
    first, _, rest = offer.summary.strip().partition("\n")
    subject = first.strip("#*` ").removesuffix(".")
    worded = len(subject) >= 10 if rest.startswith("\n") else not rest and len(subject.split()) >= 4
    if not worded or len(subject) > 72 or subject.endswith(":"):
        subject, rest = one_line(offer.todos[0].task.partition("\n")[0].partition(". ")[0], 72), offer.summary
    lines = clip(rest.strip(), 4000).splitlines()
    body = "\n".join(textwrap.fill(it, 72, break_long_words=False, break_on_hyphens=False) for it in lines)
    evidence = [f"`{one_line(check.command, 200)}` passed" for check in offer.checks] or ["none; the todo has no check"]
    evidence += [f"{count(held, 'check')} of other todos passed too"] * bool(held)
    evidence += [f"run on the last of {together} commits that landed together"] * (together > 1)
    evidence += [f"changes to tests approved at gate {proof.approved_by}"] * bool(proof.approved_by)
    trailers = [
        f"Goal: {one_line(goal.terms.title, 72)}",
        *(f"Todo: {todo.id}" for todo in offer.todos),
        *(f"Proof: {line}" for line in evidence),
    ]
    return valid("\n\n".join(filter(None, [subject.removesuffix("."), body, "\n".join(trailers)])) + "\n")


def _rule(offer: Offer, ruling: Ruling) -> None:
    if not offer.ruling.done():
        offer.ruling.set_result(ruling)
