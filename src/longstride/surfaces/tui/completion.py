"""What the word before the cursor may become: a file or a reference after @, or a command after a leading /."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from heapq import nsmallest
from itertools import islice
from pathlib import Path, PurePosixPath

from longstride.errors import StrideError
from longstride.journal.store import Journal, Stream
from longstride.surfaces.transcript import secrets_of
from longstride.surfaces.tui.menu import Option
from longstride.tools import references
from longstride.workspace.git import git, split
from longstride.workspace.place import Place

_MOST = 50
_MOST_FOLDERS = 2000
_MOST_REFERENCES = 500
_WORD = re.compile(r"""\A/[\w:.-]*\Z|(?<![A-Za-z0-9_.@-])@(?:"[^"\n]*|[^\s"@]*)\Z""")


def word_before(text: str) -> str:
    return found[0] if (found := _WORD.search(text, max(len(text) - 300, 0))) else ""


def commands(word: str, known: Mapping[str, str]) -> list[Option]:
    sought = word[1:].lower()
    names = sorted(
        (it for it in known if sought in it.lower()), key=lambda it: (it != sought, not it.startswith(sought))
    )
    return [Option(f"/{name} ", f"/{name}", known[name]) for name in names]


def files(word: str, names: list[str], cwd: Path) -> list[Option]:
    """By the start of the file's name, then by any part of its path, then by scattered letters."""
    typed = word[1:].removeprefix('"')
    sought, folder = typed.lower(), typed[: typed.rfind("/") + 1]
    scattered = re.compile("".join(f"[^{it}]*+{it}" for it in map(re.escape, sought)), re.IGNORECASE).match

    def rank(name: str) -> tuple[bool, bool, bool, int, str]:
        low = name.lower()
        return (
            not low.rstrip("/").rpartition("/")[2].startswith(sought),
            not low.startswith(sought),
            sought not in low,
            low.rstrip("/").count("/"),
            low,
        )

    found = nsmallest(_MOST, (name for name in names if name != folder and scattered(name)), key=rank)
    if folder and (not found or typed.startswith(("/", "~", "./", "../"))):
        with suppress(OSError, ValueError), os.scandir(cwd / os.path.expanduser(folder)) as entries:
            listed = (folder + entry.name + "/" * entry.is_dir() for entry in islice(entries, 5000))
            found = sorted(name for name in listed if name.lower().startswith(sought))[:_MOST]
    return [Option(_mention(name), name) for name in found if name.isprintable()]


def mentions(word: str, names: list[str], known: Mapping[str, str], cwd: Path) -> list[Option]:
    """References by their id or by words of their meaning, once a kind has been typed; until then, the kinds."""
    found, sought = files(word, names, cwd), word[1:].lower()
    kind, colon, rest = sought.partition(":")
    if colon:
        fitting = [it for it in known if it.startswith(f"{kind}:") and rest in f"{it} {known[it]}".lower()]
        fitting.sort(key=lambda it: not it.lower().startswith(sought))
        return [Option(_mention(it), it, known[it]) for it in fitting[:_MOST] if it.isprintable()] + found
    kinds = [Option(f"@{it}:", f"{it}:") for it in references.SOURCES if it.startswith(sought)]
    close = sum(it.label.lower().rstrip("/").rpartition("/")[2].startswith(sought) for it in found)
    return found[:close] + kinds + found[close:]


def known_references(place: Place, journal: Journal, session: Stream) -> dict[str, str]:
    """Those that the session's model could read. It blocks."""
    scope = references.Scope(journal, place.project, place.root, session.id, secrets_of(session).mask)
    return dict(it for kind in references.SOURCES for it in references.listing(scope, kind, _MOST_REFERENCES))


def listing(place: Place) -> list[str]:
    """The project's files and folders, from where the user is. It blocks."""
    names: list[str] = []
    if place.git_dir:
        with suppress(StrideError, OSError):
            names = split(git("ls-files", "-z", "-co", "--exclude-standard", cwd=place.cwd))
    else:
        for folder, folders, inside in islice(os.walk(place.cwd), _MOST_FOLDERS):
            folders[:] = [it for it in folders if not it.startswith(".") and it not in ("node_modules", "__pycache__")]
            names += [os.path.relpath(os.path.join(folder, name), place.cwd) for name in inside]
    direct = {name.rpartition("/")[0] for name in names} - {""}
    return [*set(names), *{f"{it}/" for name in direct for it in (name, *PurePosixPath(name).parents[:-1])}]


def _mention(name: str) -> str:
    """A folder is left open, for the completion to go on."""
    quote = '"' * (" " in name)
    return f"@{quote}{name}" + ("" if name.endswith("/") else f"{quote} ")
