"""Read a bash command as syntax, without running it: does it only read, and could it do harm that nothing undoes?

A reading informs approvals; the sandbox is the boundary. The two answers err in opposite directions: what cannot be
understood is not read-only, and is no hazard either. Imports nothing else of Longstride's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from longstride.policy.shell.hazards import find_hazard
from longstride.policy.shell.paths import Roots
from longstride.policy.shell.prefixes import grant_prefix, matches_prefix
from longstride.policy.shell.read_only import is_read_only
from longstride.policy.shell.syntax import parse

__all__ = ["Reading", "grant_prefix", "matches_prefix", "read_command"]


@dataclass(frozen=True)
class Reading:
    read_only: bool
    """It is certain to change nothing, run no project code, and read only inside the roots."""
    hazard: str | None
    """A short phrase for the user, if it would do harm that no snapshot can take back."""
    commands: tuple[tuple[str, ...], ...]
    """Each distinct simple command, a wrapper before what it wraps. A word that is not literal keeps its source."""
    simple: tuple[str, ...] | None
    """The words, if the whole text is one simple command of literal words."""


def read_command(text: str, *, cwd: Path, roots: Sequence[Path]) -> Reading:
    """Judge `text` against the files as they are now. `roots[0]` is the workspace; the others are added folders."""
    script, within = parse(text, str(cwd.absolute())), Roots(roots)
    return Reading(
        read_only=is_read_only(script, within),
        hazard=find_hazard(script, within),
        commands=tuple(dict.fromkeys(tuple(word.text for word in command.words) for command in script.commands)),
        simple=script.simple,
    )
