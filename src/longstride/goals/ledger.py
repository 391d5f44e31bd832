"""A goal's stream, which any number of processes read and extend at once."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from longstride.errors import UsageError
from longstride.goals import rules
from longstride.goals.state import Goal
from longstride.journal import goal_events as ge
from longstride.journal.store import Conflict, Journal, Kind, Stream, new_id
from longstride.policy.gates import Gate, still_open, withdraw_gates
from longstride.text import one_line
from longstride.workspace.place import Place

OVERTAKING = (
    ge.Planned | ge.Redone | ge.Began | ge.Paused | ge.Steered | ge.Resumed | ge.Configured | ge.Judged | ge.Landed
)


class Ledger:
    def __init__(self, journal: Journal, stream: Stream) -> None:
        self.journal, self.goal = journal, Goal(stream)
        self.listener: Callable[[ge.GoalEvent], None] = lambda _: None
        """Hears each later event, whoever wrote it."""
        self.refresh()

    @classmethod
    def find(cls, journal: Journal, name: str | None, cwd: str | os.PathLike[str] | None) -> "Ledger":
        """With no name, the workspace's newest goal, unless an older one is unfinished and so could be meant."""
        if name is not None:
            return cls(journal, journal.find(Kind.GOAL, name, listing="stride goal list"))
        root = Place.find(cwd).root
        if not (ledgers := [cls(journal, stream) for stream in journal.streams(Kind.GOAL, root)]):
            raise UsageError(f'There is no goal in {root}. `stride goal new "…"` makes one.')
        if older := [it for it in ledgers[1:] if not it.finished]:
            names = "".join(
                f"\n  {it.goal.id}  {one_line(it.goal.terms.title, 70)}" for it in [ledgers[0], *older[:20]]
            )
            raise UsageError(f"Several goals could be meant. Name one, or `stride goal cancel` the older ones:{names}")
        return ledgers[0]

    @property
    def finished(self) -> bool:
        next = rules.decide(self.goal, self.world())
        return next.outcome == "cancelled" or (next.ending is rules.Ending.ACCEPTED and not self.goal.terms.every)

    @property
    def place(self) -> Place:
        theirs = Path(self.goal.created.root)
        root = next((clone for clone, it in self.journal.home.aliases.items() if it == theirs), theirs)
        if not (place := Place.at(root, root / Path(self.goal.created.cwd).relative_to(theirs))).git_dir:
            raise UsageError(f"The repository of this goal is no longer at {root}. Move it back there to go on.")
        return place

    def refresh(self) -> Goal:
        for seq, at, event in self.journal.read_goal(self.goal.id, after=self.goal.length, sparing=ge.Tallied):
            if seq > self.goal.length:  # a listener may have refreshed, too
                self.goal.apply(seq, at, event)
                self.listener(event)
        return self.goal

    def record(self, rule: Callable[[Goal], rules.Events]) -> rules.Events:
        """Stores what the rule makes of the goal. If another process writes first, the rule is asked again."""
        while events := rule(self.refresh()):
            awaited = self.goal.gates if any(isinstance(it, OVERTAKING) for it in events) else []
            with suppress(Conflict):
                self.journal.append(self.goal.stream, events, after=self.goal.length)
                self.refresh()
                outdated = set(awaited).difference(self.goal.gates if awaited else ())
                withdraw_gates(self.journal, outdated, "The goal has changed since.")
                break
        return events

    def add(self, *events: ge.GoalEvent) -> None:
        self.record(lambda _: list(events))

    def open_gates(self) -> list[Gate]:
        return still_open(self.journal, self.goal.gates)

    def world(self, runner: str | None = None, unmet: Mapping[str, float] = {}) -> rules.World:
        alive, gates = self.journal.present(self.goal.id), {gate.id for gate in self.open_gates()}
        return rules.World(time.time(), alive, gates, runner, unmet)

    @contextmanager
    def running(self, name: str = "") -> Iterator[str]:
        """Gives a runner its name. It counts as alive until it leaves, however it dies."""
        with self.journal.presence(self.goal.id, name := name or new_id()):
            yield name
