"""A session's agents, as a fold of its events."""

from dataclasses import dataclass, field

from longstride.journal import events as ev
from longstride.journal.records import Brief, Outcome, Script, Usage

FINISHED = (Outcome.VERIFIED, Outcome.UNVERIFIED)


@dataclass(eq=False)
class Member:
    """It does its tasks one after another, and each has one report."""

    id: str
    """Its session's."""
    name: str
    tasks: list[ev.Delegated] = field(default_factory=list)
    reports: list[ev.Reported] = field(default_factory=list)
    steps: int = 0
    tokens: int = 0
    usage: Usage = field(default_factory=Usage)
    spans: int = 0
    """How many of its changes to the files its parent has taken for its own."""
    landed_before: int = 0
    """How many others had landed when it was last given a task."""

    @property
    def open(self) -> bool:
        return len(self.reports) < len(self.tasks)

    @property
    def task(self) -> ev.Delegated:
        """The one in hand, else the last."""
        return self.tasks[min(len(self.reports), len(self.tasks) - 1)]

    @property
    def brief(self) -> Brief:
        return self.task.brief

    @property
    def script(self) -> Script | None:
        return self.task.script

    @property
    def dismissed(self) -> bool:
        """The user cancelled it, and nothing starts it again."""
        return any(report.by_user for report in self.reports)


class Roster:
    def __init__(self) -> None:
        self.members: dict[str, Member] = {}
        self.open: dict[str, Member] = {}
        self.unheard: dict[tuple[str, int], ev.Reported] = {}
        """Reports of background work, which the model is still to be told."""
        self.steps = 0
        self.landed: list[Brief] = []
        self._asked: dict[str, tuple[Member, int]] = {}

    def asked_by(self, key: str) -> tuple[Member, int] | None:
        """The agent that a call gave a task to, and that task's number."""
        return self._asked.get(key)

    def find(self, name: str) -> Member | None:
        name = name.strip().lower()
        return next((it for it in self.members.values() if name in (it.name, it.name[1:], it.id)), None)

    def delegated(self, event: ev.Delegated) -> None:
        member = self.members.setdefault(event.agent, Member(event.agent, f"a{len(self.members) + 1}"))
        member.tasks.append(event)
        member.landed_before = len(self.landed)
        self.open[member.id], self._asked[event.key] = member, (member, event.number)

    def reported(self, event: ev.Reported) -> None:
        member = self.members[event.agent]
        if event.number != len(member.reports) + 1:  # that task has its report, which stands
            return
        if (brief := member.brief).isolated and brief.lands and event.outcome in FINISHED:
            self.landed.append(brief)
        if brief.background:
            self.unheard[member.id, event.number] = event
        member.reports.append(event)
        if not member.open:
            del self.open[member.id]
