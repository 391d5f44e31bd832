"""A tool states its name, arguments and reach once. Its schema and its place in each mode follow from that."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, ClassVar, TypeVar

import msgspec

from longstride.journal.blobs import Blobs
from longstride.journal.records import Call, FileIntent, Observation, Proof, Status
from longstride.models.conversation import ToolSpec
from longstride.policy.permissions import Action
from longstride.policy.secrets import Secrets
from longstride.settings import Mode, nearest
from longstride.text import one_line
from longstride.workspace.workspace import Level, Workspace


class Reach(Enum):
    READ = auto()
    """Changes nothing, so it runs beside other reads, and again after a crash."""
    WRITE = auto()
    """Changes one file, so a crash is settled by that file's content."""
    COMMAND = auto()
    """Could do anything, so it is never run twice."""
    RUNTIME = auto()
    """Asks the runtime for something. It runs alone, and again after a crash."""


class ToolError(Exception):
    """The call failed. The message tells the model what to do next."""


@dataclass(frozen=True)
class Context:
    workspace: Workspace
    blobs: Blobs
    secrets: Secrets
    seen: Mapping[str, str]
    """The hash of each file as the model last saw it."""
    since: float
    """When the session began."""
    run_checks: Callable[[], Awaitable[Proof]]
    denied_hosts: list[str] = field(default_factory=list)
    """What the proxy has turned down, until a command's result tells of it."""
    number: int = 0
    """Of this effect in its session."""
    level: Level = Level.CONFINED
    answer: str = ""
    """What the user said at this call's gate."""


class Tool(msgspec.Struct, forbid_unknown_fields=True):
    """The docstring of a tool is its description, and every byte of it is paid for on every request."""

    reach: ClassVar[Reach]

    def action(self, context: Context) -> Action:
        """What the policy is to judge."""
        return None

    def intent(self, context: Context) -> FileIntent | None:
        return None

    async def run(self, context: Context) -> Observation:
        raise NotImplementedError


T = TypeVar("T", bound=type[Tool])
_TOOLS: dict[str, type[Tool]] = {}


def register(reach: Reach) -> Callable[[T], T]:
    def add(tool: T) -> T:
        tool.reach = reach
        _TOOLS[tool.__name__.lower()] = tool
        return tool

    return add


def offered(mode: Mode) -> dict[str, type[Tool]]:
    return {name: tool for name, tool in _TOOLS.items() if mode is not Mode.READ_ONLY or tool.reach is not Reach.WRITE}


def specs(mode: Mode) -> list[ToolSpec]:
    return [
        ToolSpec(name, " ".join((inspect.getdoc(tool) or "").split()), _schema(tool))
        for name, tool in offered(mode).items()
    ]


def parse(call: Call, mode: Mode) -> Tool:
    tools = offered(mode)
    name = call.name.strip().lower()
    if name not in tools:
        why = "is not available in read-only mode" if name in _TOOLS else f"does not exist{nearest(name, tools)}"
        raise ToolError(f"The tool `{one_line(call.name, 60)}` {why}. The tools are: {', '.join(tools)}.")
    tool = tools[name]
    try:
        arguments = msgspec.json.decode(call.arguments, type=dict[str, Any])
        # Some models send every optional argument, as null.
        return msgspec.convert({key: it for key, it in arguments.items() if it is not None}, tool, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        takes = ", ".join(tool.__struct_encode_fields__) or "nothing"
        raise ToolError(f"Bad arguments: {one_line(str(error), 200)}. `{name}` takes: {takes}.") from error


def render(observation: Observation) -> str:
    """The envelope as the model reads it."""
    lines = [f"[{observation.status}] {observation.summary}", observation.body]
    return "\n".join(filter(None, [*lines, observation.rest and f"[cut] {observation.rest}"]))


def failed(error: ToolError | OSError) -> Observation:
    summary, _, body = (str(error) if isinstance(error, ToolError) else error.strerror or str(error)).partition("\n")
    return Observation(Status.FAILED, summary, body)


def _schema(tool: type[Tool]) -> dict[str, Any]:
    """Types alone: leaving an argument out already says null, and some providers refuse the rest."""
    _, definitions = msgspec.json.schema_components([tool])
    schema, properties = definitions[tool.__name__], {}
    for name, full in schema["properties"].items():
        kind = next(option for option in full.get("anyOf", [full]) if option.get("type") != "null")
        properties[name] = {"type": "string"} | {key: kind[key] for key in ("type", "enum", "items") if key in kind}
    return {"type": "object", "properties": properties, "required": schema["required"]}
