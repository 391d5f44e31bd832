"""An agent's own checkout, and landing its work in its parent's files as a todo's lands: merge, prove, write."""

import asyncio
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from msgspec import structs

from longstride.agent import wording
from longstride.agent.merging import Merge, unresolved
from longstride.agent.overseer import sent_back
from longstride.agent.result import Result
from longstride.agent.roster import Member
from longstride.agent.run import Run
from longstride.agent.session import Session
from longstride.home import Home
from longstride.journal import events as ev
from longstride.journal.records import Brief, Proof, Verdict
from longstride.settings import Mode, Settings, as_declared
from longstride.text import some, valid
from longstride.workspace import setup, slots, undo
from longstride.workspace.git import commit_of
from longstride.workspace.place import Place

if TYPE_CHECKING:
    from longstride.proof.scene import Scene

Judgement = tuple[Proof, "Scene | None"]


class OwnFiles:
    """An agent's checkout, on whichever machine. `top` is the settings of the whole task."""

    def __init__(self, slot: slots.Slot, brief: Brief, top: Settings) -> None:
        self._slot, self._brief, self._top, self.place = slot, brief, top, slot.place
        self.fresh = False

    async def theirs(self) -> str:
        """The parent's files."""
        raise NotImplementedError

    def head(self) -> str | None:
        """The commit that git shows here. It blocks."""
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._slot.close()

    async def lay_out(self, session: Session, *, anew: bool = False) -> None:
        """It is as the agent left it. One that is new to it gets its unlanded work, or else the parent's files."""
        if anew or self._slot.mark is None:
            self.fresh, own = True, files_of(session)
            if not own or own == session.baseline or not session.in_a_checkout:
                own = self._brief.start or await self.theirs()
            await self._fill(own)

    async def set_up(self, run: Run) -> None:
        if self.fresh:
            await setup.set_up(self._slot, run.workspace, run.session.settings.setup)
        session, tree = run.session, await run.workspace.snapshot()
        if not session.in_a_checkout or (self.fresh and files_of(session) == session.baseline):
            run.append(ev.Snapshotted(tree, tree, checkout=True))
            run.snapshotted = True

    async def prove(self, run: Run, approvals: Mapping[str, str], also: Sequence[str]) -> tuple[Proof, "Scene"]:
        """With no check of its own, it must leave those of the whole task no worse than it found them."""
        brief, top = self._brief, self._top
        own = as_declared(top, [*brief.checks, *also])
        settings = structs.replace(run.session.settings, checks=own or top.checks, no_check=top.no_check)
        await run.snapshot()
        # Where it lands under a guard alone, changed tests are for the proof of the whole task to weigh.
        in_full = bool(own) or not brief.lands
        proof, scene = await run.prove(run.session.work, approvals, claim=in_full, settings=settings, guard=not own)
        if proof.verdict is Verdict.ALTERED and not brief.lands:  # what may never be used is not worth a question
            proof = structs.replace(proof, verdict=Verdict.FAILING)
        return proof, scene

    async def unlanded(self, session: Session) -> str | None:
        """Its files, as they would land."""
        tree = files_of(session)
        return tree and await asyncio.to_thread(lambda: self._slot.snapshots().without_ignored(tree))

    async def left_behind(self, result: Result) -> tuple[str, ...]:
        if not (result.changed or result.left_out):
            return ()
        ignored = await asyncio.to_thread(lambda: self._slot.snapshots().ignored_but_taken())
        large = [it for it in result.left_out if os.path.lexists(self.place.root / it)]
        return (*sorted({*map(valid, ignored)} & {*result.changed}), *large)

    async def catch_up(self, run: Run) -> str:
        """Merges in what has changed in the parent's files. Gives what the agent must settle first."""
        base, tree, onto = run.session.baseline, await project_files(run), await self.theirs()
        assert base
        if (objection := await run.workspace.with_snapshots(lambda it: unresolved(it, base, tree))) or onto == base:
            return objection
        merge = await run.workspace.with_snapshots(lambda it: Merge.of(it, base, tree, onto))
        # In this order, since to merge twice does no harm, and to take old files for new work would.
        await self._fill(merge.tree)
        run.append(ev.Snapshotted(await run.workspace.snapshot(), onto, checkout=True))
        if not merge.marked:
            await setup.set_up(self._slot, run.workspace, run.session.settings.setup)
        return merge.told if merge.marked or merge.dropped else ""

    async def _fill(self, tree: str) -> None:
        await slots.uninterrupted(asyncio.to_thread(lambda: self._slot.fill(tree, self.head())))


class Checkout(OwnFiles):
    def __init__(self, parent: Run, member: Member) -> None:
        self._parent, self._member, place = parent, member, parent.workspace.place
        self._project = Place.at(place.project, place.project / place.cwd.relative_to(place.root))
        owner = owner_name(*parent.lineage, member.id)
        slot = slots.take(parent.journal.home, self._project, owner, parent.workspace.environ)
        super().__init__(slot, member.brief, parent.root.session.settings)

    async def theirs(self) -> str:
        return await project_files(self._parent)

    def head(self) -> str | None:
        return (self._project.git_dir and commit_of(self._project.root, "HEAD")) or None

    async def land(self, run: Run, approvals: Mapping[str, str]) -> Judgement:
        parent, session = self._parent, run.session
        await run.workspace.end_commands()
        if await project_files(run) == session.baseline and not self._member.brief.checks:
            return Proof(await run.snapshot(), Verdict.UNPROVEN, time.time()), None
        if parent.given_mode is Mode.READ_ONLY:
            return sent_back(await run.snapshot(), wording.NOW_READ_ONLY)
        async with parent.team.landing:
            while True:
                if objection := await self.catch_up(run):
                    return sent_back(await run.snapshot(), objection)
                proof, scene = await self.prove(run, approvals, landed_beside(parent, self._member))
                if not proof.stands:
                    return proof, scene
                assert session.baseline
                # Not what the checks have added, such as their reports.
                tree = await run.workspace.with_snapshots(lambda it: it.without_ignored(scene.tree))  # noqa: B023
                conflicts, in_the_way = await bring_in(parent, self._member.id, session.baseline, tree)
                if in_the_way:
                    return sent_back(proof.tree, wording.IN_THE_WAY.format(names=some(in_the_way)))
                if not conflicts:  # else the parent's files have changed again
                    run.append(ev.Snapshotted(proof.tree, proof.tree, checkout=True))
                    return proof, None


def landed_beside(parent: Run, member: Member) -> list[str]:
    """The checks of those that worked beside it, which it must not break."""
    return [check for it in parent.session.roster.landed[member.landed_before :] for check in it.checks]


async def project_files(run: Run) -> str:
    """Snapshots keep `.env` and other ignored files for undo. A checkout has its own copies, which never land."""
    whole = await run.snapshot()
    return await run.workspace.with_snapshots(lambda snapshots: snapshots.without_ignored(whole))


def files_of(session: Session) -> str | None:
    return session.tree_at_rest or session.tree


async def bring_in(run: Run, agent: str, base: str, work: str) -> tuple[list[str], list[str]]:
    """Into the run's files, between its own effects. All of it, or else none: gives the files that conflict, and
    those whose place something ignored has taken."""
    workspace = run.workspace
    async with run.still:
        now = await run.snapshot()
        target, conflicts = await workspace.with_snapshots(lambda it: undo.carried_over(it, base, work, now))
        changes = await workspace.with_snapshots(lambda it: it.changes(now, target))
        in_the_way = undo.in_the_way(workspace.place.root, changes)
        if changes and not conflicts and not in_the_way:
            # First, so that undo knows of it whenever we die. A landing that is made again writes the rest.
            run.append(ev.Changed(now, target, agent, landed=True))
            await workspace.with_snapshots(lambda it: undo.write(it, changes))
    return list(map(valid, conflicts)), list(map(valid, in_the_way))


def release(parent: Run, member: Member) -> None:
    release_all(parent.journal.home, parent.workspace.place.project, *parent.lineage, member.id)


def release_all(home: Home, root: Path, *lineage: str) -> None:
    """The checkouts of that session, and of every agent below it."""
    if held := [it for it in slots.owners(home, root) if it.startswith(owner_name(*lineage))]:
        slots.disown(home, root, held)


def owner_name(*lineage: str) -> str:
    return f"agent-{'-'.join(lineage)}"
