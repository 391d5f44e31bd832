"""What a user can set. A session stores its settings, so this is a stored format: a new field needs a default."""

import re
from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum
from typing import Annotated, Any, Literal, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct

from longstride.errors import UsageError


class Mode(StrEnum):
    READ_ONLY = "read-only"
    ASK = "ask"
    AUTO = "auto"


class Backend(StrEnum):
    BUBBLEWRAP = "bubblewrap"
    LANDLOCK = "landlock"
    SEATBELT = "seatbelt"
    NONE = "none"


_ADDRESS = r"[a-z][a-z0-9+.-]*://[!-~]+"
_COMMAND, _NOT_BLANK, _LOAN = r"^\s*[^\s\0][^\0]*$", r"\S", r"^\w+=\S+$"
_IN_WORDS = {_COMMAND: "a command", _NOT_BLANK: "some text", _LOAN: "NAME=HOST"}

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Moment = Literal["before_tool", "after_tool", "stop", "gate", "goal"]
Transport = Literal["stdio", "http", "sse"]
WorkClass = Literal["investigation", "change", "research", "operations"]
Count = Annotated[int, Meta(gt=0, le=2**53)]
Amount = Annotated[float, Meta(gt=0, le=1e12)]
Port = Annotated[int, Meta(gt=0, lt=65536)]
Command = Annotated[str, Meta(pattern=_COMMAND, max_length=10_000)]


class Check(Struct, frozen=True, omit_defaults=True):
    command: Annotated[str, Meta(pattern=_NOT_BLANK)]
    name: str | None = None
    quick: bool = False
    timeout: Amount = 1800
    junit: tuple[str, ...] = ()
    allow_hosts: tuple[str, ...] = ()
    allow_local: tuple[str, ...] = ()
    add_dirs: tuple[str, ...] = ()
    outside: bool = False
    resource: str | None = None
    """What it needs to itself, such as a test database."""


class Hook(Struct, frozen=True, omit_defaults=True):
    on: Moment
    command: Command
    tools: str | None = None
    """Globs, with `|` between them."""
    timeout: Amount = 60
    sandboxed: bool = False

    def __post_init__(self) -> None:
        if self.tools is not None and not self.on.endswith("_tool"):
            raise ValueError(f"a `{self.on}` hook takes no `tools`")


class Login(Struct, frozen=True, omit_defaults=True):
    """For an OAuth server that does not register clients by itself."""

    client_id: str | None = None
    client_secret: str | None = None
    callback_port: Port | None = None
    scopes: tuple[str, ...] = ()


class Server(Struct, frozen=True, omit_defaults=True):
    """An MCP server: a program, or an address."""

    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = {}
    type: Transport | None = None
    oauth: Login = Login()
    allow: tuple[str, ...] = ()
    """Globs of its tools that need no gate."""
    timeout: Amount = 300
    start_timeout: Amount = 30
    disabled: bool = False

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError("it needs either `command` or `url`")
        if self.type and (self.type == "stdio") != bool(self.command):
            raise ValueError(f"the type `{self.type}` needs `{'command' if self.url else 'url'}`")


class Profile(Struct, frozen=True, omit_defaults=True):
    """The stride of each layer. It grants nothing."""

    effect: Literal["programs", "single"] = "programs"
    delivery: Literal["standard", "fine"] = "standard"
    authority: Literal["events", "periodic"] = "events"

    @property
    def name(self) -> str:
        """As `--profile` takes it."""
        return ",".join(msgspec.to_builtins(self).values()) or "default"


LAYERS: dict[str, tuple[str, ...]] = {name: get_args(kind) for name, kind in Profile.__annotations__.items()}
"""What each layer can be, the default first."""


class Settings(Struct, frozen=True, omit_defaults=True):
    model: str | None = None
    base_url: str | None = None
    effort: Effort | None = None
    key_command: str | None = None
    context_window: Count | None = None
    images: bool | None = None
    stall_seconds: Amount = 300
    retries: Annotated[int, Meta(ge=0, le=1000)] = 6
    compact: bool = True
    agent_command: Command | None = None
    """Another agent, which does the work in place of a model."""

    checks: tuple[Check, ...] = ()
    hidden_checks: tuple[Check, ...] = ()
    no_check: bool = False
    protect: tuple[str, ...] = ()
    unprotect: tuple[str, ...] = ()
    require_verified: bool = False

    max_steps: Count | None = None
    max_tokens: Count | None = None
    max_cost: Amount | None = None
    max_time: Amount | None = None
    max_agents: Count | None = None
    agents_at_once: Annotated[int, Meta(gt=0, le=128)] | None = None

    profile: Profile | None = None
    adapt: bool = False
    """With no `profile`, take the one that evaluations have promoted for this model and `work_class`."""
    work_class: WorkClass | None = None
    report_every: Amount = 600
    """Seconds between a goal's reports, in the `periodic` profile."""
    pin_model: bool = False
    """Stop when the provider answers with another model than was asked for."""

    mode: Mode = Mode.AUTO
    plan: bool = False
    sandbox: Annotated[str, Meta(pattern=f"^({'|'.join(Backend)}|{_ADDRESS})\\Z", max_length=1000)] | None = None
    """A `Backend`, or the address of another machine."""
    remote_lease: Annotated[float, Meta(gt=0, le=366 * 86400)] = 3 * 86400
    """Seconds for which that machine keeps a workspace's folder after its last use."""
    allow_hosts: tuple[str, ...] = ()
    allow_local: tuple[str, ...] = ()
    add_dirs: tuple[str, ...] = ()
    publish: tuple[Port, ...] = ()
    lend: tuple[Annotated[str, Meta(pattern=_LOAN)], ...] = ()

    language_servers: dict[str, str] = {}
    """A command for a language, in place of the usual one. An empty command turns its server off."""
    browser: str | None = None
    browser_profile: str | None = None

    setup: str | None = None
    """Makes a goal's checkout or another machine's mirror ready, and runs again when a lock file changes."""

    # These are read afresh by each run, and never stored: they may hold secrets, and trust can be taken back.
    hooks: tuple[Hook, ...] = ()
    mcp_servers: dict[str, Server] = {}
    search_url: str | None = None
    webhook: str | None = None
    """Told of a goal's gates and endings."""

    @property
    def remote(self) -> str | None:
        """The address of the machine that runs the commands, if it is not this one."""
        return self.sandbox if self.sandbox and "://" in self.sandbox else None


def as_declared(settings: Settings, commands: Iterable[str]) -> tuple[Check, ...]:
    """Checks for these commands. One that the user has declared keeps its time limit and its grants."""
    declared = {check.command: check for check in settings.checks}
    return tuple(declared.get(command) or Check(command) for command in dict.fromkeys(commands))


CEILINGS = ("max_steps", "max_tokens", "max_cost", "max_time")
_DURATIONS = {"max_time", "remote_lease", "report_every", "stall_seconds", "timeout", "start_timeout"}
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "": 1}
_CHOICES: dict[str, Collection[str]] = {
    "mode": tuple(Mode),
    "effort": get_args(Effort),
    "work_class": get_args(WorkClass),
    "on": get_args(Moment),
    "type": get_args(Transport),
}
S = TypeVar("S", bound=Struct)


def ceiling_reached(limits: Struct, steps: int, tokens: int, cost: float | None, seconds: float) -> str | None:
    """Its flag. `limits` are a session's settings, or a goal's budget."""
    for key, spent in zip(CEILINGS, (steps, tokens, cost or 0, seconds), strict=True):
        if (ceiling := getattr(limits, key)) is not None and spent >= ceiling:
            return "--" + key.replace("_", "-")
    return None


def updated(settings: Settings, values: Mapping[str, Any], source: str) -> Settings:
    """`settings` with `values` laid over them. `source` says, in an error, where the values came from."""
    try:
        given = converted(values, Settings)
    except ValueError as error:
        raise UsageError(f"{source}: {error}.") from error
    return msgspec.structs.replace(settings, **{key: getattr(given, key) for key in map(spelt, values)})


def converted(values: Any, kind: type[S], where: str = "") -> S:
    """Raises a ValueError that says what is wrong, and `where`."""
    try:
        if not isinstance(values, Mapping):
            raise ValueError(f"it must be a table with keys such as {', '.join(kind.__struct_fields__[:2])}")
        return msgspec.convert(tidy(values, kind), kind, strict=False)
    except ValueError as error:
        cause = re.sub(r"(?s)^(.*) - at `\$\.(.*)`", r"`\2` is wrong. \1", str(error))
        for pattern, words in _IN_WORDS.items():
            cause = cause.replace(f"`str` matching regex {pattern!r}", words)
        raise ValueError(f"{where and f'in {where}, '}{cause}{_choices(cause)}") from error


def spelt(key: str) -> str:
    return key.lower().replace("-", "_")


def tidy(values: Mapping[str, Any], kind: type[Struct]) -> dict[str, Any]:
    """From the forms that people write (one value for a list, `90m`, other letter case) to the stored ones."""
    defaults = dict(zip(reversed(kind.__struct_fields__), reversed(kind.__struct_defaults__), strict=False))
    result = {}
    for key, value in ((spelt(key), value) for key, value in values.items()):
        if key not in kind.__struct_fields__:
            raise ValueError(f"there is no setting `{key}`{nearest(key, kind.__struct_fields__)}")
        if defaults.get(key) == () and not isinstance(value, list | tuple):
            value = [value]
        if key in ("checks", "hidden_checks"):
            value = [tidy(item if isinstance(item, dict) else {"command": item}, Check) for item in value]
        elif key == "hooks":
            value = [msgspec.to_builtins(converted(it, Hook, f"hook {n}")) for n, it in enumerate(value, 1)]
        elif key == "mcp_servers" and isinstance(value, Mapping):
            value = {name: msgspec.to_builtins(server_from(name, it)) for name, it in value.items()}
        elif key == "profile" and isinstance(value, str):
            value = msgspec.to_builtins(profile_named(value))
        elif key == "oauth":
            value = msgspec.to_builtins(converted(value, Login, "oauth"))
        elif key in ("allow_local", "add_dirs", "args"):
            value = [str(item) for item in value]
        elif key in ("env", "headers") and isinstance(value, Mapping):
            value = {name: str(it).lower() if isinstance(it, int | float) else it for name, it in value.items()}
        elif key == "tools" and isinstance(value, list):
            value = "|".join(map(str, value))
        elif key in _DURATIONS and isinstance(value, str):
            value = seconds(value)
        elif key == "sandbox" and isinstance(value, str):
            value = _sandbox_named(value)
        elif key in _CHOICES and isinstance(value, str):
            value = spelt(value) if key == "on" else re.sub("^streamable.?", "", value.lower())
        result[key] = value
    return result


def _sandbox_named(name: str) -> str:
    scheme, is_address, rest = name.partition("://")
    if re.match(r"[^/@]*:[^/]*@", rest):
        raise ValueError("`sandbox` is stored with each session, so its address cannot hold a password. Use a key")
    tidied = scheme.lower() + is_address + rest
    if tidied not in tuple(Backend) and not (re.fullmatch(_ADDRESS, tidied) and not rest.startswith("-")):
        raise ValueError(f"`sandbox` cannot be {name[:80]!r}; choose one of {', '.join(Backend)}, ssh://HOST")
    return tidied


def profile_named(name: str) -> Profile:
    chosen: dict[str, Any] = {}
    for word in re.split(r"[\s,+]+", name.strip().lower()):
        layer = next((layer for layer, words in LAYERS.items() if word in words), None)
        if word != "default" and (not layer or chosen.setdefault(layer, word) != word):
            choices = "; ".join(" or ".join(words) for words in LAYERS.values())
            raise ValueError(f"`{name[:60]}` is no profile. Join at most one of each with commas: {choices}")
    return Profile(**chosen)


def server_from(name: str, values: Any) -> Server:
    if not re.fullmatch(r"[\w@][\w@./: -]{0,63}", name):
        raise ValueError(f"{name[:70]!r} cannot name a server; use up to 64 letters, digits, `-` and `_`")
    return converted(values, Server, f"the server `{name}`")


def seconds(duration: str) -> float:
    text = duration.lower().replace(" ", "")
    if not re.fullmatch(r"(\d+(\.\d+)?[dhms])+|\d+(\.\d+)?", text):
        raise ValueError(f"`{duration}` is not a length of time; write it like 45s, 90m or 1h30m")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(r"([\d.]+)([dhms]?)", text))


def nearest(word: str, known: Collection[str]) -> str:
    import difflib

    close = difflib.get_close_matches(word, known, n=1)
    return f"; the nearest is `{close[0]}`" if close else ""


def _choices(cause: str) -> str:
    for key, values in _CHOICES.items():
        if cause.startswith(f"`{key}`"):
            return f"; choose one of {', '.join(values)}"
    return ""
