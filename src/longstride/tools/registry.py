"""A tool states its name, arguments and reach once. Its schema and its place in each mode follow from that."""

import functools
import inspect
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast

import msgspec
from msgspec import Struct, field

from longstride.journal.blobs import Blobs
from longstride.journal.records import Call, FileIntent, Observation, Proof, Status
from longstride.models.conversation import ToolSpec
from longstride.policy.permissions import Action
from longstride.policy.proxy import Proxy
from longstride.policy.secrets import Secrets
from longstride.settings import Mode, Settings, nearest
from longstride.text import one_line
from longstride.workspace.programs import Programs
from longstride.workspace.workspace import Level, Workspace

if TYPE_CHECKING:
    from longstride.tools.servers import Servers

OF_A_SERVER = "SERVER.TOOL"
"""Stands for all tools of MCP servers, which are known only once a server runs."""


class Reach(Enum):
    READ = auto()
    """Changes nothing, so it runs beside other reads, and again after a crash."""
    WRITE = auto()
    """Changes files that it names beforehand, so a crash is settled by their content."""
    COMMAND = auto()
    """Could do anything, so it is never run twice."""
    RUNTIME = auto()
    """Asks the runtime for something. It runs alone, and again after a crash."""
    PROGRAM = auto()
    """Makes calls of its own, each an effect. After a crash it runs again, and those that were made are replayed."""
    AGENT = auto()
    """Gives a task to another agent. It runs beside its kind, and after a crash waits for that same agent."""


class ToolError(Exception):
    """The call failed. The message tells the model what to do next."""


class Gear:
    """What tools keep running from one call to the next, such as a browser."""

    async def close(self) -> None: ...


G = TypeVar("G", bound=Gear)


class Kit:
    """A run's gear: at most one of each kind, made when first needed and closed with the run."""

    def __init__(self, host: "Kit | None" = None) -> None:
        self._gear: dict[type[Gear], Gear] = {}
        self.shared: Kit = host.shared if host else self
        """That of all agents who work on the same files."""

    def get(self, kind: type[G], make: Callable[[], G]) -> G:
        if kind not in self._gear:
            self._gear[kind] = make()
        return cast(G, self._gear[kind])

    async def close(self) -> None:
        async with AsyncExitStack() as stack:
            while self._gear:
                stack.push_async_callback(self._gear.popitem()[1].close)


class Context(Struct, frozen=True, kw_only=True):
    workspace: Workspace
    blobs: Blobs
    secrets: Secrets
    seen: Mapping[str, str]
    """The hash of each file as the model last saw it."""
    since: float
    """When the session began."""
    run_checks: Callable[[], Awaitable[Proof]]
    session: str
    goal: str | None
    overseer: object
    """What stands above the session, for the tools that its own package registers."""
    mode: Mode
    denied_hosts: list[str] = field(default_factory=list)
    """What the proxy has turned down, until a command's result tells of it."""
    number: int = 0
    """Of this effect in its session."""
    level: Level = Level.CONFINED
    answer: str = ""
    """What the user said at this call's gate."""
    settings: Settings
    """The session's, with those that are never stored."""
    proxy: Callable[[Sequence[str]], Proxy]
    """The network policy, with some more hosts allowed."""
    programs: Programs
    servers: "Servers"
    kit: Kit
    notice: Callable[[str], None]
    """Tells the user, once."""
    caller: Any
    """The run, for the tools that `agent` and the packages above it register."""
    call: str = ""
    for_program: bool = False
    """The result is a whole value, and no text for the model."""

    def keep(self, value: object) -> str:
        """For `Observation.value`. Its texts must have been masked."""
        return self.blobs.put(msgspec.json.encode(value))


class Tool(msgspec.Struct, forbid_unknown_fields=True):
    """The docstring of a tool is its description, and every byte of it is paid for on every request."""

    reach: ClassVar[Reach]
    known_as: ClassVar[str]

    @classmethod
    def fits(cls, context: Context) -> bool:
        """Whether a search should find this rare tool."""
        return True

    def as_called(self) -> tuple[str, dict[str, Any]]:
        """Its name and arguments, however the model spelt them."""
        return self.known_as, msgspec.to_builtins(self)

    async def prepare(self, context: Context) -> None:
        """Find out what `action` needs to know. This is no effect, and comes before the policy."""

    def action(self, context: Context) -> Action:
        """What the policy is to judge."""
        return None

    def parts(self, context: Context) -> list[tuple["Tool", Action]]:
        """The calls that this one stands for. The policy and the user's hooks see each as if it were made by itself."""
        return []

    def intent(self, context: Context) -> FileIntent | None:
        return None

    async def run(self, context: Context) -> Observation:
        raise NotImplementedError


T = TypeVar("T", bound=type[Tool])
_TOOLS: dict[str, type[Tool]] = {}
_RARE: dict[str, type[Tool]] = {}


def register(reach: Reach, *, rare: bool = False, name: str = "") -> Callable[[T], T]:
    """A `rare` tool costs no schema on each request. The model finds and calls it through `use`."""

    def add(tool: T) -> T:
        tool.reach, tool.known_as = reach, name or tool.__name__.lower()
        (_RARE if rare else _TOOLS)[tool.known_as] = tool
        return tool

    return add


def offered(mode: Mode) -> dict[str, type[Tool]]:
    return _in_mode(_TOOLS, mode)


def rare(mode: Mode) -> dict[str, type[Tool]]:
    return _in_mode(_RARE, mode)


@functools.cache
def specs(mode: Mode, *, programs: bool = True) -> list[ToolSpec]:
    return [spec(name, tool) for name, tool in offered(mode).items() if programs or tool.reach is not Reach.PROGRAM]


def has_programs(settings: Settings) -> bool:
    return not settings.profile or settings.profile.effect == "programs"


def reach_of(call: Call) -> Reach | None:
    try:
        return parse(call, Mode.AUTO).reach
    except ToolError:
        return None


def spec(name: str, tool: type[Tool]) -> ToolSpec:
    return ToolSpec(name, " ".join((inspect.getdoc(tool) or "").split()), _schema(tool))


def parse(call: Call, mode: Mode) -> Tool:
    """A call through `use` becomes the tool that it names."""
    name = call.name.strip()
    served = "." in name or name.startswith("mcp__")
    tools = offered(mode) | rare(mode)
    if not (tool := tools.get(OF_A_SERVER if served else name.lower())):
        raise unknown(name, mode)
    try:
        arguments = msgspec.json.decode(call.arguments, type=dict[str, Any])
        if served:  # Claude Code's spelling is in the skills and commands that people bring along
            name = name[5:].replace("__", ".", 1) if name.startswith("mcp__") else name
            return msgspec.convert({"name": name, "arguments": arguments}, tool)
        if tool.known_as == "use" and isinstance(inner := arguments.get("name"), str) and inner:
            beside = {key: it for key, it in arguments.items() if key != "name" and it not in (None, "")}
            given = arguments["arguments"] or {} if "arguments" in arguments else beside
            return parse(Call(call.id, inner, given if isinstance(given, str) else json.dumps(given)), mode)
        # Some models send every optional argument, as null.
        return msgspec.convert({key: it for key, it in arguments.items() if it is not None}, tool, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        takes = "a JSON object" if served else ", ".join(tool.__struct_encode_fields__) or "nothing"
        raise ToolError(f"Bad arguments: {one_line(str(error), 200)}. `{one_line(name)}` takes: {takes}.") from error


def unknown(name: str, mode: Mode) -> ToolError:
    if name.lower() in _TOOLS | _RARE:
        why = "is not available in read-only mode"
    else:
        why = f"does not exist{nearest(name.lower(), offered(mode) | rare(mode))}"
    return ToolError(
        f"The tool `{one_line(name, 60)}` {why}. The tools are: {', '.join(offered(mode))}. `use` finds more."
    )


def render(observation: Observation) -> str:
    """The envelope as the model reads it."""
    lines = [f"[{observation.status}] {observation.summary}", observation.body]
    return "\n".join(filter(None, [*lines, observation.rest and f"[cut] {observation.rest}"]))


def failed(error: ToolError | OSError) -> Observation:
    summary, _, body = (str(error) if isinstance(error, ToolError) else error.strerror or str(error)).partition("\n")
    return Observation(Status.FAILED, summary, body)


def _in_mode(tools: Mapping[str, type[Tool]], mode: Mode) -> dict[str, type[Tool]]:
    return {name: tool for name, tool in tools.items() if mode is not Mode.READ_ONLY or tool.reach is not Reach.WRITE}


def _schema(tool: type[Tool]) -> dict[str, Any]:
    """Types alone: leaving an argument out already says null, and some providers refuse the rest."""
    _, definitions = msgspec.json.schema_components([tool])
    schema, properties = definitions[tool.__name__], {}
    for name, full in schema["properties"].items():
        kind = next(option for option in full.get("anyOf", [full]) if option.get("type") != "null")
        properties[name] = {"type": "string"} | {key: kind[key] for key in ("type", "enum", "items") if key in kind}
    return {"type": "object", "properties": properties, "required": schema["required"]}
