"""One call of a client: where its progress goes, and what its caller may not be told or be given."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from longstride.errors import UsageError
from longstride.settings import Backend, Settings
from longstride.text import valid
from longstride.workspace.sandbox import backends

_SURELY_SHOWN = 160
HIDDEN = "(a hidden check)"
_WITHHELD = "This names a hidden check, so only the user is shown it, by `stride verify` or `stride goal status`."


@dataclass(frozen=True)
class Caller:
    name: str
    progress: Callable[[str], None]
    discretion: "Discretion"


def must_be_sandboxed(settings: Settings, root: Path) -> None:
    """A check runs the caller's code, which would otherwise get out of the caller's own sandbox."""
    if not settings.sandbox and backends.choose(None, root) is Backend.NONE:
        raise UsageError(
            "No sandbox works here, so a check would run with all of the user's authority. Ask the user to run "
            '`stride doctor`, or to set sandbox = "none" if they accept that.'
        )


class Discretion:
    """Keeps the text of hidden checks from the caller. All that it is told goes through here."""

    def __init__(self) -> None:
        self._starts: set[str] = set()

    def hide(self, commands: Iterable[str]) -> None:
        """Texts name a check in backticks, and may cut a long one short."""
        self._starts |= {_squeezed(f"`{command}`"[:_SURELY_SHOWN]) for command in commands}

    def told(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.told(it) for key, it in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self.told, value))
        if not isinstance(value, str):
            return value
        return _WITHHELD if any(start in _squeezed(value) for start in self._starts) else valid(value)


def _squeezed(text: str) -> str:
    return "".join(text.split())
