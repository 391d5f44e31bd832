"""Ignored files are in no snapshot, so their change times tell which of them the work made or changed."""

import base64
import csv
import ctypes
import hashlib
import os
import re
import struct
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import accumulate
from pathlib import Path

from longstride.workspace.files import open_file

# Checks run with caches of their own, so what is in these is never used. Source files hidden in them still count.
CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".vite", ".vite-temp"}
_SOURCE = re.compile(r"\.(py|pth|[cm]?[jt]s|sh)$")
_PACKAGE = re.compile(r".*node_modules/(@[^/]+/)?[^./@][^/]*(?=/|$)")
_INSTALL_SECONDS = 120
_REPORT = re.compile(r"(^|/)(\.coverage[^/]*$|coverage/|htmlcov/|\.nyc_output/)|\.(log|xml|out|lcov|tsbuildinfo)$")
_DOES_ANYTHING = re.compile(rb"(?m)^[^#\n]*([\w\])]\s*\(|(\.\w+|\])\s*=)|^\s*(from|import)\s+(?!typing|__future__)")
_RUNS_AT_START = re.compile(rb"(?m)^import[ \t](?!_+editable)|^\[pytest11\]")

Period = tuple[float, float]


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
    """Left by earlier runs of the checks, and so perhaps by the code under test."""
    installed: set[str] = field(default_factory=set)
    """Packages that the work installed whole, which count as environment."""
    sizes: dict[str, int] = field(default_factory=dict)
    environment: str = ""
    """Changes when a file that counts as environment does."""
    everything: str = ""

    @property
    def leftovers(self) -> list[str]:
        """Those of `by_checks` that a later run might use."""
        return sorted(name for name in self.by_checks if not _REPORT.search(name))


def author_of(
    name: str, changed: float, working: Sequence[Period], checking: Sequence[Period], suspect: Collection[str]
) -> Author:
    if suspect and any(above in suspect for above in accumulate(name.split("/"), "{}/{}".format)):
        return Author.WORK
    for periods, author in ((checking, Author.CHECK), (working, Author.WORK)):
        if any(start <= changed <= end for start, end in periods):
            return author
    return Author.USER


def survey(root: Path, entries: Iterable[str], author: Callable[[str, float], Author]) -> Survey:
    """`author` is given a file's name and change time."""
    found = Survey([entry for entry in entries if not _is_build_cache(root, entry)])
    environment, everything = hashlib.sha256(), hashlib.sha256()
    packages = _Packages(root, author)
    for entry in found.entries:
        found.sizes[entry] = 0
        for name, status in _walk(root, entry):
            if not CACHES.isdisjoint(name.split("/")) and not _SOURCE.search(name):
                continue
            found.sizes[entry] += status.st_size
            who = author(name, status.st_ctime)
            if who is not Author.USER and (package := packages.owner(name, status)) is not None:
                found.installed |= {package} - {""}
                who = Author.USER
            mark = os.fsencode(f"{name}\0{status.st_ctime_ns}\0")
            if who is Author.CHECK:
                # A database that was there before stays, though the tests write to it.
                if _SOURCE.search(name) or author(name, born(root / name)) is not Author.USER:
                    found.by_checks.add(name)
            elif who is Author.WORK:
                found.touched.add(name)
                everything.update(mark)
            else:
                environment.update(mark)
    found.environment = environment.hexdigest()
    found.everything = found.environment + (everything.hexdigest() if found.touched else "")
    found.entries = [entry for entry in found.entries if Path(entry).name not in CACHES]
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


def born(path: Path) -> float:
    """When a file was made; where the system does not say, when it last changed."""
    found, statx = ctypes.create_string_buffer(256), getattr(ctypes.CDLL(None), "statx", None)
    here, no_follow, birth = -100, 0x100, 0x800
    if statx and not statx(here, os.fsencode(path), no_follow, birth, found) and found.raw[1] << 8 & birth:
        seconds, nanoseconds = struct.unpack_from("qI", found, 80)
        return float(seconds + nanoseconds / 1e9)
    try:
        status = path.lstat()
    except OSError:
        return 0
    return getattr(status, "st_birthtime", status.st_ctime)


class _Packages:
    """Tells a file that a package manager put there from one that was edited or planted.

    A package manager makes a package's folder anew, so a change inside an older folder is never its work.
    """

    def __init__(self, root: Path, author: Callable[[str, float], Author]) -> None:
        self._root, self._author = root, author
        self._records: dict[Path, dict[str, tuple[Path, str]]] = {}

    def owner(self, name: str, status: os.stat_result) -> str | None:
        """The package that a file belongs to; "" for a package manager's own; `None` if it is not as installed."""
        path = self._root / name
        # pnpm and uv link files from a shared store, so an install anywhere on the machine moves their change times.
        relinked = status.st_nlink > 1 and self._author("", status.st_mtime) is Author.USER
        if relinked and re.search("(node_modules|site-packages)/", name) and not self._is_new(path.parent):
            return ""
        if "node_modules" in name.split("/"):
            return self._node(name, status.st_ctime)
        if path.name == "Cargo.lock" or (path.name == "_version.py" and not _finds(_DOES_ANYTHING, path)):
            return ""  # a new dependency has these written anew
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
        folder = self._root / package[0]
        whole = self._is_new(folder) and abs(changed - born(folder)) < _INSTALL_SECONDS
        return package[0].rpartition("node_modules/")[2] if whole else None

    def _is_new(self, path: Path) -> bool:
        return self._author("", born(path)) is not Author.USER

    def _python(self, path: Path, venv: Path) -> str | None:
        if venv not in self._records:
            self._records[venv] = dict(_recorded(venv))
        new = self._is_new(venv / "pyvenv.cfg")
        if str(path) in self._records[venv]:
            info, expected = self._records[venv][str(path)]
            whole = self._is_new(info) and expected in ("", _record_hash(path))
            # The old tests did without a new plug-in, so they can show that it does not carry them.
            return info.stem if whole and (new or not _plugs_in(path)) else None
        # What comes with an environment: the interpreter's links, activation scripts, and uv's start-up files.
        scaffolding = path.parent == venv or path.name.lower().startswith(("activate", "deactivate", "pydoc."))
        interpreter = path.is_symlink() and not path.resolve().is_relative_to(self._root)
        return "" if scaffolding or (new and (interpreter or path.stem == "_virtualenv")) else None


def _plugs_in(path: Path) -> bool:
    """Whether Python or pytest runs code because of this file, with no test asking for it."""
    if path.suffix != ".pth" and path.name != "entry_points.txt":
        return bool(re.search(r"/site-packages/(site|user)customize\b", str(path)))
    return _finds(_RUNS_AT_START, path)


def _finds(pattern: re.Pattern[bytes], path: Path) -> bool:
    try:
        with open_file(path) as file:
            return bool(pattern.search(file.read(2**20)))
    except OSError:
        return True


def _recorded(venv: Path) -> Iterator[tuple[str, tuple[Path, str]]]:
    for record in venv.glob("lib/*/site-packages/*.dist-info/RECORD"):
        try:
            with open_file(record) as file:
                rows = list(csv.reader(file.read(2**26).decode(errors="replace").splitlines()))
        except (OSError, csv.Error):
            continue
        for name, digest, *_ in (row for row in rows if len(row) >= 2):
            if digest or not _SOURCE.search(name):
                yield os.path.normpath(record.parent.parent / name), (record.parent, digest)


def _record_hash(path: Path) -> str | None:
    try:
        with open_file(path) as file:
            digest = hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return None
    return "sha256=" + base64.urlsafe_b64encode(digest).rstrip(b"=").decode()
