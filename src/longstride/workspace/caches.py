"""Clearing the caches of checks of all that could be stale. A check may have left a link, or a locked folder, there."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from longstride.workspace.files import make_folder, remove

BYTECODE, GO, CARGO = "bytecode", "go", "cargo"
_LIBRARY = re.compile(r".*/(?:site|dist)-packages|lib(?:64)?/(?:python|pypy)3\.\d+t?")


def freshen(cache: Path, crates: Collection[str] | None) -> None:
    """Before a run. `crates` are the tree's own, if cargo may be run."""
    clear_bytecode(cache)
    _own_folder(cache / GO)
    if crates is not None:
        _forget(_own_folder(cache / CARGO), set(crates), depth=0)


def clear_bytecode(cache: Path) -> None:
    """Keeps only the standard library's and installed packages' bytecode. Python trusts a source's size and time."""
    _clear(_own_folder(cache / BYTECODE), depth=0)


def _clear(folder: Path, *, depth: int) -> None:
    _unlock(folder)
    for entry in entries(folder):
        if entry.is_symlink() or not entry.is_dir() or depth > 40:
            remove(entry)
        elif not _LIBRARY.fullmatch(f"{folder.name}/{entry.name}"):
            _clear(entry, depth=depth + 1)
            if not entries(entry):
                remove(entry)


def _forget(folder: Path, packages: set[str], *, depth: int) -> None:
    """Cargo judges freshness by times, and different trees appear at one path. So the tree's own packages are always
    built again (incrementally, which goes by content), while those from registries are kept."""
    _unlock(folder)
    for entry in entries(folder):
        if folder.name in (".fingerprint", "build"):
            if entry.name in packages or entry.name.rpartition("-")[0] in packages:
                remove(entry)
        elif entry.is_symlink():
            remove(entry)
        elif depth < 5 and entry.name not in ("deps", "incremental", "doc") and entry.is_dir():
            _forget(entry, packages, depth=depth + 1)


def entries(folder: Path) -> list[Path]:
    """Nothing, if the folder is a link or no folder at all."""
    try:
        return [] if folder.is_symlink() else sorted(folder.iterdir())
    except OSError:
        return []


def _unlock(folder: Path) -> None:
    if not folder.is_symlink() and not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        with suppress(OSError):
            folder.chmod(0o700)


def _own_folder(path: Path) -> Path:
    """A real folder at `path`, whatever an earlier check left there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    make_folder(path)
    return path
