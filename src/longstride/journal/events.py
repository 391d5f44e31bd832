"""Everything that can be in the journal. A stored format, under the same rule as `records.py`."""

import re
from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from longstride.journal.records import (
    Brief,
    Call,
    Candidate,
    CheckRun,
    Decision,
    FileIntent,
    Image,
    Observation,
    Order,
    Outcome,
    Permission,
    Proof,
    Reply,
    Script,
    Swap,
    Usage,
)
from longstride.settings import Settings


def _tag(name: str) -> str:
    return re.sub("(?<=.)(?=[A-Z])", "_", name).lower()


class Fact(Struct, frozen=True, omit_defaults=True, tag=_tag):
    pass


# A session's stream. Only the process that holds the session appends to it.


class SessionStarted(Fact, frozen=True):
    """The opening prompt is stored whole, so that a later version or an edited AGENTS.md does not change it."""

    root: str
    cwd: str
    task: str
    system: str
    preface: str
    images: tuple[Image, ...] = ()
    goal: str | None = None
    todo: str | None = None
    origin: str | None = None
    """The user's workspace, where `root` is a checkout of it."""
    briefing: str = ""
    """The part of the preface that another agent is told."""
    parent: str | None = None
    """The session that started this one as its agent."""
    berth: str | None = None
    """The slot's own path, where `root` is a checkout that was lent."""


class RunStarted(Fact, frozen=True):
    settings: Settings
    assignment: int = 0
    """Which of its parent's tasks an agent is working on, from 1."""
    version: str = ""
    prompt: str = ""
    """The hash of the system prompt."""
    tools: str = ""
    """The hash of the tools' descriptions and schemas."""


class Forked(Fact, frozen=True):
    """What comes before this was copied from `parent`."""

    parent: str
    step: int


class SettingsChanged(Fact, frozen=True):
    settings: Settings


class Snapshotted(Fact, frozen=True):
    """The files as a run found them. `baseline` is what proofs compare with."""

    tree: str
    baseline: str
    refs: dict[str, str] = {}
    checkout: bool = False
    """From here on, an agent works in a checkout of its own."""


class Packed(Fact, frozen=True):
    """For other machines: the `blob` is a git pack of what `trees` hold beyond the files of `commit`, and beyond the
    earlier packs of this stream. A goal's stream holds these too."""

    trees: tuple[str, ...]
    blob: str | None = None
    commit: str | None = None


class Placed(Fact, frozen=True):
    """The session goes on in a checkout that `machine` has just filled. `note` tells the model, if it must know."""

    machine: str
    root: str
    note: str = ""


class UserSaid(Fact, frozen=True):
    """One that is `mailed` was first in the session's mail stream, which any process may append to."""

    text: str
    images: tuple[Image, ...] = ()
    mailed: bool = False
    sender: str | None = None
    """Set where it is a parent agent who speaks, and no person."""


class RuntimeSaid(Fact, frozen=True):
    """`reason` is one of `agent.session.Reason`."""

    text: str
    reason: str


class Replied(Fact, frozen=True):
    reply: Reply


class Claimed(Fact, frozen=True):
    """Another agent's run has ended, and the checks are to judge it. With no `exit_code`, it ran out of time."""

    text: str
    exit_code: int | None
    strayed: tuple[str, ...] = ()
    """What changed in the user's own files, while nothing did in its checkout."""


class Pruned(Fact, frozen=True):
    """Bulky content gave way to pointers. `last_output` is the highest number in use, `tokens` the size before."""

    swaps: tuple[Swap, ...]
    last_output: int
    tokens: int


class Compacted(Fact, frozen=True):
    """A step whose reply is a summary. It and `note` replace the messages before the part `kept`, or all of them.

    With no `note` the reply was no usable summary: it is paid for, and changes nothing.
    """

    reply: Reply
    note: str = ""
    kept: int | None = None
    last_output: int = 0
    tokens: int = 0


class Overflowed(Fact, frozen=True):
    """The provider refused a request of about `tokens`. `window` is what that showed, if it was news."""

    tokens: int
    window: int | None = None


class Substituted(Fact, frozen=True):
    """Another model answered than was asked for. A goal's stream holds these too."""

    asked: str
    served: str


class Called(Fact, frozen=True):
    """A call that the pending call `program` makes. Its intent and receipt follow, and the model sees neither."""

    call: Call
    program: str
    line: int = 0


class EffectStarted(Fact, frozen=True):
    """The intent, on disk before anything happens. `tree` is the files just before, if it may change any."""

    call: str
    tree: str | None = None
    file: FileIntent | None = None


class EffectEnded(Fact, frozen=True):
    """The receipt."""

    call: str
    observation: Observation
    tree: str | None = None


class Gated(Fact, frozen=True):
    """`about` is a call's id, or the contents of altered tests."""

    gate: str
    about: str


class Refused(Fact, frozen=True):
    call: str
    reason: str


class HostDecided(Fact, frozen=True):
    host: str
    port: int
    allowed: bool
    reason: str


class CheckRan(Fact, frozen=True):
    run: CheckRun


class Proved(Fact, frozen=True):
    """`claim` is false when the model only asked for the checks."""

    proof: Proof
    claim: bool = True


class RunEnded(Fact, frozen=True):
    outcome: Outcome
    answer: str | None = None
    reason: str | None = None
    handoff: str | None = None
    tree: str | None = None
    changed: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    refs: dict[str, str] | None = None
    partial: str = ""
    """What had come of a reply that was interrupted."""
    jobs: tuple[int, ...] = ()
    """Left running for the next turn."""
    retry_after: float | None = None
    """Set when the error is an outage: the seconds that the provider asked for, or 0."""


class Undone(Fact, frozen=True):
    """Written before the files are, so that an undo that is cut short can be run again or taken back."""

    before: str
    after: str
    step: int | None
    """The step that the files went back to; `None` when an undo was itself undone."""


# Also in a session's stream: its agents, each of which is a session of its own.


class Delegated(Fact, frozen=True):
    """An agent's task `number`, from 1. With no text, it is to go on. `key` names the call that asked, for a replay."""

    agent: str
    number: int
    key: str
    task: str
    brief: Brief
    script: Script | None = None


class Reported(Fact, frozen=True):
    """How task `number` came out. `text` is the answer, or else what went wrong."""

    agent: str
    number: int
    outcome: Outcome
    text: str = ""
    changed: tuple[str, ...] = ()
    base: str | None = None
    tree: str | None = None
    """With `base`, the work of an isolated agent that has not landed."""
    by_user: bool = False
    left_behind: tuple[str, ...] = ()
    """In its checkout, as ignored or too large."""


class Heard(Fact, frozen=True):
    """The model has been told a background agent's report."""

    agent: str
    number: int


class Charged(Fact, frozen=True):
    """All that an agent has spent so far, with its own agents."""

    agent: str
    steps: int
    tokens: int
    usage: Usage


class Changed(Fact, frozen=True):
    """The files changed on this session's behalf, by no call of its own. With equal trees they are about to."""

    before: str
    after: str
    agent: str | None = None
    file: FileIntent | None = None
    landed: bool = False
    """From the agent's own checkout."""
    spans: int | None = None
    """How many of the agent's own changes are accounted for by now, where it works on this session's files."""


# Also in a session's stream, where a script drives it.


class Scripted(Fact, frozen=True):
    script: Script


class Phased(Fact, frozen=True):
    name: str


class Recorded(Fact, frozen=True):
    """What a script's call gave, for a replay. `tree` is the files that it was true of."""

    key: str
    value: Any
    tree: str | None = None


class Delivered(Fact, frozen=True):
    """The script was given these calls' results, together. A replay keeps the order, since the script can tell it."""

    keys: tuple[str, ...]


class Returned(Fact, frozen=True):
    """`failed` is the items of pipelines that gave nothing: each one's `item` and `error`."""

    value: Any
    failed: tuple[dict[str, Any], ...] = ()


class Tried(Fact, frozen=True):
    candidate: Candidate


# A session's stream of orders, which any process may append to.


class Ordered(Fact, frozen=True):
    """The user's, to one of the session's agents; or else to the run that is under way."""

    order: Order
    agent: str | None = None


# A gate's stream: opened by a session, answered once by any process.


class GateOpened(Fact, frozen=True):
    """With no `permissions` it is a question, and takes any text."""

    session: str
    root: str
    question: str
    permissions: tuple[Permission, ...] = ()
    detail: str = ""
    goal: str | None = None
    agent: str | None = None
    """The one of that session's agents that asks."""


class GateAnswered(Fact, frozen=True):
    decision: Decision
    text: str = ""


# A workspace's stream of grants.


class Granted(Fact, frozen=True):
    id: str
    permission: Permission
    session: str | None = None


class Revoked(Fact, frozen=True):
    id: str


Event = (
    SessionStarted
    | RunStarted
    | Forked
    | SettingsChanged
    | Snapshotted
    | Packed
    | Placed
    | UserSaid
    | RuntimeSaid
    | Replied
    | Claimed
    | Pruned
    | Compacted
    | Overflowed
    | Substituted
    | Called
    | EffectStarted
    | EffectEnded
    | Gated
    | Refused
    | HostDecided
    | CheckRan
    | Proved
    | RunEnded
    | Undone
    | Delegated
    | Reported
    | Heard
    | Charged
    | Changed
    | Scripted
    | Phased
    | Recorded
    | Delivered
    | Returned
    | Tried
    | Ordered
    | GateOpened
    | GateAnswered
    | Granted
    | Revoked
)


def copied(events: Iterable[Event]) -> int:
    """How many of them a fork took from its parent, which did that work and paid for it."""
    return max((at for at, event in enumerate(events, 1) if isinstance(event, Forked)), default=0)
