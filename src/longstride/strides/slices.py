"""What a report is made of: slices of work, and the moments at which authority was in question."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from longstride.journal.records import Outcome, Usage

Number = TypeVar("Number", int, float)


class Mark(Struct, frozen=True, order=True, gc=False):
    """One event."""

    at: float
    stream: str
    seq: int

    @property
    def key(self) -> str:
        return f"{self.stream}:{self.seq}"

    @property
    def fields(self) -> dict[str, str | int]:
        return {"stream": self.stream, "seq": self.seq}


class Role(StrEnum):
    WORKER = "worker"
    AGENT = "agent"
    PLANNER = "planner"
    REVIEWER = "reviewer"
    SCRIPT = "script"
    ACCEPTANCE = "acceptance"
    """A goal's own checks, which no session runs."""


class Activity(StrEnum):
    MODEL = "model"
    TOOLS = "tools"
    CHECKS = "checks"
    SUMMARIES = "summaries"
    OTHER_AGENT = "other_agent"
    PERSON = "person"
    RUNTIME = "runtime"
    DELEGATED = "delegated"
    """Waiting for sessions whose own slices account for that time."""


class Settlement(StrEnum):
    """How a slice ended."""

    MET = "postcondition_met"
    UNCHECKED = "no_postcondition"
    FAILED = "postcondition_failed"
    GIVEN_UP = "given_up"
    GATED = "gated"
    ASLEEP = "waiting"
    LIMIT = "slice_limit"
    BUDGET = "out_of_budget"
    ERROR = "error"
    INTERRUPTED = "interrupted"
    SUPERSEDED = "superseded"


DELIVERED = (Settlement.MET, Settlement.UNCHECKED)


class Setup(NamedTuple):
    """What did the work. `None` is unknown."""

    version: str | None = None
    prompt: str | None = None
    tools: str | None = None
    model: str | None = None
    served: str | None = None
    effort: str | None = None
    profile: str | None = None
    mode: str | None = None


class Counts(Struct):
    steps: int = 0
    summaries: int = 0
    """Those of the steps that made room."""
    summary_tokens: int = 0
    effects: int = 0
    failed_effects: int = 0
    unknown_effects: int = 0
    shown: int = 0
    """Results that the model saw."""
    shown_bytes: int = 0
    programs: int = 0
    replayed: int = 0
    duplicated: int = 0
    refused: int = 0
    denied_hosts: int = 0
    strayed: int = 0
    reads: int = 0
    rereads: int = 0
    edits: int = 0
    blind_edits: int = 0
    changes: int = 0
    """Effects that changed files."""
    deltas: int = 0
    """New states of the files that were proved or left behind."""
    stalls: int = 0
    claims: int = 0
    false_claims: int = 0
    proofs: int = 0
    cache_requests: int = 0
    """Those for which the provider told what its cache held."""


class Delay(Struct, frozen=True, gc=False):
    """From one event to the one that answered it; or, if none did, to the last that could have."""

    since: Mark
    until: Mark
    steps: int
    tokens: int | None
    answered: bool

    @property
    def seconds(self) -> float:
        return max(self.until.at - self.since.at, 0)


@dataclass(eq=False)
class Slice:
    """One run of one session. In a goal, that is one claim."""

    agent: str
    role: Role
    opened: Mark
    closed: Mark
    briefed: float
    """When its session was given its task."""
    setup: Setup
    foreign: bool
    """Another agent did the work, and told nothing of its steps."""
    goal: str | None = None
    todo: str | None = None
    parent: str | None = None

    outcome: Outcome | None = None
    settlement: Settlement | None = None
    completion: str | None = None
    fresh: bool | None = None
    todos_done: int = 0
    redirections: int = 0
    kept: bool = False
    """Its work is part of a result that was delivered."""
    abandoned: bool = False
    """The goal has given up the try that it was part of."""
    voided: bool = False
    """A person has taken its work back."""
    snapshot: str = ""
    since_change: int = 0

    counts: Counts = field(default_factory=Counts)
    usages: list[Usage] = field(default_factory=list)
    misses: Counter[str] = field(default_factory=Counter)
    spans: list[tuple[float, float, Activity]] = field(default_factory=list)
    values: list[str] = field(default_factory=list)
    """The blobs that programs were given."""
    paths: set[str] = field(default_factory=set)
    """The files that it is known to have written. They are counted, and never shown."""
    changes: list[Mark] = field(default_factory=list)
    told: list[float] = field(default_factory=list)
    """When steering reached it."""
    gates: list[tuple[str, Mark]] = field(default_factory=list)
    debts: list[list[Mark]] = field(default_factory=list)
    """Each a failure, and then the changes made before the model saw it."""
    corrections: list[Delay] = field(default_factory=list)
    lags: list[Delay] = field(default_factory=list)

    @property
    def key(self) -> str:
        return self.opened.key

    @property
    def delivers(self) -> bool:
        """The others are the control plane."""
        return self.role in (Role.WORKER, Role.AGENT)

    @cached_property
    def usage(self) -> Usage:
        return Usage(*map(known, zip(*map(astuple, self.usages), strict=True)))

    @cached_property
    def seconds(self) -> float:
        return sum(self.time.values())

    @cached_property
    def time(self) -> dict[Activity, float]:
        time = defaultdict[Activity, float](float)
        for start, end, activity in self.spans:
            time[activity] += end - start
        time.pop(Activity.DELEGATED, None)
        return time

    @cached_property
    def tokens(self) -> int | None:
        return known([self.usage.input_tokens, self.usage.output_tokens]) if self.counts.steps or self.foreign else 0


class Touch(NamedTuple):
    """A person was involved, or authority changed, or both."""

    mark: Mark
    kind: str
    changed: bool
    by_person: bool = True
    asked: Mark | None = None
    """Set where it was the runtime that turned to the person."""
    open: bool = False


def known(numbers: Iterable[Number | None]) -> Number | None:
    """The sum of those that are."""
    told = [it for it in numbers if it is not None]
    return sum(told) if told else None


def counted(slices: Iterable[Slice]) -> Counts:
    return Counts(*map(sum, zip(*(astuple(it.counts) for it in slices), strict=True)))


def tokens_in(slices: Iterable[Slice]) -> int | None:
    """Of those that took a step, so that the zero of one that took none does not hide an unknown."""
    return known([it.tokens for it in slices if it.counts.steps or it.foreign] or [0])


def ratio(part: float | None, whole: float | None) -> float | None:
    return round(part / whole, 3) if part is not None and whole else None
