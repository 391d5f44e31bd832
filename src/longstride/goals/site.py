"""What one runner holds while it works on a goal."""

import asyncio
import os
import shutil
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from msgspec import structs

from longstride.agent.depot import Depot
from longstride.agent.sitting import adapted
from longstride.goals import flags, sharing
from longstride.goals.branch import Repository
from longstride.goals.ledger import Ledger
from longstride.goals.state import Goal
from longstride.journal import events as ev
from longstride.journal import goal_events as ge
from longstride.policy import config
from longstride.policy.gates import Gate
from longstride.settings import Check, Profile, Settings
from longstride.workspace.git import GitError
from longstride.workspace.place import Place
from longstride.workspace.snapshots import Snapshots

T = TypeVar("T")


class Watcher:
    """How a surface watches a runner. By default nobody is there."""

    def happened(self, event: ge.GoalEvent) -> None:
        """It is in the journal, whoever put it there."""

    def step(self, todo: str, session: str, event: ev.Event) -> None:
        """In the session of one of this runner's agents."""

    def notice(self, text: str) -> None: ...

    def busy(self, text: str) -> None: ...

    async def ask(self, gate: Gate) -> ev.GateAnswered | None:
        """Called only while nothing else is going on."""
        return None


class Site:
    def __init__(self, ledger: Ledger, runner: str, watcher: Watcher, depot: Depot | None = None) -> None:
        self.ledger, self.runner, self.watcher = ledger, runner, watcher
        self.journal, self.place, self.environ = ledger.journal, ledger.place, dict(os.environ)
        home, root = self.journal.home, self.place.root
        self._folder = home.session(runner)
        self.snapshots = Snapshots(self.place, home.project(root), self._folder / "index")
        self.repository = Repository(self.snapshots, self.environ)
        self.configured, notes = config.load(self.journal, root, config.ProjectSettings.read(root), self.environ)
        self.depot = depot or sharing.depot_of(ledger)
        """Set once the goal has been with other machines."""
        self._settings: tuple[object, Settings] | None = None
        self._noticed: set[str] = set()
        self._moving = asyncio.Lock()
        for note in notes:
            self.notice(note)

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        (self.journal.home.state / "locks" / self.runner).unlink(missing_ok=True)

    @property
    def goal(self) -> Goal:
        return self.ledger.goal

    @property
    def setup(self) -> str | None:
        return self.goal.terms.setup or self.configured.setup

    def portable(self, text: str, checkout: Place) -> str:
        """For other checkouts. Here, the workspace's own path leads to the right files; elsewhere, none does."""
        root = os.path.relpath(self.place.root, self.place.cwd) if self.depot else str(self.place.root)
        return text.replace(str(checkout.root), root)

    @property
    def profile(self) -> Profile:
        return self.settings().profile or Profile()

    def settings(self, checks: Sequence[Check] = (), **changes: Any) -> Settings:
        """For one session or proof."""
        terms = self.goal.options, self.goal.budget
        if not self._settings or self._settings[0] != terms:
            self._settings = terms, adapted(self.journal, flags.settings_under(self.configured, *terms), self.notice)
        return structs.replace(self._settings[1], checks=tuple(dict.fromkeys(checks)), **changes)

    async def git(self, work: Callable[[Snapshots], T]) -> T:
        """For work on trees. The files of the user's workspace are seen only after `snapshots.open()`."""
        return await asyncio.to_thread(work, self.snapshots)

    def start(self, snapshots: Snapshots) -> tuple[str | None, str]:
        """The commit and the files that a round would begin with. It blocks."""
        snapshots.open()
        return self.repository.head(), self.repository.working_tree()

    async def bring(self, head: ge.Head | None) -> None:
        """Its commit and its files, which another machine may have made."""
        if self.depot and head:
            await asyncio.to_thread(sharing.bring, self.depot, list(self.goal.packs), head.commit)

    async def share(self, heads: Sequence[ge.Head], onto: ge.Head | None) -> list[ev.Packed]:
        """Before they are journalled, so that a head is never out of reach. Gives what must be stored with them."""
        return await asyncio.to_thread(sharing.share, self.depot, self.runner, heads, onto) if self.depot else []

    async def move_branch(self) -> None:
        """The journal says where the head is, so a branch that a crash has left behind catches up here."""
        async with self._moving:
            for tries_left in range(5, -1, -1):
                if not (head := (goal := self.ledger.refresh()).head):
                    return
                where = goal.branch, head.commit, set(goal.commits)
                if self.depot and (fault := await asyncio.to_thread(sharing.move_branch, self.depot, *where)):
                    self.notice(fault)
                try:
                    fault = await asyncio.to_thread(self.repository.move, goal.id, *where)
                except GitError:  # another runner is moving it too
                    if not tries_left:
                        raise
                    await asyncio.sleep(0.2)
                    continue
                if fault:
                    self.notice(fault)
                if self.ledger.refresh().head == head:
                    return

    def notice(self, text: str) -> None:
        """Every agent finds the same things to say, and once is enough."""
        if text not in self._noticed:
            self._noticed = {text, *list(self._noticed)[:500]}
            self.watcher.notice(text)
