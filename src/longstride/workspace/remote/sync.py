"""Keeping a mirror in step with the workspace. This blocks, and runs on the thread that takes the snapshots.

The workspace is the truth. A change there comes back only onto the very version that it was made from.
"""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec

from longstride.errors import StrideError
from longstride.text import some, valid
from longstride.workspace.remote import contents, gitignore, repository
from longstride.workspace.remote.link import Talk
from longstride.workspace.remote.machine import Lost, Machine
from longstride.workspace.sandbox.rules import Access
from longstride.workspace.snapshots import LARGEST_UNTRACKED, MOST_NEW_FILES, Snapshots
from longstride.workspace.trees import LINK, Version

if TYPE_CHECKING:
    from longstride.workspace.workspace import Workspace

_LONGEST_LINK = 4096
# Also as a file system that folds case, or skips unseen characters, would read it.
_GIT = re.compile(r"(?i)(\.git|git~1)[. ]*")
_UNSEEN = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")

Files = dict[str, Version]


class TooMuch(Lost):
    """We have hung up on more files than we take."""


class Listing(msgspec.Struct):
    files: dict[str, tuple[str, str]]
    head: list[str] | None = None
    """`None` where there is no git."""

    @property
    def versions(self) -> Files:
        return {name: Version(*version) for name, version in self.files.items()}


class Incoming(msgspec.Struct):
    name: Annotated[str, msgspec.Meta(max_length=4096)]
    mode: Literal["100644", "100755", "120000"] | None = None
    size: Annotated[int, msgspec.Meta(ge=0)] | None = None
    """`None` if no content follows."""


class Sync:
    def __init__(self, machine: Machine, workspace: "Workspace", tell: Callable[[str], None]) -> None:
        self.machine, self._workspace, self._root, self._tell = machine, workspace, workspace.place.root, tell
        self.theirs: Files = {}
        self._head: list[str] | None = None
        self._large: dict[str, tuple[list[int], Version]] = {}

    def take_stock(self, listing: Listing) -> None:
        """Whatever differs there is put right by the next push, and does not come back."""
        self.theirs, self._head = listing.versions, listing.head

    def push(self, snapshots: Snapshots, tree: str | None = None) -> None:
        self.send(snapshots, tree or snapshots.take(), self.theirs, stage=0)
        if self._head is not None and snapshots.place.git_dir:
            self._head = repository.send_head(self.machine, snapshots.place, self._head)

    def withheld(self, snapshots: Snapshots, tree: str) -> list[str]:
        """What is in the tree, and may hold secrets."""
        secret, names = gitignore.parse(contents.SECRET_FILES), snapshots.files(tree).keys() | snapshots.left_out
        found = [it for it in names - snapshots.tracked if ".env" in it and gitignore.ignores(secret, it, folder=False)]
        hidden = [path for path in self._workspace.rules.having(Access.HIDDEN) if self._root in path.parents]
        if tops := tuple(f"{path.relative_to(self._root)}/" for path in hidden):
            found += [name for name in names if f"{name}/".startswith(tops)]
        return sorted(set(found))

    def send(self, snapshots: Snapshots, tree: str, theirs: Files, *, stage: int) -> None:
        """Makes a mirror equal `tree`, beside the files that are too large for one."""
        stored = snapshots.files(tree)
        wanted = dict(self._left_out(snapshots)) | stored
        for name in self.withheld(snapshots, tree):
            wanted.pop(name, None)
        with self.machine.talk(do="push", stage=stage) as talk, ExitStack() as stack:
            for name in theirs.keys() - wanted.keys():
                talk.say(name=name, mode=None)
            objects: subprocess.Popen[bytes] | None = None
            for name, version in wanted.items():
                if (old := theirs.get(name)) == version:
                    continue
                same = bool(old and old.blob == version.blob and LINK not in (old.mode, version.mode))
                talk.say(name=name, mode=version.mode, blob=version.blob, same=same)
                if not same and name in stored:
                    objects = objects or stack.enter_context(snapshots.reader())
                    talk.send(_blob(objects, version.blob))
                elif not same:
                    talk.send(contents.read(self._root / name, (self._root / name).lstat()))
            talk.say()
            self.machine.checked(talk.hear())
        theirs.clear()
        theirs.update(wanted)

    def _left_out(self, snapshots: Snapshots) -> Iterator[tuple[str, Version]]:
        for name in snapshots.left_out:
            if (status := contents.status_of(self._root / name)) and contents.mode_of(status):
                with suppress(OSError):
                    if name not in self._large or self._large[name][0] != contents.signature(status):
                        self._large[name] = contents.signature(status), contents.version_of(self._root / name, status)
                    yield name, self._large[name][1]

    def pull(self, snapshots: Snapshots) -> None:
        """All of it arrives before any is applied, so a lost connection leaves no half of a command's changes."""
        with tempfile.TemporaryDirectory(prefix="incoming-", dir=self._workspace.folder) as folder:
            try:
                with self.machine.talk(do="pull") as talk:
                    arrived = {it.name: (it, path) for it, path in receive(self.machine, talk, Path(folder))}
            except TooMuch as error:
                self._tell(str(error))
                raise
            added, refused, conflicts = [], [], []
            for file, staged in sorted(arrived.values(), key=lambda it: it[0].mode is not None):
                old, new = self.theirs.pop(file.name, None), None
                if file.mode:
                    blob = contents.version_of(staged, staged.lstat()).blob if staged else old.blob if old else ""
                    new = self.theirs[file.name] = Version(file.mode, blob)
                try:
                    if not self._may_write(file):
                        refused.append(file.name)
                    elif self._apply(self._root / file.name, old, new, staged):
                        added += [file.name] * bool(new and not old and (file.size or 0) <= LARGEST_UNTRACKED)
                    else:
                        conflicts.append(f"{file.name} ({self._set_aside(staged, new)})")
                except (OSError, ValueError) as error:
                    refused.append(f"{file.name} ({getattr(error, 'strerror', error)})")
        if added and (unseen := set(added) - snapshots.files(snapshots.take()).keys() - snapshots.left_out):
            snapshots.take(unseen)  # ignored here though not there, and undo must know of them
        if conflicts:
            self._tell(valid(f"These changed both here and there, and the workspace's stand: {some(conflicts)}."))
        if refused:
            self._tell(valid(f"These changes could not be brought back, and are dropped: {some(refused)}."))

    def _may_write(self, file: Incoming) -> bool:
        if not is_plain(file.name) or (file.mode == LINK and not 0 < (file.size or 0) <= _LONGEST_LINK):
            return False
        path, place = self._root / file.name, self._workspace.place
        if any(folder and path.is_relative_to(folder) for folder in (place.git_dir, place.common_dir)):
            return False
        return self._workspace.access(path) is Access.WRITE

    def _apply(self, path: Path, old: Version | None, new: Version | None, staged: Path | None) -> bool:
        """Unless the file here is no longer the `old` one."""
        status = contents.status_of(path)
        empty = not status or (not contents.mode_of(status) and path.is_dir() and not any(path.iterdir()))
        ours = contents.version_of(path, status) if status and not empty else None
        if ours != new:
            if ours != old:
                return False
            if new:
                chunks = contents.read(staged, staged.lstat()) if staged else None
                contents.write(path, new.mode, chunks, durable=True)
            else:
                contents.delete(path, keep=self._workspace.place.cwd)
        return True

    def _set_aside(self, staged: Path | None, new: Version | None) -> str:
        if not (staged and new):
            return "its mode changed there" if new else "it was deleted there"
        kept = self._workspace.outputs / f"theirs-{new.blob[:8]}"
        staged.replace(kept)
        return f"the other version is {kept}"


def is_plain(name: str) -> bool:
    """Whether it can only mean a file below the folder that it is joined to, and outside every `.git`."""
    parts = _UNSEEN.sub("", name).split("/")
    return "\0" not in name and not any(part in ("", ".", "..") or _GIT.fullmatch(part) for part in parts)


def receive(machine: Machine, talk: Talk, folder: Path) -> Iterator[tuple[Incoming, Path | None]]:
    """Files from the other machine, each with where its content now is."""
    room = shutil.disk_usage(folder).free // 3  # it is copied once, and a snapshot may hold it too
    for number in range(2 * MOST_NEW_FILES):
        if "name" not in (header := machine.checked(talk.hear())):
            return
        file = msgspec.convert(header, Incoming)
        if file.size is None:
            yield file, None
            continue
        if (room := room - file.size) < 0:
            break
        with open(path := folder / str(number), "wb") as staged:
            for chunk in talk.receive():
                if staged.tell() + len(chunk) > file.size:
                    raise ConnectionError
                staged.write(chunk)
            whole = staged.tell() == file.size
        if whole:  # otherwise a job was rewriting it, and it comes again
            yield file, path
    raise TooMuch(
        f"More files changed on {machine.address} than can be brought back, so none was. "
        "Name the bulk in a .gitignore, or free some disk space here."
    )


def _blob(objects: "subprocess.Popen[bytes]", name: str) -> Iterator[bytes]:
    assert objects.stdin and objects.stdout
    os.write(objects.stdin.fileno(), f"{name}\n".encode())
    if len(header := objects.stdout.readline().split()) != 3:
        raise StrideError(f"The snapshots lack the object {name}. Run `stride gc`, then try again.")
    yield from contents.pieces(objects.stdout, int(header[2]))
    objects.stdout.readline()
