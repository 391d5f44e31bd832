"""Putting back git's hooks and config when a command has changed them.

Bubblewrap and Seatbelt lock these files. Landlock cannot, a lock on a file ends when the user's own git replaces
that file, and a file that is not there yet cannot be locked at all. So this runs under every back end.
"""

import os
import re
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from longstride.workspace.files import open_file, remove, replace_file
from longstride.workspace.git import GitError, git, split
from longstride.workspace.place import Place
from longstride.workspace.sandbox.rules import git_controls

Contents = dict[Path, tuple[int, bytes]]
_LARGEST = 2**26

# Nothing tells who changed a file while a command ran. These settings run no program and send nothing elsewhere, so
# they are taken for the user's. Matched against a key, a line end and a value.
_INERT = (
    r"(user\.(name|email)|(color|advice|pull|rerere|status|log|column|gui)\.(?!twohead|octopus|showsignature)[\w.]+"
    r"|push\.(default|autosetupremote|followtags)|fetch\.prune|rebase\.auto\w+|merge\.(conflictstyle|ff)"
    r"|core\.(autocrlf|eol|ignorecase|filemode|quotepath|whitespace)|diff\.(algorithm|renames|colormoved)"
    r"|branch\..*\.(merge|rebase|description|vscode-merge-base|github-pr-[\w-]+))(\n(?s:.*))?"
    r"|branch\..*\.remote\n(\w[\w-]*|\.)"
)


class GitGuard:
    def __init__(self, place: Place, folder: Path) -> None:
        self._place, self._folder = place, folder
        self._record = folder / "git-controls"
        self._good: Contents | None = None
        self.exposed_by: set[object] = set()
        """The runs that had a process at their last look, and so may have made any change since."""

    def accept(self) -> None:
        """What is there now is the user's."""
        now = _read(self._controls())
        self._keep(now | _read(self._submodule_pointers(now)))

    def recall(self) -> None:
        """Take up what a run that crashed had accepted."""
        if self._record.exists():
            stored = msgspec.msgpack.decode(self._record.read_bytes(), type=dict[bytes, tuple[int, bytes]])
            self._good = {Path(os.fsdecode(name)): file for name, file in stored.items()}

    def restore(self) -> str | None:
        """Says what was put back, if anything was. Nothing is lost: the rejected files are kept."""
        if self._good is None or (now := _read([*self._controls(), *self._good])) == self._good:
            return None
        good = self._tolerating(self._good, now)
        paths = sorted(path for path in now.keys() | good.keys() if now.get(path) != good.get(path))
        kept = self._folder / f"rejected-{time.time_ns()}"
        for path in paths:
            with suppress(OSError):  # a folder was made read-only, to keep a file in it
                path.parent.chmod(path.parent.stat().st_mode | 0o200)
            if path in now:
                replace_file(kept / path.relative_to("/"), now[path][1])
            remove(path)
        for path in filter(good.__contains__, paths):
            mode, content = good[path]
            if stat.S_ISLNK(mode):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.symlink_to(os.fsdecode(content))
            else:
                replace_file(path, content)
                path.chmod(stat.S_IMODE(mode))
        self._keep(good)
        return f"{', '.join(map(self._place.name, paths[:5]))} (the rejected files are in {kept})" if paths else None

    def _keep(self, good: Contents) -> None:
        if good != self._good:
            self._good = good
            replace_file(self._record, msgspec.msgpack.encode({os.fsencode(path): it for path, it in good.items()}))

    def _controls(self) -> list[Path]:
        """Of every worktree, since a command can write to the folder that they share."""
        if not (common := self._place.common_dir):
            return []
        linked = common.glob("worktrees/*/") if os.path.lexists(f"{common}/worktrees") else ()
        folders = dict.fromkeys([self._place.git_dir, common, *linked])
        return [path for folder in folders for path in git_controls(replace(self._place, git_dir=folder))]

    def _submodule_pointers(self, controls: Contents) -> list[Path]:
        """`git status` follows each into its submodule, and obeys the config that it finds there."""
        pointers = [
            (path.parent / os.fsdecode(found[1])).resolve() / ".git"
            for path, (_, content) in controls.items()
            if (found := re.search(rb"(?m)^\tworktree = (.+)$", content))
        ]
        return [path for path in pointers if path.is_relative_to(self._place.root) and path.is_file()]

    def _tolerating(self, good: Contents, now: Contents) -> Contents:
        """`good`, with the changes that can do no harm."""
        result = dict(good)
        for path in now.keys() | good.keys():
            old, new = good.get(path), now.get(path)
            if path.match("worktrees/*/commondir") and path.parent != self._place.git_dir:
                if not path.parent.exists():  # `git worktree remove`
                    del result[path]
                elif new and not old and stat.S_ISREG(new[0]):  # `git worktree add`
                    result[path] = (new[0], b"../..\n")
            elif path.name == "config" and old and new and old != new and old[0] == new[0] and stat.S_ISREG(old[0]):
                with suppress(GitError):
                    result[path] = (old[0], self._with_inert_settings(old[1], new[1]))
        return result

    def _with_inert_settings(self, old: bytes, new: bytes) -> bytes:
        before, after = (
            split(git("config", "--file", "-", "--no-includes", "--list", "-z", cwd=self._folder, input=content))
            for content in (old, new)
        )
        if [it for it in before if not _is_inert(it)] == [it for it in after if not _is_inert(it)]:
            return new
        replace_file(draft := self._folder / "git-config", old)
        for key, _, value in (it.partition("\n") for it in after if it not in before and _is_inert(it)):
            git("config", "--file", draft, "--replace-all", key, value, cwd=self._folder)
        return draft.read_bytes()


def _is_inert(setting: str) -> bool:
    return bool(re.fullmatch(_INERT, setting))


def _read(controls: Iterable[Path]) -> Contents:
    """Twice a step, so it works on plain names and looks at each folder once."""
    found: Contents = {}
    names, folders = list(dict.fromkeys(map(str, controls))), {"/": stat.S_IFDIR}
    for name in names:
        with suppress(FileNotFoundError):
            name, mode = _reach(name, folders)
            try:
                if stat.S_ISDIR(mode):
                    names += [f"{name}/{it}" for it in os.listdir(name) if not it.endswith(".sample")]
                elif stat.S_ISLNK(mode):
                    found[Path(name)] = (mode, os.fsencode(os.readlink(name)))
                else:
                    with open_file(path := Path(name)) as file:
                        found[path] = (mode, file.read(min(os.fstat(file.fileno()).st_size, _LARGEST)))
            except OSError:  # git can run what cannot be read
                found[Path(name)] = (mode, b"")
    return found


def _reach(name: str, folders: dict[str, int]) -> tuple[str, int]:
    """The path and its mode; or else whatever stands in place of one of its folders, which must not be followed."""
    if name not in folders:
        above, mode = _reach(os.path.dirname(name), folders)
        if not stat.S_ISDIR(mode):
            return above, mode
        if not stat.S_ISDIR(mode := os.lstat(name).st_mode):
            return name, mode
        if "/.git/" in f"{name}/" and mode & 0o500 != 0o500:
            os.chmod(name, mode | 0o700)
        folders[name] = mode
    return name, folders[name]
