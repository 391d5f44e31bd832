"""The values that events hold.

These are a stored format. A new field needs a default; anything else needs a migration (see `migrations.py`).
"""

from enum import StrEnum
from typing import Any

from msgspec import Struct


class Record(Struct, frozen=True, omit_defaults=True):
    pass


class Call(Record, frozen=True):
    """A tool call. `arguments` is the text that the model sent, which may not be JSON."""

    id: str
    name: str
    arguments: str


class Usage(Record, frozen=True):
    """What replies cost. `input_tokens` includes the cached ones. `None` is unknown, which is not zero."""

    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None


class Reply(Record, frozen=True):
    """One whole turn of a model."""

    text: str = ""
    calls: tuple[Call, ...] = ()
    usage: Usage = Usage()
    model: str = ""
    """PROVIDER/NAME. `state` goes back to this model alone."""
    state: Any = None
    """Reasoning, signatures and the like, as JSON in the wire's own shape."""
    cut: bool = False
    """The output limit ended it, so it is no answer and its last call may be incomplete."""
    served: str = ""
    """The model's name as the provider reported it, if it did."""


class Image(Record, frozen=True):
    media_type: str
    blob: str


class TestStatus(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


class Status(StrEnum):
    OK = "ok"
    FAILED = "failed"
    NOT_RUN = "not run"
    UNKNOWN = "unknown"


class Observation(Record, frozen=True):
    """The one envelope of every tool's result."""

    status: Status
    summary: str
    body: str = ""
    rest: str | None = None
    """How to get what was cut, if anything was."""
    images: tuple[Image, ...] = ()
    seen: tuple[str, str] | None = None
    """A path, and the hash of the content that the model now knows it to have."""
    waiting: bool = False
    """The call only waited for something that is still at work, so a repeat of it is no stall."""
    same_as: str | None = None
    """The earlier call whose result this read would have repeated."""
    value: str | None = None
    """A blob: what a program was given for this call, as JSON."""
    quoted: bool = False
    """That value is text from outside."""


class Swap(Record, frozen=True):
    """What a message is from now on: this text, and no images. `part` counts the session's messages from 1."""

    part: int
    text: str
    arguments: dict[str, str] = {}
    """In a reply, by call."""
    output: str = ""
    """Where all of it is, if the text is an excerpt."""


class FileIntent(Record, frozen=True):
    """A file change about to be made, as content hashes. `before` is `None` for a new file."""

    path: str
    before: str | None
    after: str
    others: tuple["FileIntent", ...] = ()
    """Those that change with it, all or none."""

    @property
    def files(self) -> tuple["FileIntent", ...]:
        return self, *self.others


class Outcome(StrEnum):
    VERIFIED = "verified"
    UNVERIFIED = "unverified"
    FAILED = "failed"
    WAITING = "waiting"
    OUT_OF_BUDGET = "out_of_budget"
    ERROR = "error"
    CANCELLED = "cancelled"


class Variant(StrEnum):
    """Which files a check ran on."""

    CURRENT = "current"
    ORIGINAL = "original"
    """The current files, but with the original tests and runner settings, and no ignored file made by the work."""
    BASELINE = "baseline"


class CheckRun(Record, frozen=True):
    command: str
    variant: Variant
    tree: str
    key: str
    """Equal for runs that must have equal results."""
    exit_code: int | None
    """`None` if it ran out of time."""
    seconds: float
    output: str
    """A blob: the start and end of what it printed."""
    tests: str | None = None
    """A blob: each test's result, where the runner is known."""
    counts: dict[TestStatus, int] = {}
    runners: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()
    cannot_start: bool = False
    flaky: bool = False
    hidden: bool = False
    machine: str | None = None
    """The address of the machine that it ran on, if not this one."""

    @property
    def passed(self) -> bool:
        return self.exit_code == 0 and not self.faults and not self.counts.get(TestStatus.FAILED)


class Verdict(StrEnum):
    PROVEN = "proven"
    UNPROVEN = "unproven"
    """Nothing failed, but nothing showed that the work is right."""
    FAILING = "failing"
    ALTERED = "altered"
    """The checks pass only thanks to changes that a person must approve."""
    CANNOT_RUN = "cannot run"


class Proof(Record, frozen=True):
    """Checks run on one exact tree, and what follows from them."""

    tree: str
    verdict: Verdict
    began: float = 0
    runs: tuple[CheckRun, ...] = ()
    problems: tuple[str, ...] = ()
    """Why it is not proven. The model may see these."""
    guard: bool = False
    """The checks were found in the project, not declared."""
    fixed: tuple[str, ...] = ()
    """Tests, or whole checks, that went from red to green."""
    old_failures: tuple[str, ...] = ()
    passed_at_start: bool = False
    altered: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    """Ignored files that the work made or changed."""
    contents: str | None = None
    """Names the exact alterations, which is what an approval covers."""
    approved_by: str | None = None
    """The gate."""
    uncovered: tuple[str, ...] = ()

    @property
    def stands(self) -> bool:
        """Nothing speaks against the tree, though there may have been nothing to prove it with."""
        return self.verdict in (Verdict.PROVEN, Verdict.UNPROVEN)


class Permission(Record, frozen=True):
    """Something that a user can allow."""

    kind: str
    """One of `policy.permissions.Need`."""
    subject: str
    prefix: tuple[str, ...] = ()
    """For commands: any that starts with these words, in place of exactly `subject`."""


class Decision(StrEnum):
    ONCE = "allow"
    SESSION = "session"
    ALWAYS = "always"
    DENY = "deny"
    MODE = "mode"
    TEXT = "text"
    WITHDRAWN = "withdrawn"


class Cluster(Record, frozen=True):
    """Where work goes that other machines do."""

    remote: str
    """The git remote that commits move through."""
    temporal: str = ""
    """Empty once the work is back on one machine."""
    labels: tuple[str, ...] = ()
    """Which every worker must have."""
    lost_after: float = 20
    """Seconds of silence after which a worker's work goes to another."""
    watch: bool = False
    trial: bool = True
    settings: dict[str, Any] = {}
    """Those of the user's own that hold on every machine."""
    machine: str = ""
    """Where they were read."""
    zone: str = ""
    """The user's, for a goal's schedules and daily caps."""
    jobs: int = 32
    """A goal's todos at once, over all workers."""


def on_workers(cluster: Cluster | None) -> Cluster | None:
    """A `Cluster` also outlasts a return to one machine."""
    return cluster if cluster and cluster.temporal else None


class Script(Record, frozen=True):
    """What drives a session in place of a model."""

    kind: str
    """`workflow` or `optimize`."""
    name: str
    text: str
    args: dict[str, Any] = {}
    path: str | None = None
    """Where a resumed run reads `text` again."""
    cluster: Cluster | None = None


class Brief(Record, frozen=True):
    """The terms on which another agent is started."""

    role: str
    read_only: bool = False
    fork: bool = False
    background: bool = False
    isolated: bool = False
    lands: bool = True
    """If not, an isolated agent's files stay in its session."""
    start: str | None = None
    """The tree that an isolated agent starts from, if not its parent's files."""
    checks: tuple[str, ...] = ()
    schema: Any = None
    phase: str = ""
    briefing: str = ""
    """Goes before the task."""


class Order(StrEnum):
    PAUSE = "pause"
    CANCEL = "cancel"


class Fate(StrEnum):
    BASELINE = "baseline"
    KEPT = "kept"
    UNFINISHED = "unfinished"
    UNCHANGED = "unchanged"
    REPEAT = "repeat"
    PROTECTED = "protected"
    FAILING = "failing"
    NO_SCORE = "no score"
    NO_GAIN = "no gain"
    HELD_OUT = "held out"
    """Its `why` is for the user alone."""


class Scores(Record, frozen=True):
    values: tuple[float, ...]
    against: tuple[float, ...] = ()
    """The parent's, measured in turn with `values`."""
    unit: str = ""


class Candidate(Record, frozen=True):
    """One round of the optimizer. Round 0 is the baseline."""

    round: int
    fate: Fate
    why: str = ""
    parent: int | None = None
    agent: str | None = None
    hypothesis: str = ""
    changed: tuple[str, ...] = ()
    tree: str | None = None
    metric: Scores | None = None
    held_out: Scores | None = None
    commit: str | None = None
    profile: str = ""
    branch: str | None = None
    whole: str | None = None
    """The baseline alone has these two. This is `tree` with the files that are kept from the model."""

    @property
    def kept(self) -> bool:
        return self.fate in (Fate.BASELINE, Fate.KEPT)
