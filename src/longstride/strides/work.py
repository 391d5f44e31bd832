"""One session, workflow run or goal with all its agents, as slices under authority snapshots."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from longstride.journal import events as ev
from longstride.journal.records import Decision, Outcome
from longstride.journal.store import Journal, Kind, Stream
from longstride.policy.gates import BY_A_HOOK
from longstride.strides.fold import Fold
from longstride.strides.slices import Mark, Role, Slice, Touch

_LASTING = (Decision.SESSION, Decision.ALWAYS, Decision.MODE)


class Landing(NamedTuple):
    mark: Mark
    todos: tuple[str, ...]
    files: tuple[str, ...]
    checked: bool
    evidence: bool
    """Its own check shows something that did not hold before."""


class Verdict(NamedTuple):
    """On a goal whose todos had all landed, the last of them at `landing`."""

    mark: Mark
    landing: Mark
    passed: bool | None
    """`None` where there was nothing to check."""


class Outdating(NamedTuple):
    """A change that work under way may not know of."""

    mark: Mark
    reach: str
    """What learns of it: an agent that is `told`, the next `run`, or only a new `session`."""
    agent: str | None = None


@dataclass(slots=True)
class Todo:
    id: str
    mark: Mark
    after: tuple[str, ...] = ()
    landing: Landing | None = None
    reopened: int = 0
    superseded: bool = False
    split: bool = False
    turns: list[tuple[str, Mark]] = field(default_factory=list)
    """Results along the way that changed its course, each with how."""


@dataclass
class Work:
    stream: Stream
    outcome: Outcome | None = None
    slices: list[Slice] = field(default_factory=list)
    touches: list[Touch] = field(default_factory=list)
    outdatings: list[Outdating] = field(default_factory=list)
    todos: dict[str, Todo] = field(default_factory=dict)
    landings: list[Landing] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    escapes: list[Mark] = field(default_factory=list)
    """Where a result that had been accepted was found wanting."""
    out_of_scope: Counter[Slice] = field(default_factory=Counter)
    files: int | None = None
    """In the diff to review."""

    def part(self, wanted: Callable[[Mark], bool], slices: list[Slice]) -> "Work":
        """These slices, and the events that are `wanted`."""
        ids = {it.todo for it in slices}
        return replace(
            self,
            slices=slices,
            touches=[it for it in self.touches if wanted(it.mark) or (it.asked and wanted(it.asked))],
            todos={id: it for id, it in self.todos.items() if id in ids or wanted(it.mark)},
            landings=[it for it in self.landings if wanted(it.mark)],
            verdicts=[it for it in self.verdicts if wanted(it.mark)],
            escapes=list(filter(wanted, self.escapes)),
        )

    def arrange(self) -> None:
        """Puts all in order, and each slice under the authority that it began with."""
        self.slices.sort(key=lambda it: it.opened)
        self.outdatings.sort(key=lambda it: it.mark)
        begun = self.slices[0].opened.at if self.slices else float("inf")
        self.touches = sorted((it for it in self.touches if it.mark.at > begun), key=lambda it: it.mark)
        changes = [it.mark.at for it in self.touches if it.changed]
        under = Counter[int]()
        for it in self.slices:
            number = bisect_right(changes, it.opened.at)
            under[number] += it.delivers
            it.snapshot, it.since_change = f"{self.stream.id}.s{number + 1}", under[number]


def of_session(journal: Journal, stream: Stream) -> Work:
    work = Work(stream)
    fold = gather(journal, work, stream, Role.AGENT if stream.kind is Kind.AGENT else Role.WORKER)
    work.touches += fold.touches
    for box in (f"mail-{stream.id}", *[f"orders-{stream.id}"] * bool(fold.agents)):
        for seq, (at, event) in enumerate(journal.scan(box), 1):
            if isinstance(event, ev.UserSaid) and not event.sender:
                work.outdatings.append(Outdating(Mark(at, box, seq), "told", stream.id))
            elif isinstance(event, ev.Ordered):
                work.touches.append(Touch(Mark(at, box, seq), str(event.order), False))
    work.outcome = fold.slices[-1].outcome if fold.slices else None
    work.files = None if fold.changed is None else len(fold.changed)
    work.escapes = fold.undone[:1] * any(it.voided and it.outcome is Outcome.VERIFIED for it in fold.slices)
    work.arrange()
    return work


def gather(journal: Journal, work: Work, stream: Stream, role: Role, todo: str | None = None) -> Fold:
    """Adds a session's slices and gates to the work, and those of its agents."""
    first = Fold(stream.id, journal.scan(stream.id), role)
    goal = work.stream.id if work.stream.kind is Kind.GOAL else None
    family: list[tuple[Fold, Fold | None]] = [(first, None)]
    known, gates = {stream.id}, dict[str, tuple[Mark, Slice]]()
    for fold, parent in family:
        for it in fold.slices:
            it.goal, it.todo, it.parent = goal, todo, parent.id if parent else None
            if parent and fold.id in parent.unused:
                it.kept, it.abandoned = False, True
            if it.gates:  # an agent's gate is named by all above it too, and is its own
                gates |= {gate: (mark, it) for gate, mark in it.gates}
        work.slices += fold.slices
        for id in (id for id in fold.agents if id not in known):
            known.add(id)
            family.append((Fold(id, journal.scan(id), Role.AGENT if role is Role.WORKER else role), fold))
    for gate, (mark, it) in gates.items():
        if touch := answer_to(journal, gate, mark):
            work.touches.append(touch)
            it.redirections += touch.changed and touch.mark.at < it.closed.at
    return first


def answer_to(journal: Journal, gate: str, asked: Mark) -> Touch | None:
    """`None` where no person was troubled: a hook or a later grant answered, or the gate never opened."""
    match journal.read(gate):
        case [(_, ev.GateOpened(permissions=permissions))]:
            return Touch(asked, "approval" if permissions else "question", False, asked=asked, open=True)
        case [(_, ev.GateOpened(permissions=permissions)), (at, ev.GateAnswered(decision, text))]:
            if decision is Decision.WITHDRAWN or text.startswith(BY_A_HOOK) or (decision is Decision.ONCE and text):
                return None
            from longstride.policy.permissions import Need

            of_terms = decision is Decision.ONCE and any(it.kind in (Need.TESTS, Need.GOAL) for it in permissions)
            kinds = {Decision.TEXT: "question", Decision.DENY: "denial", Decision.MODE: "mode"}
            kind = "terms" if of_terms else kinds.get(decision, "grant" if decision in _LASTING else "approval")
            return Touch(Mark(at, gate, 2), kind, of_terms or decision in _LASTING, asked=asked)
    return None


def descendants(slices: Iterable[Slice], agent: str) -> list[Slice]:
    """An agent's slices, and those of all below it. A parent's first slice opens before its agents' do."""
    family, found = {agent}, []
    for it in slices:
        if it.agent in family or it.parent in family:
            family.add(it.agent)
            found.append(it)
    return found
