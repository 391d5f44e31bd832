"""A goal, as the fold of its events."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from longstride.journal import goal_events as ge
from longstride.journal.events import Packed, Substituted
from longstride.journal.goal_events import Cause, Head, Todo, Why
from longstride.journal.records import Verdict
from longstride.journal.store import Stream
from longstride.settings import Check

PLAN = "(plan)"
"""Planning is claimed, gated and resumed as a todo is, under this id."""


class State(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    WAITING = "waiting"
    DONE = "done"
    FAILED = "failed"
    SUPERSEDED = "superseded"
    CANCELLED = "cancelled"


class Lease(NamedTuple):
    todo: str
    token: int
    runner: str
    since: float


@dataclass(slots=True)
class Attempt:
    """One agent's try at a todo."""

    session: str
    base: Head
    files: str
    """What its checkout was last given."""
    mark: int
    """The event that gave them."""
    briefed: int
    """How much of the steering was there when it began."""
    cause: Cause | None = None
    conflicts: tuple[str, ...] = ()
    slices: int = 0
    checkpoint: ge.Checkpoint = field(default_factory=ge.Checkpoint)
    released: ge.Released | None = None
    riders: tuple[str, ...] = ()
    rebased: bool = False
    offer: ge.Offered | None = None
    """Of the present claim, while it waits for the lead."""


@dataclass(slots=True)
class Item:
    todo: Todo
    since: float
    declared: bool = False
    """The user wrote it, or its check."""
    settled: State | None = None
    lease: Lease | None = None
    attempt: Attempt | None = None
    leader: str | None = None
    woken: bool = False
    tries: int = 0
    lessons: tuple[str, ...] = ()
    sessions: tuple[str, ...] = ()
    landed: ge.Landed | None = None
    retired: bool = False
    worker: str | None = None
    """That last claimed it."""

    @property
    def id(self) -> str:
        return self.todo.id

    @property
    def live(self) -> bool:
        return self.settled not in (State.SUPERSEDED, State.CANCELLED)


class Goal:
    def __init__(self, stream: Stream) -> None:
        self.stream, self.length = stream, 0
        self.created: ge.GoalCreated
        self.round_since = 0.0
        self.terms, self.budget, self.options, self.branch = ge.Terms(), ge.Budget(), ge.Options(), ""
        self.todos: dict[str, Item] = {}
        self.planner = Item(Todo(PLAN, ""), 0)
        self._own_checks: set[Check | None] = set()

        self.began: ge.Began | None = None
        self.head: Head | None = None
        self.commits: set[str] = set()
        """Every commit that the branch has been at."""
        self.packs: list[Packed] = []
        self.landings: list[ge.Landed] = []
        """Of this round."""
        self.applied: str | None = None
        self.tried = self.worked = False

        self.unplanned = self.probing = False
        """It has no plan yet; a round is yet to find out whether there is anything to do."""
        self.more = self.blocked = ""
        self.plans = self.replans = 0
        self.steering: list[str] = []
        self.steering_planned = 0
        self.judged: ge.Judged | None = None
        self.acceptance_gates: list[str] = []
        self.version = 0
        """Changes with all that a verdict depends on."""

        self.consulted: ge.Consulted | None = None
        self.published: ge.Published | None = None
        self.pull: ge.Published | None = None
        """The last that was really pushed."""
        self.pull_is_open, self.feedbacks = False, 0
        self.heard: set[str] = set()

        self.tally = ge.Tallied()
        self.delayed: ge.Delayed | None = None
        self.delays = 0
        self.paused: ge.Paused | None = None
        self.ended: ge.Ended | None = None
        self.briefed_at = 0.0
        self.substitutes: set[Substituted] = set()
        self.untold: list[tuple[int, ge.GoalEvent]] = []

    @property
    def id(self) -> str:
        return self.stream.id

    @property
    def zone(self) -> str:
        """The user's, where workers may be in others."""
        return cluster.zone if (cluster := self.options.on_workers) else ""

    @property
    def cancelled(self) -> bool:
        return bool(self.paused and self.paused.cancelled)

    @property
    def items(self) -> list[Item]:
        return [*self.todos.values(), self.planner]

    def item(self, id: str) -> Item:
        return self.planner if id == PLAN else self.todos[id]

    @property
    def landed_checks(self) -> list[Check]:
        """What all later work must keep passing."""
        done = State.DONE
        checks = dict.fromkeys([it.todo.check for it in self.todos.values() if it.settled is done and not it.retired])
        return list(filter(None, checks))

    @property
    def gates(self) -> list[str]:
        """Those that it waits for, or did until they were answered."""
        if self.cancelled:
            return []
        waits = (it.attempt.released for it in self.items if it.attempt and not it.lease)
        ours = [self.judged.gate] if self.judged and self.judged.gate else []
        ours += [self.consulted.gate] if self.consulted and self.options.pr else []
        return [*(gate for wait in waits if wait for gate in wait.gates), *ours]

    def apply(self, seq: int, at: float, event: ge.GoalEvent) -> None:
        self.length = seq
        if isinstance(event, ge.Judged | ge.Released | ge.Planned | ge.Published):
            self.round_since = at  # the next is due from the end of this round, or slow ones would never come to rest
        match event:
            case ge.Tallied():
                self.tally = event
            case ge.Claimed():
                self._claimed(seq, at, event)
            case ge.Landed():
                self._landed(at, event)
            case ge.Released():
                self._released(event)
                self.untold += [(seq, event)] * bool(event.gates)
            case ge.GoalCreated():
                self.created, self.branch = event, event.branch
                self.terms, self.budget, self.unplanned = event.terms, event.budget, not event.todos
                self._add(event.todos, at, by_user=True)
            case ge.Configured(options):
                self.options = options
            case ge.Budgeted(budget):
                self.budget = budget
            case ge.Began():
                self._began(at, event)
            case ge.Tried():
                self.tried = True
            case ge.Planned():
                self._planned(at, event)
            case ge.Retired(todo):
                self.todos[todo].retired = self.todos[todo].settled is State.DONE  # it may have been redone since
            case ge.Joined(todo, leader) if attempt := self.todos[leader].attempt:
                attempt.riders += (todo,)
                self.todos[todo].leader = leader
            case ge.Rebased(todo, base, files, conflicts) if attempt := self.todos[todo].attempt:
                attempt.base, attempt.files, attempt.conflicts, attempt.mark = base, files, conflicts, seq
                attempt.rebased, attempt.offer = True, None
            case ge.Offered(todos) if attempt := self.todos[todos[0]].attempt:
                attempt.offer = event
            case ge.Declined(todo) if attempt := self.todos[todo].attempt:
                attempt.offer = None
            case Packed():
                self.packs.append(event)
            case ge.Woke(todo):
                self.item(todo).woken = True
            case ge.Judged():
                self._judged(at, event)
                self.untold += [(seq, event)] * bool(event.gate)
            case ge.Delayed():
                self.delayed, self.delays = event, self.delays + 1
            case ge.Steered(text):
                self.steering.append(text)
                self._afresh()
            case ge.Redone(todos, message):
                for item in map(self.todos.__getitem__, todos):
                    self._reopen(item, at)
                self.todos[todos[0]].lessons += (message,) * bool(message)
                self._let_go(self.planner)  # what it was called for may be gone
                self._afresh()
            case ge.Paused():
                self.paused = event
            case ge.Resumed(afresh):
                self.paused = self.delayed = None
                if afresh:
                    for item in (it for it in self.todos.values() if it.settled is State.FAILED):
                        self._reopen(item, at)
                    self._let_go(self.planner)
                    self._afresh()
            case ge.Ended():
                self.ended = event
                self.untold.append((seq, event))
            case ge.Briefed():
                self.briefed_at = at
                self.untold.append((seq, event))
            case Substituted():
                self.substitutes.add(event)
                self.untold.append((seq, event))
            case ge.Told(through):
                self.untold = [it for it in self.untold if it[0] > through]
            case ge.Applied(tree):
                self.applied = tree
            case ge.Consulted():
                self.consulted = event
                self.untold.append((seq, event))
            case ge.Published(url=url):
                self.published = event
                self.pull, self.pull_is_open = (event, True) if url else (self.pull, False)
            case ge.Heard(keys, todo, closed):
                self.heard.update(keys)
                self.pull_is_open, self.feedbacks = not closed, self.feedbacks + bool(todo)
                if todo:
                    self._add((todo,), at, by_user=False)
                    self.probing = False

    def _began(self, at: float, event: ge.Began) -> None:
        new_round = self.began and event.round > self.began.round
        if new_round:
            self._afresh()
        if new_round or self.terms.every:
            for item in self.items:  # any that was claimed while the start was being taken
                self._let_go(item)
        if self.began and event.start != self.began.start:
            self.consulted = None
        self.began, self.head, self.branch, self.round_since = event, event.head, event.branch, at
        self.commits.add(event.head.commit)
        self.packs, self.landings, self.applied, self.probing = [], [], None, bool(self.terms.every)
        self._unjudge()

    def _planned(self, at: float, event: ge.Planned) -> None:
        for item in map(self.todos.__getitem__, event.dropped):
            self._let_go(item)
            item.settled = State.SUPERSEDED if event.cause else State.CANCELLED
        self._add(event.todos, at, by_user=not event.cause)
        self._stop_premature_work()
        # A planner that is blocked has not done what it was called for, so it is called again once the user has looked.
        planned = bool(event.todos or (event.cause and not event.blocked))
        if event.cause:
            self.more = event.more or ("" if event.cause is Cause.MORE and planned else self.more)
            self.blocked, self.plans = event.blocked, self.plans + 1
            self.replans += event.cause in (Cause.STUCK, Cause.REJECTED)
            if planned and self.planner.attempt:
                self.steering_planned = self.planner.attempt.briefed
        else:
            probing = self.probing and not event.todos
            self._afresh()
            self.probing = probing
        self.unplanned &= not planned
        self._reopen(self.planner, at)
        self.planner.lessons = ()
        if event.terms:
            self.terms = event.terms
            self.probing &= bool(event.terms.every)
            self._unjudge()

    def _stop_premature_work(self) -> None:
        """A todo that was replaced is to be done again, so nothing that comes after it may be under way."""
        for item in self.todos.values():
            ours: set[str] = set()
            for id in (item.id, *item.attempt.riders) if item.attempt else ():
                if all(it in ours or self.todos[it].settled is State.DONE for it in self.todos[id].todo.after):
                    ours.add(id)
                else:
                    self._let_go(self.todos[id])

    def _add(self, todos: tuple[Todo, ...], at: float, *, by_user: bool) -> None:
        if by_user:
            self._own_checks |= {todo.check for todo in todos} - {None}
        for todo in todos:
            if item := self.todos.get(todo.id):
                self._reopen(item, at)
            else:
                item = self.todos[todo.id] = Item(todo, at)
            item.todo, item.declared = todo, by_user or todo.check in self._own_checks

    def _claimed(self, seq: int, at: float, event: ge.Claimed) -> None:
        item = self.item(event.todo)
        if not item.attempt or item.attempt.session != event.session:
            assert self.head
            self._let_go(item)
            item.attempt = Attempt(event.session, self.head, self.head.tree, seq, len(self.steering), event.cause)
            item.sessions += (event.session,)
        item.lease, self.ended = Lease(event.todo, seq, event.runner, at), None
        item.attempt.offer, item.worker = None, event.worker
        self.worked |= event.todo != PLAN

    def _released(self, event: ge.Released) -> None:
        item = self.item(event.todo)
        assert item.attempt
        item.lease, item.attempt.released, item.attempt.offer = None, event, None
        item.woken &= not event.when
        if event.checkpoint:
            item.attempt.slices, item.attempt.checkpoint = item.attempt.slices + 1, event.checkpoint
        if event.why in (Why.RETRY, Why.FAILED):
            self._let_go(item)
            item.tries, item.lessons = item.tries + 1, (*item.lessons, event.note)
            item.settled = State.FAILED if event.why is Why.FAILED else None

    def _landed(self, at: float, event: ge.Landed) -> None:
        for item in map(self.todos.__getitem__, (event.todo, *event.also)):
            self._let_go(item)
            item.settled, item.landed, item.since = State.DONE, event, at
        self.head, self.delays = event.head, 0
        self.commits.add(event.head.commit)
        self.landings.append(event)
        self._unjudge()

    def _judged(self, at: float, event: ge.Judged) -> None:
        self._unjudge()
        if self.probing and event.proof.verdict is not Verdict.PROVEN and not event.gate:
            self.probing, recurring = False, self._recurring()
            for item in (it for it in self.todos.values() if it.live and (it.settled or self.worked)):
                self._reopen(item, at)
                item.lessons, item.landed = (), None
                item.settled = None if item.id in recurring else State.SUPERSEDED
        self.judged = event
        self.acceptance_gates += [event.gate] if event.gate else []

    def _recurring(self) -> set[str]:
        """The user's todos, and all that they come after."""
        found, todo = set(), [it.id for it in self.todos.values() if it.live and it.declared]
        while todo:
            if (id := todo.pop()) not in found:
                found.add(id)
                todo += self.todos[id].todo.after
        return found

    def _reopen(self, item: Item, at: float) -> None:
        self._let_go(item)
        item.settled, item.since, item.tries, item.woken, item.retired = None, at, 0, False, False

    def _let_go(self, item: Item) -> None:
        for rider in item.attempt.riders if item.attempt else ():
            self.todos[rider].leader = None
        if item.leader and (theirs := self.todos[item.leader].attempt):
            theirs.riders = tuple(it for it in theirs.riders if it != item.id)
        item.lease = item.attempt = item.leader = None

    def _afresh(self) -> None:
        """A person has looked, so the bounds on unattended work start again."""
        self.plans, self.replans, self.blocked, self.probing = 0, 0, "", False
        if self.planner.settled:
            self._reopen(self.planner, self.planner.since)
        self._unjudge()

    def _unjudge(self) -> None:
        self.judged, self.ended, self.version = None, None, self.version + 1
