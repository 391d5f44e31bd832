"""What can be in the stream of an evaluation, or of adaptation. A stored format, under the same rule as
`records.py`."""

from enum import StrEnum
from typing import Any

from msgspec import field

from longstride.journal.events import Fact
from longstride.journal.records import Outcome, Record, Usage
from longstride.settings import Profile, Settings


class Control(StrEnum):
    """What drives a trial."""

    RUN = "run"
    """One session, and no goal."""
    GOAL = "goal"
    """A goal, whose todos the model plans."""
    PARTS = "parts"
    """A goal, whose todos are the task's own parts."""


class Arm(Record, frozen=True):
    name: str
    control: Control = Control.RUN
    profile: Profile = Profile()
    agent_command: str | None = None


class Pin(Record, frozen=True):
    """A task, as it was."""

    id: str
    digest: str
    work_class: str


class EvaluationBegan(Fact, frozen=True):
    """`settings` hold the model, and the ceilings of each trial. With no `suite`, it is the shipped one."""

    settings: Settings
    tools: str
    release: str
    tasks: tuple[Pin, ...]
    arms: tuple[Arm, ...]
    repeats: int
    suite: str | None = None


class TrialScored(Fact, frozen=True):
    """What is `None` is not known. So is `passed`, of a trial that the provider or the machine kept from ending."""

    number: int
    task: str
    arm: str
    repeat: int
    outcome: Outcome
    passed: bool | None
    stream: str = ""
    """Its session or goal, in the evaluation's own journal."""
    failure: str | None = None
    reason: str | None = None
    false_claim: bool = False
    rejected_claims: int = 0
    regression: bool | None = None
    calls: int | None = None
    good_calls: int | None = None
    gates: int = 0
    steps: int = 0
    tokens: int | None = None
    usage: Usage = Usage()
    seconds: float = 0
    capabilities: dict[str, bool] = field(default_factory=dict)
    served: tuple[str, ...] = ()
    """The model's names, as the provider reported them."""
    strides: dict[str, Any] = field(default_factory=dict)
    """Counts from `stride report`."""
    reports: int = 0
    """Those that a timer brought about."""


class TrialDelayed(Fact, frozen=True):
    """By the provider. The trial gets these seconds back."""

    number: int
    seconds: float


class Subject(Record, frozen=True):
    """All that a result is true of."""

    model: str
    tools: str
    release: str
    work_class: str


class ProfilePromoted(Fact, frozen=True):
    """`profile` differs from `over` in one layer."""

    subject: Subject
    profile: Profile
    over: Profile
    cheaper: bool
    """It was the same for less, and not better."""
    usual_failures: float
    """The share of real runs that would fail if nothing had changed."""
    evidence: str = ""
    evaluations: tuple[str, ...] = ()
    served: tuple[str, ...] = ()


class ProfileRolledBack(Fact, frozen=True):
    """The promotion of `profile` ends, and with it those that built on it."""

    subject: Subject
    profile: Profile
    reason: str


EvaluationEvent = EvaluationBegan | TrialScored | TrialDelayed
AdaptationEvent = ProfilePromoted | ProfileRolledBack
