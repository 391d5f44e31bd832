"""What can be in a goal's stream. A stored format, under the same rule as `records.py`."""

from enum import StrEnum
from typing import Annotated, Any

from msgspec import Meta, field

from longstride.journal.events import Fact, Packed, Substituted
from longstride.journal.records import Cluster, Outcome, Proof, Record, Usage, on_workers
from longstride.settings import Amount, Check, Count

Text = Annotated[str, Meta(max_length=1_000_000)]


class Todo(Record, frozen=True):
    id: str
    task: Text
    check: Check | None = None
    after: tuple[str, ...] = ()
    scope: tuple[str, ...] = ()
    at: str | None = None
    """It starts no sooner than this time, delay or cron schedule."""
    when: Check | None = None
    """It starts once this passes."""
    labels: tuple[str, ...] = ()
    """Which a worker must have, to do it or to run its check."""


class Terms(Record, frozen=True):
    """What the user asked for. Only they can change it."""

    title: Text = ""
    text: Text = ""
    checks: tuple[Check, ...] = ()
    scope: tuple[str, ...] = ()
    setup: str | None = None
    every: str | None = None


class Budget(Record, frozen=True):
    max_steps: Count | None = None
    max_tokens: Count | None = None
    max_cost: Amount | None = None
    max_time: Amount | None = None
    daily_tokens: Count | None = None
    daily_cost: Amount | None = None
    slice_steps: Count = 50
    slice_time: Amount = 1800


class Options(Record, frozen=True):
    """The flags that the goal has been run with, which hold until others are given."""

    settings: dict[str, Any] = field(default_factory=dict)
    jobs: int = 3
    review: bool = False
    review_model: str | None = None
    pr: bool = False
    pr_feedback: bool = False
    cluster: Cluster | None = None

    @property
    def on_workers(self) -> Cluster | None:
        return on_workers(self.cluster)


class Spend(Record, frozen=True):
    steps: int = 0
    tokens: int = 0
    seconds: float = 0
    usage: Usage = Usage()


class Head(Record, frozen=True):
    """The goal's files at one time."""

    tree: str
    """Of the snapshots."""
    commit: str
    """Of the user's repository."""
    trusted: str
    """`tree`, less each change to a test that no person has approved."""


class Checkpoint(Record, frozen=True):
    """The evidence at the end of a slice. Steps and seconds are the session's so far."""

    steps: int = 0
    seconds: float = 0
    tree: str | None = None
    failing: int | None = None
    """How many tests, where the check names them."""


class Cause(StrEnum):
    """Why the planner is called."""

    FIRST = "first"
    MORE = "more"
    STEERED = "steered"
    STUCK = "stuck"
    REJECTED = "rejected"


class Why(StrEnum):
    """Why a claim was given up."""

    HALTED = "halted"
    WAITING = "waiting"
    SLICE = "slice"
    RETRY = "retry"
    FAILED = "failed"


class GoalCreated(Fact, frozen=True):
    root: str
    cwd: str
    branch: str
    terms: Terms
    budget: Budget = Budget()
    todos: tuple[Todo, ...] = ()


class Configured(Fact, frozen=True):
    options: Options


class Budgeted(Fact, frozen=True):
    budget: Budget


class Began(Fact, frozen=True):
    """`start` is the user's tree, and `base` their HEAD, which is `start.commit` unless they had uncommitted work.

    `head` differs from `start` where a round carries on the work of earlier ones.
    """

    round: int
    base: str | None
    start: Head
    head: Head
    branch: str


class Tried(Fact, frozen=True):
    """The set-up and the acceptance checks can run in a checkout."""


class Planned(Fact, frozen=True):
    """With no `cause`, by the user. A todo whose id is known replaces the old one."""

    todos: tuple[Todo, ...] = ()
    dropped: tuple[str, ...] = ()
    terms: Terms | None = None
    cause: Cause | None = None
    more: str = ""
    """What is to be decided once these are done."""
    blocked: str = ""
    approved_by: str | None = None


class Retired(Fact, frozen=True):
    """A landed todo's check need no longer pass."""

    todo: str
    approved_by: str | None = None


class Claimed(Fact, frozen=True):
    """Its place in the stream is the fencing token. A session that is new to the todo starts from the head."""

    todo: str
    runner: str
    session: str
    cause: Cause | None = None
    worker: str | None = None


class Joined(Fact, frozen=True):
    """The agent of `leader` does this todo too."""

    todo: str
    leader: str


class Rebased(Fact, frozen=True):
    """The todo's checkout is to hold `files`: its work, merged onto `base`."""

    todo: str
    base: Head
    files: str
    conflicts: tuple[str, ...] = ()


class Offered(Fact, frozen=True):
    """A worker asks the goal's lead to land the one tree of `files`, which is the work of `todos`."""

    todos: tuple[str, ...]
    files: Packed
    summary: str
    approvals: dict[str, str] = field(default_factory=dict)


class Declined(Fact, frozen=True):
    """The lead could not land the offer. The worker finds out why, by trying itself."""

    todo: str


class Noted(Fact, frozen=True):
    """What a worker would have told the user. It decides nothing."""

    worker: str
    text: str


class Released(Fact, frozen=True):
    todo: str
    why: Why
    note: str = ""
    gates: tuple[str, ...] = ()
    until: float | None = None
    when: Check | None = None
    checkpoint: Checkpoint | None = None


class Woke(Fact, frozen=True):
    """The condition that the todo waited for has passed."""

    todo: str


class Landed(Fact, frozen=True):
    """`proof` keeps the runs of the todo's own checks. `held` is how many other checks passed beside them."""

    todo: str
    session: str
    head: Head
    summary: str
    proof: Proof
    held: int = 0
    changed: tuple[str, ...] = ()
    also: tuple[str, ...] = ()
    approved: tuple[str, ...] = ()
    """Tests whose change a person approved."""


class Judged(Fact, frozen=True):
    """The acceptance checks have run on the head. `gate` asks about changed tests."""

    proof: Proof
    gate: str | None = None


class Tallied(Fact, frozen=True):
    """All spending so far, so only the last one need be read. It also renews the leases of the runners `seen`."""

    total: Spend = Spend()
    today: Spend = Spend()
    day: str = ""
    until: float = 0
    """Up to when the time has been counted."""
    seen: dict[str, float] = field(default_factory=dict)


class Delayed(Fact, frozen=True):
    """By an outage."""

    until: float
    reason: str


class Steered(Fact, frozen=True):
    text: str


class Redone(Fact, frozen=True):
    todos: tuple[str, ...]
    message: str = ""


class Paused(Fact, frozen=True):
    cancelled: bool = False


class Resumed(Fact, frozen=True):
    """`afresh` gives an exhausted goal its tries again."""

    afresh: bool = False


class Ended(Fact, frozen=True):
    """What a runner last came to. It decides nothing."""

    outcome: Outcome
    reason: str


class Briefed(Fact, frozen=True):
    """A report on a timer. It decides nothing."""

    text: str


class Told(Fact, frozen=True):
    """Hooks have heard of all up to this place in the stream."""

    through: int


class Applied(Fact, frozen=True):
    tree: str


class Consulted(Fact, frozen=True):
    """The gate on publishing the uncommitted work that this round began with."""

    gate: str


class Published(Fact, frozen=True):
    """With no `url`, the user has said no."""

    commit: str
    url: str = ""
    branch: str = ""


class Heard(Fact, frozen=True):
    """From the pull request. `keys` name the comments and failures that `todo` is about."""

    keys: tuple[str, ...] = ()
    todo: Todo | None = None
    closed: bool = False


GoalEvent = (
    GoalCreated
    | Configured
    | Budgeted
    | Began
    | Tried
    | Planned
    | Retired
    | Claimed
    | Joined
    | Rebased
    | Packed
    | Offered
    | Declined
    | Noted
    | Released
    | Woke
    | Landed
    | Judged
    | Tallied
    | Delayed
    | Steered
    | Redone
    | Paused
    | Resumed
    | Ended
    | Briefed
    | Substituted
    | Told
    | Applied
    | Consulted
    | Published
    | Heard
)
