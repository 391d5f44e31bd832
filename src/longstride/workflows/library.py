"""Finding a workflow: by its path, or by its name among the project's, the user's and the built-in ones."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from longstride.conventions import documents
from longstride.errors import UsageError
from longstride.home import Home
from longstride.journal.records import Script
from longstride.settings import nearest
from longstride.text import one_line, some
from longstride.workspace.files import replace_file
from longstride.workspace.place import Place

LARGEST = 200_000
_ABOUT = re.compile(r'(?s)\s*+(?:#[^\n]*+\s*+)*+"""(.*?)"""')


@dataclass(frozen=True)
class Saved:
    name: str
    path: Path
    scope: str
    """`project`, `user` or `built-in`."""
    inside: Path | None = None

    @property
    def about(self) -> str:
        """Its docstring."""
        try:
            found = _ABOUT.match(documents.start_of(self.path, self.inside, 4000)[0])
        except documents.Unusable as error:
            return f"Unusable: {error}."
        return found[1].strip() if found else ""


def folders(place: Place, home: Home) -> dict[str, Path]:
    return {
        "project": place.root / ".stride" / "workflows",
        "user": home.config.parent / "workflows",
        "built-in": Path(__file__).parent / "builtin",
    }


def saved(place: Place, home: Home) -> dict[str, Saved]:
    """A built-in name always means the built-in script, so that a repository cannot pass its own off as one."""
    found: dict[str, Saved] = {}
    for scope, folder in sorted(folders(place, home).items()):
        for path in (it for it in documents.entries(folder) if it.suffix.lower() == ".py" and it.name[0] != "."):
            inside = place.root if scope == "project" else None
            found.setdefault(path.stem.lower(), Saved(path.stem.lower(), path, scope, inside))
    return found


def load(name: str, args: Mapping[str, Any], place: Place, home: Home) -> Script:
    """`name` is a file, or else a saved workflow's. Raises unless it could start."""
    known, path = saved(place, home), Path(name).expanduser()
    if os.path.isfile(path) and (path.name != name or path.suffix or name.lower() not in known):
        return read(path.resolve(), args)
    if not (found := known.get(name.lower().removesuffix(".py"))):
        raise UsageError(
            f"{one_line(name)} is neither a file nor a saved workflow{nearest(name.lower(), known)}. "
            f"The saved ones are: {some(list(known), 20)}."
        )
    return read(found.path, args, found.inside)


def read(path: Path, args: Mapping[str, Any], inside: Path | None = None) -> Script:
    try:
        text, more = documents.start_of(path, inside, LARGEST)
    except documents.Unusable as error:
        raise UsageError(f"Cannot use the workflow {path}: {error}.") from error
    if more:
        raise UsageError(f"{path} has more than {LARGEST:,} bytes. Keep bulky data in files that its agents read.")
    return vetted(Script("workflow", one_line(path.stem, 60), text, dict(args), str(path)))


def vetted(script: Script) -> Script:
    from longstride.agent import interpreter

    try:
        if not script.text.strip():
            raise interpreter.ScriptError("It is empty")
        interpreter.parse(script.text)
    except interpreter.ScriptError as error:
        raise UsageError(f"{script.path or script.name} cannot run. {error}. Mend that and try again.") from error
    return script


def save(script: Script, name: str, scope: str, place: Place, home: Home, *, replace: bool) -> Path:
    name = name.strip().lower().removesuffix(".py")
    if not re.fullmatch(r"\w[\w-]{0,59}", name):
        raise UsageError(f"{one_line(name, 70)!r} cannot name a workflow. Use up to 60 letters, digits, `-` and `_`.")
    if (there := saved(place, home).get(name)) and there.scope == "built-in":
        raise UsageError(f"`{name}` is a built-in workflow. Pass another --name.")
    path = there.path if there and there.scope == scope else folders(place, home)[scope] / f"{name}.py"
    if os.path.lexists(path) and not replace:
        raise UsageError(f"{path} exists. Pass --force to replace it, or another --name.")
    replace_file(path, script.text.encode())
    return path
