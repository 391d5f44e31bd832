"""A session's agents and theirs, as a fold of all their events. It is the same live and read back."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from longstride.agent import mail
from longstride.agent.observer import Observer
from longstride.agent.roster import FINISHED, Member
from longstride.errors import UsageError
from longstride.home import Home
from longstride.journal import events as ev
from longstride.journal.records import Call, Order, Outcome
from longstride.journal.store import Journal, Stream
from longstride.policy.gates import open_gates, withdraw_gates
from longstride.surfaces.transcript import headline
from longstride.text import count, one_line, some

_OF_ITS_AGENTS = (ev.Scripted, ev.Forked, ev.Delegated, ev.Reported, ev.Charged)
_OF_ITS_OWN = (ev.RunStarted, ev.RunEnded, ev.Replied, ev.Called, ev.EffectStarted, ev.EffectEnded, ev.Gated)


class State(StrEnum):
    IN_LINE = "in line"
    WORKING = "working"
    WAITING = "waiting"
    """For the user."""
    STOPPED = "stopped"
    """It goes on when its session does."""
    FINISHED = "finished"
    FAILED = "failed"
    CANCELLED = "cancelled"


MARKS = {
    State.IN_LINE: ("○", "dim"),
    State.WORKING: ("◐", "cyan"),
    State.WAITING: ("?", "yellow"),
    State.STOPPED: ("–", "yellow"),
    State.FINISHED: ("✓", "green"),
    State.FAILED: ("✗", "red"),
    State.CANCELLED: ("–", "yellow"),
}


@dataclass(eq=False)
class Node:
    session: str
    name: str = ""
    """Like a1, or a1/a2 for an agent's agent. The top session has none."""
    parent: "Node | None" = None
    children: list["Node"] = field(default_factory=list)
    tasks: list[ev.Delegated] = field(default_factory=list)
    reports: list[ev.Reported] = field(default_factory=list)
    steps: int = 0
    tokens: int = 0
    scripted: bool = False
    calls: dict[str, Call] = field(default_factory=dict)
    """Of its last reply, and of the programs in that."""
    programs: dict[str, str] = field(default_factory=dict)
    """The program that each inner call is of."""
    lately: State = State.IN_LINE
    """What its own events say, which holds only while it has a task."""
    running: Call | None = None

    @property
    def open(self) -> bool:
        return self.state not in (State.FINISHED, State.FAILED, State.CANCELLED)

    @property
    def state(self) -> State:
        if self.tasks and len(self.reports) >= len(self.tasks):
            return state_of(self.reports[-1])
        return State.CANCELLED if self.parent and not self.parent.open else self.lately

    @property
    def doing(self) -> str:
        if self.state is not State.WORKING or self.scripted:
            return ""
        return headline(self.running, 200) if self.running else "thinking"

    @property
    def depth(self) -> int:
        return self.name.count("/")

    @property
    def role(self) -> str:
        return self.tasks[0].brief.role

    @property
    def task(self) -> str:
        """The latest that has words."""
        return next((it.task for it in reversed(self.tasks) if it.task), "")

    @property
    def gist(self) -> str:
        """A script's tasks share their start, so the end is what tells them apart."""
        if (script := self.tasks[-1].script) and not script.path:
            return f"a script of {count(len(script.text.strip().splitlines()), 'line')}"
        task = self.task.strip()
        return one_line(task.rpartition("\n")[2] if self.parent and self.parent.scripted else task, 200)

    @property
    def spent(self) -> str:
        return f"{count(self.steps, 'step')}, {count(self.tokens, 'token')}"

    @property
    def fields(self) -> dict[str, Any]:
        """As scripts see it."""
        report = self.reports[-1] if len(self.reports) >= len(self.tasks) else None
        return {
            "name": self.name,
            "session": self.session,
            "role": self.role,
            "phase": self.tasks[0].brief.phase or None,
            "state": self.state,
            "doing": self.doing or None,
            "task": self.task,
            "outcome": report and report.outcome,
            "report": report and report.text,
            "changed": list(report.changed) if report else [],
            "steps": self.steps,
            "tokens": self.tokens,
            "agents": [child.fields for child in self.children],
        }

    def below(self) -> Iterator["Node"]:
        for child in self.children:
            yield child
            yield from child.below()


def state_of(report: ev.Reported) -> State:
    if report.outcome in FINISHED:
        return State.FINISHED
    return State.CANCELLED if report.outcome is Outcome.CANCELLED else State.FAILED


class Tree:
    def __init__(self, session: str) -> None:
        self.top = Node(session)
        self.nodes = {session: self.top}
        self.at_work: dict[str, Node] = {}
        """The agents whose own run is under way."""

    @classmethod
    def read(cls, journal: Journal, session: str) -> "Tree":
        tree = cls(session)
        tree._read(journal, tree.top)
        tree.read_agents(journal)
        if not journal.is_held(session):
            tree.stop()
        return tree

    def read_agents(self, journal: Journal) -> None:
        for node in self.top.below():
            self._read(journal, node)
        for parent in (it for it in self.nodes.values() if it.children):
            for _, order in mail.orders(journal, parent.session):
                if ordered := self.nodes.get(order.agent or ""):
                    ordered.lately = State.CANCELLED

    def _read(self, journal: Journal, node: Node) -> None:
        events = [it.event for it in journal.read(node.session, *_OF_ITS_AGENTS, *_OF_ITS_OWN * node.open)]
        for event in events[ev.copied(events) :]:
            self.apply(node.session, event)

    def apply(self, session: str, event: ev.Event) -> None:
        """An event that comes again changes nothing, so a live view may begin with all that is stored."""
        node = self.nodes[session]
        match event:
            case ev.Replied(reply):
                node.lately = State.WORKING
                node.calls, node.programs, node.running = {call.id: call for call in reply.calls}, {}, None
            case ev.Called(call, program):
                node.calls[call.id], node.programs[call.id] = call, program
            case ev.EffectStarted(call):
                node.lately, node.running = State.WORKING, node.calls.get(call)
            case ev.EffectEnded(call):
                node.lately, node.running = State.WORKING, node.calls.get(node.programs.get(call, ""))
            case ev.CheckRan():
                node.lately = State.WORKING
            case ev.Gated():
                node.lately = State.WAITING
            case ev.RunStarted():
                node.lately = State.WORKING
                self.at_work |= {session: node} if node.parent else {}
            case ev.RunEnded(outcome, reason=reason):
                node.lately = State.WAITING if outcome is Outcome.WAITING and not reason else State.STOPPED
                node.running = None
                self.at_work.pop(session, None)
            case ev.Scripted():
                node.scripted = True
            case ev.Forked():  # those before were another session's
                node.children, self.nodes = [], {session: node}
            case ev.Delegated(id, number):
                if id not in self.nodes:
                    self.nodes[id] = Node(id, f"{node.name}/a{len(node.children) + 1}".lstrip("/"), node)
                    node.children.append(self.nodes[id])
                self.nodes[id].tasks += [event] * (number > len(self.nodes[id].tasks))
            case ev.Reported(id, number):
                self.nodes[id].reports += [event] * (number == len(self.nodes[id].reports) + 1)
                self.at_work.pop(id, None)
            case ev.Charged(id, steps, tokens):
                self.nodes[id].steps, self.nodes[id].tokens = steps, tokens

    def stop(self) -> None:
        """No process drives it, though one that died could not say so."""
        for node in self.at_work.values():
            node.lately = State.STOPPED if node.lately is State.WORKING else node.lately
        self.at_work.clear()

    def find(self, name: str) -> Node:
        """By its name, or its session's id."""
        agents, name = list(self.top.below()), name.strip().lower()
        if found := next((it for it in agents if name in (it.name, it.session)), None):
            return found
        known = f"Its agents are: {some([it.name for it in agents])}." if agents else "It has started none."
        raise UsageError(f"Session {self.top.session} has no agent {one_line(name, 40)!r}. {known}")

    def waits(self, session: str | None) -> Node | None:
        """An agent that is resumed at its gate asks again with no new event."""
        if node := self.nodes.get(session or ""):
            node.lately = State.WAITING
        return node

    def asker(self, session: str | None) -> str:
        node = self.nodes.get(session or "")
        return f"agent {node.name} ({node.role})" if node and node.parent else ""


class Follower(Observer):
    """Keeps the tree of the session that it watches."""

    tree = Tree("")
    _is_behind = False

    def opened(self, session: str) -> None:
        self.tree, self._is_behind = Tree(session), True

    def event(self, event: ev.Event) -> None:
        if self._is_behind and not isinstance(event, ev.SessionStarted):
            with Journal(Home.find(os.environ)) as journal:
                self.tree = Tree.read(journal, self.tree.top.session)
            self.tree.stop()
        self._is_behind = False
        self.tree.apply(self.tree.top.session, event)
        self.happened(self.tree.top, event)

    def of_agent(self, lineage: tuple[Member, ...], event: ev.Event) -> None:
        self.tree.apply(lineage[-1].id, event)
        self.happened(self.tree.nodes[lineage[-1].id], event)

    def happened(self, node: Node, event: ev.Event) -> None:
        """In the session of `node`."""


def cancel(journal: Journal, stream: Stream, node: Node) -> None:
    """For good, with its own agents. If nothing is running, its parent learns of it on going on."""
    if not (node.open and node.parent):
        raise UsageError(f"Agent {node.name} has nothing to cancel: its state is `{node.state}`.")
    mail.order(journal, stream._replace(id=node.parent.session), ev.Ordered(Order.CANCEL, node.session))
    node.lately, sessions = State.CANCELLED, {it.session for it in (node, *node.below())}
    theirs = [it.id for it in open_gates(journal) if it.opened.agent in sessions]
    withdraw_gates(journal, theirs, "The agent was cancelled.")
