"""Slots: lasting checkouts of a project, in which todos are worked on and proved.

What we know of a slot lies beside its checkout, where no command reaches. Nothing in the checkout is trusted: the
last agent may have left anything there, so no link in it is followed.
"""

import asyncio
import fcntl
import itertools
import json
import os
import re
import stat
import tempfile
import time
from collections.abc import Awaitable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Self, TextIO

import msgspec

from longstride.errors import StrideError
from longstride.home import Home, project_id
from longstride.workspace import copies, lockfiles, slot_git
from longstride.workspace.files import make_folder, remove
from longstride.workspace.git import git, joined, split
from longstride.workspace.place import Origin, Place
from longstride.workspace.relocation import Move
from longstride.workspace.snapshots import Snapshots


class Installed(msgspec.Struct):
    """What the packages in a slot were installed for."""

    command: str | None = None
    before: dict[str, str] = {}
    """The digests of the lock files."""
    after: dict[str, str] = {}
    """The same once the command had run, since it may write them."""


class _Entry(msgspec.Struct):
    """An ignored file or folder that we put there, by copying or by setup."""

    source: str | None
    """The stamp of the user's, if they have it."""
    own: str
    installed: bool
    linked: bool = False


class _State(msgspec.Struct):
    mark: str | None = None
    ready_at: float = 0
    entries: dict[str, _Entry] = {}
    too_large: set[str] = set()
    installed: Installed = msgspec.field(default_factory=Installed)


def take(
    home: Home, project: Place, owner: str | None, environ: Mapping[str, str], *, lent_in: Path | None = None
) -> "Slot":
    """The owner's slot as they left it, or else a free one. With no owner, one for proofs, where no agent writes.

    With `lent_in`, its checkout is in that folder. An owner whose slot is in our state then starts in another.
    """
    with home.lock(f"slots-{project_id(project.root)}"):
        known = _origins(home, project.root)
        if owner is not None and (own := next((it for it in known if _owner(it) == owner), None)):
            if not (lock := _hold(own)):
                raise StrideError(f"Another process is working in {own.checkout}. Wait for it, or stop it first.")
            if own.berth or not lent_in:
                return _opened(project, own, lock, environ, _lent_in(own))
            with lock:
                (own.state / "owner").unlink()
        free = [it for it in known if _is_for_proofs(it) == (owner is None) and not _owner(it)]
        free = [it for it in free if _lent_in(it) == lent_in]
        slots = home.project(project.root, "slots")
        new = (_origin(slots, project.root, number) for number in itertools.count(1))
        for origin in itertools.chain(free, (it for it in new if it not in known)):
            origin.state.mkdir(parents=True, exist_ok=True)
            if lock := _hold(origin):
                break
        assert lock
        slot = _opened(project, origin, lock, environ, lent_in)
        if owner is None:
            (origin.state / "proofs").touch()
        else:
            slot._unmark()
            _write(origin.state / "owner", owner.encode())
        return slot


def _opened(project: Place, origin: Origin, lock: TextIO, environ: Mapping[str, str], lent_in: Path | None) -> "Slot":
    """A temporary folder gets emptied, and anyone may then take a name that was ours."""
    with suppress(OSError):
        if origin.berth and stat.S_ISDIR((found := origin.checkout.lstat()).st_mode) and found.st_uid == os.getuid():
            lent_in = None
    if lent_in:
        lent_in.mkdir(parents=True, exist_ok=True)
        checkout = Path(tempfile.mkdtemp(prefix=f"{project.root.name}-stride-", dir=lent_in))
        (origin.state / "state").unlink(missing_ok=True)
        _write(origin.state / "lent", bytes(checkout))
        origin = Origin(origin.root, checkout, origin.berth or origin.checkout)
    return Slot(project, origin, lock, environ)


def disown(home: Home, root: Path, owners: Collection[str]) -> None:
    with home.lock(f"slots-{project_id(root)}"):
        for origin in _origins(home, root):
            if _owner(origin) in owners:
                (origin.state / "owner").unlink()


def owners(home: Home, root: Path) -> set[str]:
    return set(filter(None, map(_owner, _origins(home, root))))


async def uninterrupted(work: Awaitable[None]) -> None:
    """A thread cannot be cancelled, and must not still be writing to a checkout that we have let go."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.shield(task)
    finally:
        await asyncio.wait([task])


class Slot:
    def __init__(self, project: Place, origin: Origin, lock: TextIO, environ: Mapping[str, str]) -> None:
        self._project, self._origin, self._lock, self._environ = project, origin, lock, environ
        self.number, self.place = origin.number, origin.place(Move(project.root, origin.checkout).path(project.cwd))
        try:
            self._state = msgspec.convert(json.loads((origin.state / "state").read_bytes()), _State)
        except (OSError, ValueError, msgspec.ValidationError):
            self._state = _State()
        if not os.path.isdir(origin.checkout) or os.path.islink(origin.checkout):
            self._unmark()
        make_folder(origin.checkout)
        slot_git.make_usable(origin, project)
        if self.mark is None:
            self._make_folders(self._cwd())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._lock.close()

    def reserve(self) -> TextIO:
        """Until that is closed, nobody is given this slot, even once it has been let go."""
        return open(os.dup(self._lock.fileno()), "a")

    @property
    def mark(self) -> str | None:
        """What the last completed `fill` recorded for the present owner."""
        return self._state.mark

    @property
    def ready_at(self) -> float:
        """A later change to an ignored file is not ours."""
        return self._state.ready_at

    @property
    def installed(self) -> Installed:
        return self._state.installed

    @property
    def names(self) -> list[str]:
        """The files of the tree that it was last filled with."""
        return self._origin.names("filled")[1:]

    def fill(self, tree: str, commit: str | None, mark: str = "") -> None:
        """Make the files equal `tree`, with `commit` as git's HEAD. No command may be running."""
        try:
            self._fill(tree, commit, tidy=self.mark is None or _is_for_proofs(self._origin))
        except OSError as error:
            raise StrideError(
                f"Cannot fill the checkout {self.place.root}: {error}. Make room on its disk, or remove that folder."
            ) from error
        self._state.mark = mark
        self._save()

    def begin_setup(self) -> dict[str, str]:
        """Gives the ignored files as they are. Until `end_setup`, no command counts as having succeeded."""
        self.installed.command = None
        self._save()
        return self._fingerprints()

    def end_setup(self, before: Mapping[str, str], installed: Installed) -> None:
        entries = self._state.entries
        for name, own in self._fingerprints().items():
            # What an agent had changed before is not made ours by a setup that runs after it.
            if name not in before:
                entries[name] = _Entry(entries[name].source if name in entries else None, own, installed=True)
            elif name in entries and entries[name].own == before[name] != own:
                entries[name].own, entries[name].installed = own, True
            elif name not in entries and before[name] != own:
                entries[name] = _Entry(None, "", installed=True)
        self._state.installed, self._state.ready_at = installed, time.time()
        self._save()

    def _fill(self, tree: str, commit: str | None, *, tidy: bool) -> None:
        """With `tidy`, the ignored files are put back too, but for what build tools made."""
        origin = self._origin
        self._unmark()
        with ThreadPoolExecutor(1) as beside:
            reading = beside.submit(slot_git.repository_of, self._project, self._environ)
            snapshots = self.snapshots()
            files = set(snapshots.files(tree))
            folders = _above(files)
            # The first name tells an open workspace that its last snapshot no longer says what the index holds.
            _note(origin.state / "filled", joined([os.urandom(8).hex(), *files]))
            self._clear_the_way(files, folders)
            snapshots.check_out(tree)
        repository = reading.result()
        _note(origin.excludes, repository.excludes)
        wanted = {
            name: copies.stamp(origin.root / name)
            for name in snapshots.ignored_in(origin.root)
            # The tree may have a file where the user has a folder, or the other way round.
            if not copies.is_cache(name) and name not in folders and files.isdisjoint(_above([f"{name}/"]))
        }
        # Whatever the tree's own rules come to say, a copy of the user's ignored files is never taken for work.
        excludes = b"\n".join([repository.excludes, *map(_pattern, sorted(wanted)), b""])
        _note(origin.excludes, excludes)
        while True:
            ignored = snapshots.ignored_in(origin.checkout)
            kept = {name for name in ignored if self._keeps(name, wanted.get(name), folders, tidy=tidy)}
            if not self._remove_all_but(files | kept, folders | _above(kept)):
                break
        self._furnish(wanted, files)
        self._make_folders(self._cwd())
        repository.write(self.place, commit, excludes)

    def _clear_the_way(self, files: Collection[str], folders: Collection[str]) -> None:
        """Of what git would follow, wait on, or fail to replace."""
        make_folder(root := self.place.root)
        pending = [""]
        for folder in pending:
            for below in os.listdir(f"{root}/{folder}"):
                mode = os.lstat(f"{root}/{(name := folder + below)}").st_mode
                if stat.S_ISDIR(mode) and name not in files:
                    if name in folders or not (below == ".git" or name in self._state.entries or copies.is_built(name)):
                        make_folder(root / name)
                        pending.append(f"{name}/")
                    continue
                usable = stat.S_ISLNK(mode) or (stat.S_ISREG(mode) and (name not in files or mode & 0o600 == 0o600))
                if name in folders or not usable:
                    remove(root / name)

    def _keeps(self, name: str, source: str | None, folders: Collection[str], *, tidy: bool) -> bool:
        path = self.place.root / name
        # Python would take old bytecode for that of a file which was replaced within the second by one of its size.
        if path.name == "__pycache__" and path.parent.stat().st_mtime_ns >= path.lstat().st_mtime_ns:
            return False
        if copies.is_cache(name):  # for which a folder must not stay, since Python would import it
            return "/" not in name or os.path.dirname(name) in folders
        if copies.is_built(name):
            return True
        if not (entry := self._state.entries.get(name)):
            return not tidy
        return entry.source == source and (not tidy or entry.own == copies.fingerprint(path))

    def _remove_all_but(self, kept: Collection[str], folders: Collection[str]) -> bool:
        """Gives whether a file of ignore rules went, which may have been hiding others."""
        root = self.place.root
        extra = [
            root / name
            for folder in ("", *(f"{it}/" for it in folders))
            for below in os.listdir(f"{root}/{folder}")
            if (name := folder + below) not in kept and name not in folders and name != ".git"
        ]
        for path in extra:
            make_folder(path.parent)
            remove(path)
            if os.path.lexists(path):
                raise PermissionError(f"{path} cannot be removed")
        return any(path.name == ".gitignore" for path in extra)

    def _furnish(self, wanted: Mapping[str, str], files: Collection[str]) -> None:
        """Lay in those of the user's ignored entries that are not there."""
        origin, state = self._origin, self._state
        lost = [state.entries.pop(name) for name in list(state.entries) if not self._has(name)]
        missing = [name for name in wanted if not self._has(name) and name not in state.too_large]
        if state.ready_at and not lost and not missing:
            return
        environments = [name for name in missing if copies.is_environment(origin.root / name)]
        if not state.ready_at or environments or any(entry.installed for entry in lost):
            needs = lockfiles.digests(origin.root, files)
            state.installed = Installed(None, needs, needs)
        self._save()
        # The user built that from other sources, so it must not look newer than these.
        for name in files if state.ready_at and any(map(copies.is_built, missing)) else ():
            os.utime(origin.checkout / name, follow_symlinks=False)
        # A file that git tracks is the project's even if a rule matches it, and this tree does without it.
        tracked = set(split(git("ls-files", "-z", cwd=origin.root))) if missing and self._project.git_dir else set()
        holding = _above(tracked)
        remove(origin.state / "drafts")
        for name in (name for name in missing if name not in tracked):
            self._lay_in(
                name, wanted[name], [it for it in tracked if it.startswith(f"{name}/")] if name in holding else []
            )
        _write(origin.state / "linked", joined(name for name, entry in state.entries.items() if entry.linked))
        if not state.ready_at or state.entries.keys() & missing:
            state.ready_at = time.time()

    def _lay_in(self, name: str, source: str, without: Iterable[str]) -> None:
        """By way of a draft, under a name that the `cp` of a killed runner cannot still be writing to."""
        origin = self._origin
        draft, target = origin.state / "drafts" / os.urandom(8).hex(), origin.checkout / name
        draft.parent.mkdir(exist_ok=True)
        if not (linked := copies.is_too_large(origin.root / name)):
            copies.copy(name, Move(origin.root, origin.checkout), draft)
        elif copies.is_built(name):  # of no use unless it can be written
            self._state.too_large.add(name)
        else:
            with suppress(FileExistsError):
                origin.window.symlink_to(origin.root)
            draft.symlink_to(origin.window / name)
        if not os.path.lexists(draft):
            return
        self._make_folders(_above([name]))
        if not draft.is_symlink() and draft.is_dir():
            make_folder(draft)  # a read-only folder cannot be moved
        draft.rename(target)
        for path in (origin.checkout / inner for inner in without):
            if path.parent.resolve() == path.parent:
                remove(path)
        self._state.entries[name] = _Entry(source, copies.fingerprint(target), copies.is_environment(target), linked)

    def _fingerprints(self) -> dict[str, str]:
        names = self.snapshots().ignored_in(self.place.root)
        return {name: copies.fingerprint(self.place.root / name) for name in names if not copies.is_built(name)}

    def snapshots(self) -> Snapshots:
        snapshots = Snapshots(self.place, self._origin.shared, self._origin.index)
        snapshots.open()
        return snapshots

    def _has(self, name: str) -> bool:
        return os.path.lexists(self.place.root / name)

    def _cwd(self) -> set[str]:
        return _above([str(self.place.cwd.relative_to(self.place.root) / "file")])

    def _make_folders(self, names: Iterable[str]) -> None:
        for name in sorted(names):
            make_folder(self.place.root / name)

    def _unmark(self) -> None:
        if self._state.mark is not None:
            self._state.mark = None
            self._save()

    def _save(self) -> None:
        # Unlike msgspec, json takes names that are not UTF-8.
        _write(self._origin.state / "state", json.dumps(msgspec.to_builtins(self._state)).encode())


def _origin(slots: Path, root: Path, number: int) -> Origin:
    origin = Origin(root, slots / str(number) / root.name)
    with suppress(FileNotFoundError):
        return Origin(root, Path(os.fsdecode((origin.state / "lent").read_bytes())), origin.checkout)
    return origin


def _lent_in(origin: Origin) -> Path | None:
    return origin.checkout.parent if origin.berth else None


def _origins(home: Home, root: Path) -> list[Origin]:
    slots = home.project(root, "slots")
    return [_origin(slots, root, number) for number in sorted(map(int, filter(str.isdecimal, os.listdir(slots))))]


def _owner(origin: Origin) -> str | None:
    with suppress(FileNotFoundError):
        return (origin.state / "owner").read_text()
    return None


def _is_for_proofs(origin: Origin) -> bool:
    return (origin.state / "proofs").exists()


def _hold(origin: Origin) -> TextIO | None:
    lock = open(origin.state / "lock", "a")  # noqa: SIM115
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        return None
    return lock


def _write(path: Path, content: bytes) -> None:
    draft = path.with_suffix(".new")
    draft.write_bytes(content)
    draft.rename(path)


def _note(path: Path, content: bytes) -> None:
    """For what the next fill writes anew. Unlike replacing a file, this waits for no disk."""
    path.unlink(missing_ok=True)
    path.write_bytes(content)


def _above(names: Iterable[str]) -> set[str]:
    folders: set[str] = set()
    for name in names:
        while (name := name.rpartition("/")[0]) and name not in folders:
            folders.add(name)
    return folders


def _pattern(name: str) -> bytes:
    return os.fsencode("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", name).replace("\n", "?"))
