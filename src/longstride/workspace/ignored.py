"""Ignored files are in no snapshot, so their change times tell which of them the work made or changed."""

import base64
import csv
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from longstride.workspace.files import open_file

# Checks run with caches of their own, so what is in these is never used. Source files hidden in them still count.
_CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".vite", ".vite-temp"}
_SOURCE = re.compile(r"\.(py|pth|[cm]?[jt]s|sh)$")
_PACKAGE = re.compile(r".*node_modules/(@[^/]+/)?[^./@][^/]*(?=/|$)")
_INSTALL_SECONDS = 120


class Author(Enum):
    USER = auto()
    WORK = auto()
    CHECK = auto()


@dataclass
class Survey:
    """The ignored files, sorted by what a proof may rely on."""

    entries: list[str]
    """The topmost ignored files and folders, without caches."""
    touched: set[str] = field(default_factory=set)
    """Made or changed by the work. They must not carry a pass."""
    by_checks: set[str] = field(default_factory=set)
    installed: set[str] = field(default_factory=set)
    """Packages that the work installed whole, which count as environment."""
    sizes: dict[str, int] = field(default_factory=dict)
    environment: str = ""
    """Changes when a file that counts as environment does."""
    everything: str = ""


def survey(root: Path, entries: Iterable[str], author: Callable[[str, float], Author]) -> Survey:
    """`author` is given a file's name and change time."""
    found = Survey([entry for entry in entries if not _is_build_cache(root, entry)])
    environment, everything = hashlib.sha256(), hashlib.sha256()
    packages = _Packages(root, author)
    for entry in found.entries:
        found.sizes[entry] = 0
        for name, status in _walk(root, entry):
            if not _CACHES.isdisjoint(name.split("/")) and not _SOURCE.search(name):
                continue
            found.sizes[entry] += status.st_size
            who = author(name, status.st_ctime)
            if who is not Author.USER and (package := packages.owner(name, status.st_ctime)) is not None:
                found.installed |= {package} - {""}
                who = Author.USER
            mark = os.fsencode(f"{name}\0{status.st_ctime_ns}\0")
            if who is Author.CHECK:
                found.by_checks.add(name)
            elif who is Author.WORK:
                found.touched.add(name)
                everything.update(mark)
            else:
                environment.update(mark)
    found.environment = environment.hexdigest()
    found.everything = found.environment + (everything.hexdigest() if found.touched else "")
    found.entries = [entry for entry in found.entries if Path(entry).name not in _CACHES]
    return found


def _is_build_cache(root: Path, entry: str) -> bool:
    path = root / entry
    return path.name == "target" and path.with_name("Cargo.toml").exists()


def _walk(root: Path, name: str) -> Iterator[tuple[str, os.stat_result]]:
    pending = [name]
    while pending:
        name = pending.pop()
        path = f"{root}/{name}"
        try:
            status = os.lstat(path)
            if status.st_mode & 0o170000 == 0o040000:
                pending += sorted(f"{name}/{below}" for below in os.listdir(path))
            else:
                yield name, status
        except OSError:
            continue


class _Packages:
    """Tells a file that a package manager put there from one that was edited or planted."""

    def __init__(self, root: Path, author: Callable[[str, float], Author]) -> None:
        self._root, self._author = root, author
        self._records: dict[Path, dict[str, tuple[str, str]]] = {}

    def owner(self, name: str, changed: float) -> str | None:
        """The package that a file belongs to; "" for a package manager's own; `None` if it is not as installed."""
        if "node_modules" in name.split("/"):
            return self._node(name, changed)
        path = self._root / name
        venv = next((above for above in path.parents if os.path.isfile(above / "pyvenv.cfg")), None)
        return self._python(path, venv) if venv and venv.is_relative_to(self._root) else None

    def _node(self, name: str, changed: float) -> str | None:
        path = self._root / name
        package = _PACKAGE.match(name)
        if not package or path.parent.name in ("node_modules", ".bin"):
            # Links to packages and to their programs, lock files, and the scripts that pnpm writes beside them.
            inside = path.is_symlink() and path.resolve().is_relative_to(self._root)
            shim = path.parent.name == ".bin" and os.path.isdir(path.parent.parent / ".pnpm")
            return "" if inside or shim or (path.parent.name != ".bin" and not _SOURCE.search(name)) else None
        try:
            manifest = os.lstat(self._root / package[0] / "package.json").st_ctime
        except OSError:
            return None
        fresh = self._author("", manifest) is not Author.USER and abs(changed - manifest) < _INSTALL_SECONDS
        return package[0].rpartition("node_modules/")[2] if fresh else None

    def _python(self, path: Path, venv: Path) -> str | None:
        if venv not in self._records:
            self._records[venv] = dict(_recorded(venv))
        if str(path) in self._records[venv]:
            package, expected = self._records[venv][str(path)]
            return package if expected in ("", _record_hash(path)) else None
        # What comes with an environment: the interpreter's links, activation scripts, and uv's start-up files.
        scaffolding = path.parent == venv or path.name.lower().startswith(("activate", "deactivate", "pydoc."))
        interpreter = path.is_symlink() and not path.resolve().is_relative_to(self._root)
        new = self._author("", (venv / "pyvenv.cfg").stat().st_ctime) is not Author.USER
        return "" if scaffolding or (new and (interpreter or path.stem == "_virtualenv")) else None


def _recorded(venv: Path) -> Iterator[tuple[str, tuple[str, str]]]:
    for record in venv.glob("lib/*/site-packages/*.dist-info/RECORD"):
        try:
            with open_file(record) as file:
                rows = list(csv.reader(file.read(2**26).decode(errors="replace").splitlines()))
        except (OSError, csv.Error):
            continue
        for name, digest, *_ in (row for row in rows if len(row) >= 2):
            if digest or not _SOURCE.search(name):
                yield os.path.normpath(record.parent.parent / name), (record.parent.stem, digest)


def _record_hash(path: Path) -> str | None:
    try:
        with open_file(path) as file:
            digest = hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return None
    return "sha256=" + base64.urlsafe_b64encode(digest).rstrip(b"=").decode()
