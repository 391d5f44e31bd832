"""Reading and replacing single files, from outside the sandbox.

Callers pass paths that they have resolved and judged. Nothing here follows a link, so a command that swaps a
folder for a link between the judging and the opening gains nothing.
"""

import errno
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path

PARTIAL = ".stride-partial"
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


@contextmanager
def parent_of(path: Path, *, create: bool = False) -> Iterator[int]:
    folder = os.open("/", _FOLDER)
    try:
        for name in path.parts[1:-1]:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            below = os.open(name, _FOLDER, dir_fd=folder)
            os.close(folder)
            folder = below
        yield folder
    finally:
        os.close(folder)


def open_file(path: Path) -> BufferedReader:
    """Opens regular files only: a pipe or a device could block for ever."""
    with parent_of(path) as folder:
        descriptor = os.open(path.name or ".", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    mode = os.fstat(descriptor).st_mode
    if not stat.S_ISREG(mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "It is a folder" if stat.S_ISDIR(mode) else "It is not a regular file")
    return open(descriptor, "rb")


def replace_file(path: Path, content: bytes | Iterable[bytes], *, durable: bool = True) -> None:
    """After a crash the file is either old or new. Its mode, owner and hard links survive."""
    with parent_of(path, create=True) as folder:
        try:
            old = os.stat(path.name, dir_fd=folder, follow_symlinks=False)
        except FileNotFoundError:
            old = None
        # A rename would part a file from its other hard links, so such a file is written in place.
        in_place = old is not None and old.st_nlink > 1
        name = path.name if in_place else f".{path.name[:50]}{PARTIAL}"
        if not in_place:
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=folder)
        flags = os.O_WRONLY | os.O_NOFOLLOW | (0 if in_place else os.O_CREAT | os.O_EXCL)
        try:
            with open(os.open(name, flags, 0o666, dir_fd=folder), "wb") as file:
                file.writelines([content] if isinstance(content, bytes) else content)
                file.truncate()
                if old:
                    _inherit(file.fileno(), old)
                if durable:
                    os.fsync(file.fileno())
            os.rename(name, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            if not in_place:
                with suppress(OSError):
                    os.unlink(name, dir_fd=folder)
            raise


def _inherit(descriptor: int, old: os.stat_result) -> None:
    with suppress(PermissionError):
        os.fchown(descriptor, old.st_uid, old.st_gid)
    with suppress(PermissionError):
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
    # Python takes old bytecode for fresh when the size and the whole second are the same.
    new = os.fstat(descriptor)
    if new.st_size == old.st_size and 0 <= int(old.st_mtime) - int(new.st_mtime) < 60:
        os.utime(descriptor, (new.st_atime, int(old.st_mtime) + 1))


def make_folder(path: Path) -> None:
    """A folder that we can write, in place of anything else that is there."""
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(mode := path.lstat().st_mode):
            if mode & 0o700 != 0o700:
                path.chmod(mode | 0o700)
            return
        path.unlink()
    path.mkdir()


def remove(path: Path) -> None:
    """Remove whatever is there, also folders that a command made read-only."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    with suppress(OSError):
        path.chmod(0o700)
    for folder, names, _ in os.walk(path):
        for name in names:
            if not os.path.islink(below := os.path.join(folder, name)):
                with suppress(OSError):
                    os.chmod(below, 0o700)
    shutil.rmtree(path, ignore_errors=True)
