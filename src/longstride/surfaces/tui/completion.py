"""What the word before the cursor may become: a file after @, or a command after a leading /."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from heapq import nsmallest
from itertools import islice
from pathlib import Path, PurePosixPath

from longstride.errors import StrideError
from longstride.surfaces.tui.menu import Option
from longstride.workspace.git import git, split
from longstride.workspace.place import Place

_MOST = 50
_MOST_FOLDERS = 2000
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
