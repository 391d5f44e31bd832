"""Single files as both machines name, read and write them: by git's mode and hash, in pieces, and through no link."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from longstride.workspace.files import PARTIAL, open_file, parent_of, replace_file
from longstride.workspace.remote.link import CHUNK
from longstride.workspace.trees import EXECUTABLE, FILE, LINK, Version

SECRET_FILES = ".env\n.envrc\n.env[._-]*\n*.env\n!.env*.example\n!.env*.sample\n!.env*.template\n!.env*.dist\n"
"""Unless git tracks them, each machine keeps its own."""


def status_of(path: Path) -> os.stat_result | None:
    with suppress(OSError), parent_of(path) as folder:
        return os.stat(path.name, dir_fd=folder, follow_symlinks=False)
    return None


def mode_of(status: os.stat_result) -> str | None:
    if stat.S_ISREG(status.st_mode):
        return EXECUTABLE if status.st_mode & 0o100 else FILE
    return LINK if stat.S_ISLNK(status.st_mode) else None


def signature(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def pieces(file: IO[bytes], size: int) -> Iterator[bytes]:
    while size and (chunk := file.read(min(size, CHUNK))):
        size -= len(chunk)
        yield chunk


def read(path: Path, status: os.stat_result) -> Iterator[bytes]:
    """A link's content is where it leads."""
    if stat.S_ISLNK(status.st_mode):
        with parent_of(path) as folder:
            yield os.fsencode(os.readlink(path.name, dir_fd=folder))
    else:
        with open_file(path) as file:
            yield from pieces(file, status.st_size)


def hasher(size: int) -> "hashlib._Hash":
    return hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)


def version_of(path: Path, status: os.stat_result) -> Version:
    if not (mode := mode_of(status)):
        return Version("", "")
    digest = hasher(status.st_size)
    for chunk in read(path, status):
        digest.update(chunk)
    return Version(mode, digest.hexdigest())


def write(path: Path, mode: str, chunks: Iterable[bytes] | None, *, durable: bool) -> None:
    """With no `chunks`, only the mode changes."""
    if mode == LINK:
        with parent_of(path, create=True) as folder:
            draft = f".{os.urandom(6).hex()}{PARTIAL}"
            os.symlink(b"".join(chunks or ()), draft, dir_fd=folder)
            try:
                os.rename(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
            except OSError:
                os.unlink(draft, dir_fd=folder)
                raise
        return
    if chunks is not None:
        if (old := status_of(path)) and not stat.S_ISREG(old.st_mode):
            with parent_of(path) as folder:
                (os.rmdir if stat.S_ISDIR(old.st_mode) else os.unlink)(path.name, dir_fd=folder)
        replace_file(path, chunks, durable=durable)
    with open_file(path) as file:
        if mode_of(now := os.fstat(file.fileno())) != mode:
            bits = stat.S_IMODE(now.st_mode)
            os.fchmod(file.fileno(), bits | (bits & 0o444) >> 2 if mode == EXECUTABLE else bits & ~0o111)


def delete(path: Path, *, keep: Path) -> None:
    """As git does, with the folders that it leaves empty, but for `keep` and those above it."""
    with suppress(FileNotFoundError, NotADirectoryError), parent_of(path) as folder:
        os.unlink(path.name, dir_fd=folder)
    with suppress(OSError):
        for above in path.parents:
            if keep.is_relative_to(above):
                break
            with parent_of(above) as folder:
                os.rmdir(above.name, dir_fd=folder)
