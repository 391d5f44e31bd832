"""Everything that can be in the journal. A stored format, under the same rule as `records.py`."""

import re

from msgspec import Struct

from longstride.journal.records import (
    CheckRun,
    Decision,
    FileIntent,
    Observation,
    Outcome,
    Permission,
    Proof,
    Reply,
)
from longstride.settings import Settings


def _tag(name: str) -> str:
    return re.sub("(?<=.)(?=[A-Z])", "_", name).lower()


class _Event(Struct, frozen=True, omit_defaults=True, tag=_tag):
    pass


# A session's stream. Only the process that holds the session appends to it.


class SessionStarted(_Event, frozen=True):
    """The opening prompt is stored whole, so that a later version or an edited AGENTS.md does not change it."""

    root: str
    cwd: str
    task: str
    system: str
    preface: str


class RunStarted(_Event, frozen=True):
    settings: Settings


class Forked(_Event, frozen=True):
    """What comes before this was copied from `parent`."""

    parent: str
    step: int


class SettingsChanged(_Event, frozen=True):
    settings: Settings


class Snapshotted(_Event, frozen=True):
    """The files as a run found them. `baseline` is what proofs compare with."""

    tree: str
    baseline: str
    refs: dict[str, str] = {}


class UserSaid(_Event, frozen=True):
    text: str


class RuntimeSaid(_Event, frozen=True):
    """`reason` is one of `agent.session.Reason`."""

    text: str
    reason: str


class Replied(_Event, frozen=True):
    reply: Reply


class EffectStarted(_Event, frozen=True):
    """The intent, on disk before anything happens. `tree` is the files just before, if it may change any."""

    call: str
    tree: str | None = None
    file: FileIntent | None = None


class EffectEnded(_Event, frozen=True):
    """The receipt."""

    call: str
    observation: Observation
    tree: str | None = None


class Gated(_Event, frozen=True):
    """`about` is a call's id, or the contents of altered tests."""

    gate: str
    about: str


class Refused(_Event, frozen=True):
    call: str
    reason: str


class HostDecided(_Event, frozen=True):
    host: str
    port: int
    allowed: bool
    reason: str


class CheckRan(_Event, frozen=True):
    run: CheckRun


class Proved(_Event, frozen=True):
    """`claim` is false when the model only asked for the checks."""

    proof: Proof
    claim: bool = True


class RunEnded(_Event, frozen=True):
    outcome: Outcome
    answer: str | None = None
    reason: str | None = None
    handoff: str | None = None
    tree: str | None = None
    changed: tuple[str, ...] = ()
    left_out: tuple[str, ...] = ()
    refs: dict[str, str] | None = None


class Undone(_Event, frozen=True):
    """Written before the files are, so that an undo that is cut short can be run again or taken back."""

    before: str
    after: str
    step: int | None
    """The step that the files went back to; `None` when an undo was itself undone."""


# A gate's stream: opened by a session, answered once by any process.


class GateOpened(_Event, frozen=True):
    """With no `permissions` it is a question, and takes any text."""

    session: str
    root: str
    question: str
    permissions: tuple[Permission, ...] = ()
    detail: str = ""


class GateAnswered(_Event, frozen=True):
    decision: Decision
    text: str = ""


# A workspace's stream of grants.


class Granted(_Event, frozen=True):
    id: str
    permission: Permission
    session: str | None = None


class Revoked(_Event, frozen=True):
    id: str


Event = (
    SessionStarted
    | RunStarted
    | Forked
    | SettingsChanged
    | Snapshotted
    | UserSaid
    | RuntimeSaid
    | Replied
    | EffectStarted
    | EffectEnded
    | Gated
    | Refused
    | HostDecided
    | CheckRan
    | Proved
    | RunEnded
    | Undone
    | GateOpened
    | GateAnswered
    | Granted
    | Revoked
)
