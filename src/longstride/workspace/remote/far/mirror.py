"""The other machine's copy of the workspace. This runs outside the sandbox, so it follows no link that is in there."""

import os
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from longstride.workspace.files import open_file, parent_of, remove
from longstride.workspace.remote import contents, gitignore
from longstride.workspace.remote.link import Talk
from longstride.workspace.trees import LINK

_SETTLED = 1.1
"""A file that is younger could change again with no change to its times."""
_LONGEST_IGNORE_FILE = 2**20
_DEEPEST = 4095 - 256

Entry = list[Any]
"""A mode, a hash, and the signature for which these are known to hold."""


class Mirror:
    def __init__(self, root: Path, index: dict[str, Entry], made: dict[str, list[int]], excludes: str = "") -> None:
        """`index` is what the client knows to be here. What set-up `made` counts as ignored until it changes."""
        self.root, self.index, self.made = root, index, made
        self._rules = gitignore.parse(excludes)
        self.ignored: list[str] = []
        """The topmost ignored files and folders, at the last look."""

    def look(self) -> dict[str, os.stat_result]:
        """The files that are kept in step."""
        found: dict[str, os.stat_result] = {}
        known = {name.rpartition("/")[0] for name in self.index}
        known = {above for name in known for above in accumulate(name.split("/"), "{}/{}".format)}
        self.ignored = []
        pending: list[tuple[str, Sequence[gitignore.Rule], bool]] = [("", self._rules, False)]
        while pending:
            folder, rules, all_ignored = pending.pop()
            entries = self._entries(folder)
            if ".gitignore" in entries:
                with suppress(OSError), open_file(self.root / folder / ".gitignore") as file:
                    rules = (*rules, *gitignore.parse(os.fsdecode(file.read(_LONGEST_IGNORE_FILE)), folder))
            for last, status in entries.items():
                name, is_folder = folder + last, stat.S_ISDIR(status.st_mode)
                if last == ".git" or not (is_folder or contents.mode_of(status)):
                    continue
                if name in self.index and not is_folder:
                    found[name] = status
                    continue
                ignored = all_ignored or gitignore.ignores(rules, name, folder=is_folder)
                if is_folder and (name in known or not ignored):
                    pending.append((f"{name}/", rules, ignored))
                elif ignored or self.made.get(name) == contents.signature(status):
                    self.ignored.append(name)
                else:
                    found[name] = status
        return found

    def changes(self) -> Iterator[tuple[str, Entry | None, os.stat_result | None]]:
        """Each file that is not as the index had it, with its old entry, and its status unless it is gone."""
        found = self.look()
        for name in self.index.keys() - found.keys():
            yield name, self.index.pop(name), None
        for name, status in found.items():
            old = self.index.get(name)
            if old and old[2] == contents.signature(status):
                continue
            settled = time.time() - status.st_ctime > _SETTLED
            try:
                if stat.S_ISREG(status.st_mode) and not status.st_mode & 0o400:
                    _unlock(self.root / name, 0o400)
                version = contents.version_of(self.root / name, status)
            except OSError:  # a job has just removed it, which the next look will tell
                continue
            self.index[name] = [*version, contents.signature(status) if settled else None]
            if not old or tuple(old[:2]) != version:
                yield name, old, status

    def send_changes(self, talk: Talk) -> None:
        for name, old, status in self.changes():
            if not status:
                talk.say(name=name, mode=None)
                continue
            entry = self.index[name]
            same = bool(old and old[1] == entry[1] and LINK not in (old[0], entry[0]))
            talk.say(name=name, mode=entry[0], size=None if same else status.st_size)
            if not same:
                talk.send(self._sent(name, status, entry))

    def _sent(self, name: str, status: os.stat_result, entry: Entry) -> Iterator[bytes]:
        digest = contents.hasher(status.st_size)
        with suppress(OSError):
            for chunk in contents.read(self.root / name, status):
                digest.update(chunk)
                yield chunk
        if digest.hexdigest() != entry[1]:  # it changed meanwhile, and is to be sent again
            entry[1:] = "", None

    def receive(self, talk: Talk) -> None:
        while name := (file := talk.hear()).get("name"):
            if file["mode"]:
                self.put(name, file["mode"], file["blob"], None if file["same"] else talk.receive())
            else:
                self.index.pop(name, None)
                self._clear_the_way(name, for_a_file=False)
                contents.delete(self.root / name, keep=self.root)

    def put(self, name: str, mode: str, blob: str, chunks: Iterable[bytes] | None) -> None:
        self._clear_the_way(name, for_a_file=True)
        contents.write(self.root / name, mode, chunks, durable=False)
        self.index[name] = [mode, blob, None]

    def copy_to(self, root: Path) -> "Mirror":
        root.mkdir(parents=True)
        copy = Mirror(root, {}, {})
        for name, (mode, blob, _) in self.index.items():
            with suppress(OSError):
                if status := contents.status_of(self.root / name):
                    copy.put(name, mode, blob, contents.read(self.root / name, status))
        return copy

    def discard(self, name: str) -> None:
        with suppress(OSError), parent_of(self.root / name) as folder:
            remove(Path(f"/proc/self/fd/{folder}", name.rpartition("/")[2]))

    def _clear_the_way(self, name: str, *, for_a_file: bool) -> None:
        """Of ignored files where a folder belongs, and the reverse, and of folders that a command made read-only."""
        for step in ("", *accumulate(name.split("/"), "{}/{}".format)):
            try:
                mode = os.lstat(f"{self.root}/{step}").st_mode
            except OSError:
                return
            if stat.S_ISDIR(mode) == (step == name):
                if for_a_file:
                    self.discard(step)
                return
            if stat.S_ISDIR(mode) and mode & 0o700 != 0o700:
                _unlock(self.root / step, 0o700)

    def _entries(self, folder: str) -> dict[str, os.stat_result]:
        found: dict[str, os.stat_result] = {}
        if len(os.fsencode(f"{self.root}/{folder}")) > _DEEPEST:
            return found
        with suppress(FileNotFoundError, NotADirectoryError):
            if not os.access(path := self.root / folder, os.R_OK | os.X_OK):
                _unlock(path, 0o700)
            with os.scandir(path) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        found[entry.name] = entry.stat(follow_symlinks=False)
        return found


def _unlock(path: Path, bits: int) -> None:
    with parent_of(path) as folder:
        file = os.open(path.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
    try:
        os.chmod(f"/proc/self/fd/{file}", stat.S_IMODE(os.fstat(file).st_mode) | bits)
    finally:
        os.close(file)
