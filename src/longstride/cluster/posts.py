"""A goal as a worker sees it: through its own clone, under its own settings and the user's."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from longstride.agent.depot import Depot
from longstride.cluster import terms
from longstride.cluster.clones import Clones
from longstride.cluster.errands import Errands
from longstride.cluster.queues import Queues
from longstride.errors import StrideError
from longstride.goals.ledger import Ledger
from longstride.goals.site import Site, Watcher
from longstride.journal import goal_events as ge
from longstride.journal.records import Cluster
from longstride.journal.store import new_id
from longstride.workspace.git import commit_of, git
from longstride.workspace.snapshots import Snapshots


class HandedBack(Exception):
    """The job is for another worker, or for later."""


@dataclass(frozen=True)
class Machine:
    """What all the jobs of one worker have in common."""

    name: str
    labels: tuple[str, ...]
    clones: Clones
    queues: Queues
    draining: asyncio.Event
    log: Callable[[str], None]


class Post(Site):
    depot: Depot

    def __init__(self, machine: Machine, ledger: Ledger, depot: Depot) -> None:
        self.machine = machine
        cluster = ledger.goal.options.cluster
        assert cluster
        self.cluster: Cluster = cluster
        super().__init__(ledger, new_id(), _Voice(machine, ledger), depot)
        self.configured = terms.on_a_worker(self.configured, cluster.settings)
        self.errands = Errands(ledger.journal, machine.queues, cluster, self.notice)

    @property
    def setup(self) -> str | None:
        return self.machine.clones.setup_of(self.cluster.remote) or super().setup

    def start(self, snapshots: Snapshots) -> tuple[str | None, str]:
        """No worker has the user's working tree, so a later round follows the remote's default branch."""
        last, root, ref = self.goal.began, self.place.root, "refs/stride/default"
        assert last
        if self.depot.remote.refs("HEAD"):
            self.depot.remote.fetch(f"+HEAD:{ref}")
            if git("rev-list", "-1", ref, f"^{last.start.commit}", cwd=root):
                return (commit := commit_of(root, ref)), self.depot.tree_of(commit)
        return last.base, last.start.tree


class _Voice(Watcher):
    """Nobody sits at a worker, so what the user should know goes into the goal's stream."""

    def __init__(self, machine: Machine, ledger: Ledger) -> None:
        self._machine, self._ledger = machine, ledger

    def notice(self, text: str) -> None:
        self._machine.log(f"goal {self._ledger.goal.id}: {text}")
        with suppress(StrideError):
            self._ledger.add(ge.Noted(self._machine.name, text))
