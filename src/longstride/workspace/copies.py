"""Copying the user's ignored files and folders into a slot, and telling when a copy has to be made again."""

import hashlib
import os
import re
import stat
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from longstride.errors import StrideError
from longstride.workspace.ignored import CACHES
from longstride.workspace.relocation import Move
from longstride.workspace.sandbox.lookup import system_program

LARGEST = 4 * 2**30
_LARGEST_TEXT = 256 * 2**10
_NEAR_THE_TOP = 200
_BUILT = re.compile(
    r"target|_?build|obj|cmake-build-.*|\.?zig-cache|.*\.(o|tsbuildinfo)"
    r"|\.(build|cache|gradle|next|nuxt|turbo|parcel-cache|tox|nox|stack-work|eslintcache)"
)
_IN_PACKAGES = re.compile(r"/(site-packages|node_modules)/")
_NAMES_THE_PROJECT = re.compile(r"(\.pth|\.egg-link|/direct_url\.json|/_[^/]*editable[^/]*\.py|/\.bin/[^/]+)$")
_COPY = [system_program("cp") or "cp", "-a", "--reflink=auto" if sys.platform == "linux" else "-c"]

Listed = tuple[str, os.stat_result]


def is_cache(name: str) -> bool:
    """Quickly made again, and so not worth copying."""
    return os.path.basename(name) in CACHES


def is_built(name: str) -> bool:
    """A build tool's own, which it keeps up to date by itself."""
    return is_cache(name) or bool(_BUILT.fullmatch(os.path.basename(name)))


def is_environment(path: Path) -> bool:
    return path.name in ("node_modules", "vendor") or os.path.exists(path / "pyvenv.cfg")


def stamp(path: Path) -> str:
    """Changes when a package is installed, or a file near the top is edited, at a cost that size does not raise."""
    try:
        listed = list(islice(_walk(path), 1 if is_environment(path) else _NEAR_THE_TOP))
        for inner in (*path.glob("lib/python*/site-packages"), path / "bin", path / ".package-lock.json"):
            listed += islice(_walk(inner), 1)
    except OSError:
        return "?"
    return _digest(listed)


def fingerprint(path: Path) -> str:
    """Of every file but those in caches."""
    return _digest(it for it in _walk(path) if not stat.S_ISDIR(it[1].st_mode))


def is_too_large(path: Path) -> bool:
    total = 0
    return any((total := total + status.st_size) > LARGEST for _, status in _walk(path))


def copy(name: str, move: Move, draft: Path) -> None:
    """To `draft`, with the paths in it as they must be once it stands in the checkout."""
    source = move.source / name
    done = subprocess.run([*_COPY, source, draft], capture_output=True, env={**os.environ, "LC_ALL": "C"})
    # A file that is not ours to read, or that went away meanwhile, is no reason to stop.
    errors = done.stderr.decode(errors="replace").splitlines()
    if grave := [line for line in errors if not re.search("denied|not permitted|No such file|socket", line)]:
        raise StrideError(f"Cannot copy {source} into a checkout: {grave[-1]}. Make room in {draft.parent}.")
    relocate(name, move, draft)


def relocate(name: str, move: Move, copied: Path) -> None:
    """Links and small text files. Of installed packages, only those that can name the project."""
    for path, status in _walk(copied):
        inner = f"/{name}{path.removeprefix(str(copied))}"
        with suppress(OSError):
            if stat.S_ISLNK(status.st_mode):
                _relink(path, f"{move.source}{inner}", move)
            elif stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_TEXT:  # noqa: SIM102
                if not _IN_PACKAGES.search(inner) or _NAMES_THE_PROJECT.search(inner):
                    _rewrite(Path(path), status, move)


def _relink(path: str, original: str, move: Move) -> None:
    old = os.readlink(path)
    meant = Path(os.path.normpath(os.path.join(os.path.dirname(original), old)))
    # A relative link stays if it stays within the project; one that leaves it would now lead nowhere.
    if os.path.isabs(old) == meant.is_relative_to(move.source):
        os.unlink(path)
        os.symlink(move.path(meant), path)


def _rewrite(path: Path, status: os.stat_result, move: Move) -> None:
    content = path.read_bytes()
    if bytes(move.source) not in content or b"\0" in content:
        return
    text = os.fsdecode(content)
    is_script = path.suffix == ".sh" or re.match(r"#!\S*[/ ](ba)?sh\n", text)
    text = move.command(text) if is_script else move.text(text)
    if " " in str(move.target):  # which the first line of a script cannot hold
        python = rf"\A#!({re.escape(str(move.target))}/\S*python[\d.]*)\n"
        text = re.sub(python, r"""#!/bin/sh\n'''exec' "\1" "$0" "$@"\n' '''\n""", text)
    path.chmod(status.st_mode | 0o200)
    path.write_bytes(os.fsencode(text))
    path.chmod(status.st_mode)
    if path.suffix != ".py":  # whose bytecode must be seen to be old
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def _walk(top: Path) -> Iterator[Listed]:
    """The nearest first, through no link and no cache."""
    paths = [str(top)]
    for path in paths:
        try:
            yield path, (status := os.lstat(path))
            if stat.S_ISDIR(status.st_mode):
                paths += [f"{path}/{it}" for it in sorted(os.listdir(path)) if it not in CACHES and it != ".cache"]
        except OSError:
            continue


def _digest(listed: Iterable[Listed]) -> str:
    marks = "".join(f"{path}\0{it.st_mode} {it.st_size} {it.st_mtime_ns}\0" for path, it in listed)
    return hashlib.sha256(os.fsencode(marks)).hexdigest()[:16]
