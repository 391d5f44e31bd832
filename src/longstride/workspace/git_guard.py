"""Putting back git's hooks and config when a command has changed them.

Bubblewrap and Seatbelt lock these files. Landlock cannot, a lock on a file ends when the user's own git replaces
that file, and a file that is not there yet cannot be locked at all. So this runs under every back end.
"""

import os
import re
import stat
import time
from pathlib import Path

import msgspec

from longstride.workspace.files import open_file, remove, replace_file
from longstride.workspace.place import Place
from longstride.workspace.sandbox.rules import git_controls

Contents = dict[bytes, tuple[int, bytes]]

# What `git push -u` and editors write. It runs no program, and the user may be doing it at this moment.
_TRACKING = re.compile(
    rb'(?m)^\[branch "[^"\\\n]*"\]\n(\t(remote|merge|rebase|vscode-merge-base) = \w[\w./-]*\n)*(?=\[|\Z)'
)


class GitGuard:
    def __init__(self, place: Place, folder: Path) -> None:
        self._place, self._folder = place, folder
        self._record = folder / "git-controls"
        self._good: Contents | None = None

    def accept(self) -> None:
        """What is there now is the user's."""
        if (now := self._read()) != self._good:
            self._good = now
            replace_file(self._record, msgspec.msgpack.encode(now))

    def recall(self) -> None:
        """Take up what a run that crashed had accepted."""
        if self._record.exists():
            self._good = msgspec.msgpack.decode(self._record.read_bytes(), type=Contents)

    def restore(self) -> str | None:
        """Says what was put back, if anything was. Nothing is lost: the rejected files are kept."""
        now, good = self._read(), self._good
        if good is None or now == good:
            return None
        names = sorted(name for name in now.keys() | good.keys() if _sense(now.get(name)) != _sense(good.get(name)))
        kept = self._folder / f"rejected-{time.time_ns()}"
        for name in names:
            path = Path(os.fsdecode(name))
            if name in now:
                replace_file(kept / path.relative_to("/"), now[name][1])
            remove(path)
        for name in filter(good.__contains__, names):
            path, (mode, content) = Path(os.fsdecode(name)), good[name]
            if stat.S_ISLNK(mode):
                path.symlink_to(os.fsdecode(content))
            else:
                replace_file(path, content)
                path.chmod(stat.S_IMODE(mode))
        shown = ", ".join(self._place.name(Path(os.fsdecode(name))) for name in names[:5])
        return f"{shown} (the rejected files are in {kept})" if names else None

    def _read(self) -> Contents:
        found: Contents = {}
        paths = git_controls(self._place)
        for path in paths:
            try:
                mode = path.lstat().st_mode
                if stat.S_ISDIR(mode):
                    paths += [below for below in path.iterdir() if below.suffix != ".sample"]
                elif stat.S_ISLNK(mode):
                    found[os.fsencode(path)] = (mode, os.fsencode(path.readlink()))
                else:
                    with open_file(path) as file:
                        found[os.fsencode(path)] = (mode, file.read(2**26))
            except OSError:
                continue
        return found


def _sense(file: tuple[int, bytes] | None) -> tuple[int, bytes] | None:
    return file and (file[0], _TRACKING.sub(b"", file[1]))
