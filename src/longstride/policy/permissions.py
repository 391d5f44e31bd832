"""What an action needs, and whether a grant covers it. These are rules, with no I/O but the reading of a command."""

import shlex
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from longstride.journal.records import Permission
from longstride.policy.hosts import REGISTRIES, matches
from longstride.settings import Mode
from longstride.text import valid
from longstride.workspace.sandbox.rules import Access
from longstride.workspace.workspace import Level

if TYPE_CHECKING:
    from longstride.policy import shell


class Need(StrEnum):
    READ = "read"
    EDIT = "edit"
    """To change a file in the workspace."""
    WRITE = "write"
    """To change one beyond it."""
    COMMAND = "command"
    HAZARD = "hazard"
    OUTSIDE = "outside"
    HOST = "host"
    TESTS = "tests"
    SETTINGS = "settings"
    TOOL = "tool"
    """To call one that works outside the sandbox."""
    SCRIPT = "script"
    """To run a file of the workspace as a hook or a server, with one exact content."""
    GOAL = "goal"
    """To change what a goal must prove, may touch or may spend. It is allowed once or not at all."""
    WORKFLOW = "workflow"
    """To run one exact script, which may start many agents."""
    OPERATE = "operate"
    """To click and type on the pages of one site."""
    SUBMIT = "submit"
    """To send a form to one address, as the user whose profile the browser has."""


class Reading(Struct, frozen=True):
    path: Path
    access: Access
    near: bool
    """In the workspace, an added folder, the user's skills, or the session's own files."""


class Writing(Struct, frozen=True):
    path: Path
    access: Access
    diff: Callable[[], str]


class Running(Struct, frozen=True):
    command: str
    reading: "shell.Reading"
    outside: str | None = None
    hosts: Sequence[str] = ()


class Feeding(Struct, frozen=True):
    """Input to a running command, which for a shell or an interpreter is as good as a new command."""

    command: str
    text: str


class Asking(Struct, frozen=True):
    question: str


class Fetching(Struct, frozen=True):
    what: str
    host: str


class Calling(Struct, frozen=True):
    """A tool that the sandbox does not hold: a server's, a web search, or `gh`."""

    tool: str
    arguments: str
    read_only: bool
    """For a server's tool, this is the word of the server, which the user chose to trust."""
    allowed: bool = False
    """By the user's settings."""


class Vouching(Struct, frozen=True):
    scripts: Sequence[Permission]


class Conducting(Struct, frozen=True):
    name: str
    digest: str
    shown: str


class Browsing(Struct, frozen=True):
    wish: str
    """What a gate says after its question."""
    detail: str


class Visiting(Browsing, frozen=True):
    hosts: Sequence[str]


class Operating(Browsing, frozen=True):
    site: str
    own: bool
    """The page is a file, or comes from a server that the agent started."""


class Submitting(Browsing, frozen=True):
    request: str
    hosts: Sequence[str] = ()


Action = Reading | Writing | Running | Feeding | Asking | Fetching | Calling | Vouching | Conducting | Browsing | None
"""`None` needs no permission in any mode."""


class Refusal(Struct, frozen=True):
    reason: str


def needs(action: Action, mode: Mode, *, sandboxed: bool) -> list[Permission] | Refusal:
    match action:
        case Reading(path, Access.HIDDEN) | Writing(path, Access.HIDDEN):
            return Refusal(f"The sandbox hides {valid(str(path))}, which may hold credentials. Do without it.")
        case Reading(path, near=False) if mode is Mode.ASK:
            return [Permission(Need.READ, valid(str(path)))]
        case Writing() if mode is Mode.READ_ONLY:
            return Refusal("This session is read-only. Describe the change in your answer.")
        case Writing(path, Access.READ):
            return [Permission(Need.WRITE, valid(str(path)))]
        case Writing(path) if mode is Mode.ASK:
            return [Permission(Need.EDIT, valid(str(path)))]
        case Feeding(command, text) if mode is Mode.ASK or (mode is Mode.READ_ONLY and not sandboxed):
            return [Permission(Need.COMMAND, f"{command} <<< {shlex.quote(text)}")]
        case Fetching(_, host):
            return [Permission(Need.HOST, host)]
        case Calling(read_only=False) if mode is Mode.READ_ONLY:
            return Refusal("This session is read-only, and this tool could change something.")
        case Calling(tool, _, read_only, allowed=False) if mode is Mode.ASK or not read_only:
            return [Permission(Need.TOOL, tool)]
        case Visiting(hosts=hosts):
            return [Permission(Need.HOST, host) for host in hosts]
        case Operating(own=own) if mode is Mode.READ_ONLY and not (own and sandboxed):
            return Refusal("This session is read-only, and a click or a key on this page could change something.")
        case Operating(site=site) if mode is Mode.ASK:
            return [Permission(Need.OPERATE, site)]
        case Submitting() if mode is Mode.READ_ONLY:
            return Refusal("This session is read-only, and sends no forms.")
        case Submitting(request=request, hosts=hosts):
            return [Permission(Need.SUBMIT, request), *(Permission(Need.HOST, host) for host in hosts)]
        case Vouching(scripts):
            return list(scripts)
        case Conducting(name, digest):
            return [Permission(Need.WORKFLOW, f"{name} {digest}")]
        case Running(command, reading, outside, hosts):
            if mode is Mode.READ_ONLY and (outside or reading.hazard or not (sandboxed or reading.read_only)):
                return Refusal("This session is read-only, and this command could change something.")
            if outside:
                return [Permission(Need.OUTSIDE, command)]
            wanted = [Permission(Need.HOST, host) for host in hosts]
            if reading.hazard:
                return [Permission(Need.HAZARD, command), *wanted]
            return [Permission(Need.COMMAND, command)] * (mode is Mode.ASK and not reading.read_only) + wanted
    return []


def level(action: Action) -> Level:
    """Where a command runs once it has all that it needs."""
    if isinstance(action, Running) and action.outside:
        return Level.OUTSIDE
    return Level.APPROVED if isinstance(action, Running) and action.reading.hazard else Level.CONFINED


def covered(need: Permission, grants: Iterable[Permission]) -> bool:
    return any(grant.kind == need.kind and _covers(grant, need) for grant in grants)


def _covers(grant: Permission, need: Permission) -> bool:
    if grant.subject == need.subject:
        return True
    if grant.kind == Need.HOST:
        return need.subject != REGISTRIES and matches(grant.subject, need.subject)
    if not grant.prefix:
        return grant == Permission(Need.EDIT, "*")
    from longstride.policy import shell

    return shell.matches_prefix(need.subject, grant.prefix)


def remembered(need: Permission) -> Permission:
    """What "for the session" and "always" grant: as wide as is useful, and no wider than the user was shown."""
    from longstride.policy import shell

    if need.kind == Need.EDIT:
        return Permission(Need.EDIT, "*")
    if need.kind in (Need.COMMAND, Need.OUTSIDE) and (prefix := shell.grant_prefix(need.subject)):
        return Permission(need.kind, need.subject, prefix)
    return need


def describe(permission: Permission) -> str:
    subject = permission.subject
    command = f"commands that start with `{' '.join(permission.prefix)}`" if permission.prefix else f"`{subject}`"
    return {
        Need.READ: f"read {subject}",
        Need.EDIT: "change files in the workspace" if subject == "*" else f"change {subject}",
        Need.WRITE: f"write {subject}, which the sandbox protects",
        Need.COMMAND: f"run {command}",
        Need.HAZARD: f"run {command}",
        Need.OUTSIDE: f"run {command} outside the sandbox, with your credentials",
        Need.HOST: "reach the project's package registries" if subject == REGISTRIES else f"reach {subject}",
        Need.TESTS: "count these changes as honest",
        Need.SETTINGS: f"use the project's settings as they were trusted ({subject[:12]})",
        Need.GOAL: "change the goal",
        Need.WORKFLOW: f"run the workflow {subject.rpartition(' ')[0]} ({subject.rpartition(' ')[2][:12]})",
        Need.TOOL: f"call `{subject}`, which works outside the sandbox",
        Need.OPERATE: f"click and type in the browser on {subject}",
        Need.SUBMIT: f"send `{subject}` with your browser profile",
        Need.SCRIPT: f"run {subject.rpartition(' ')[0]} as a hook or server ({subject.rpartition(' ')[2][:12]})",
    }[Need(permission.kind)]
