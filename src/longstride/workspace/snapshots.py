"""Snapshots: the workspace's files as trees in a private git directory.

The store borrows nothing from the user's repository, so it holds raw bytes whatever their attributes say, and
outlives their `git gc`. Files of submodules and nested repositories are ordinary files here.
"""

import functools
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from subprocess import Popen

from longstride.errors import StrideError
from longstride.workspace.files import PARTIAL, open_file
from longstride.workspace.git import GitError, git, joined, only, read_blobs, split, started
from longstride.workspace.place import Origin, Place
from longstride.workspace.trees import EXECUTABLE, FILE, Trees, Version
from longstride.workspace.watcher import Watcher

LARGEST_UNTRACKED = 10 * 2**20
MOST_NEW_FILES = 200_000
MOST_UNTRACKED_BYTES = 2**30

_CONFIG = "[core]\nrepositoryformatversion = 0\nfilemode = true\ncompression = 1\nquotePath = false\nfsync = objects\n"
_RAW = "* -text -filter -ident -working-tree-encoding !eol !diff !merge\n"
_ALWAYS_IGNORED = ("__pycache__/", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/", "node_modules/", ".venv/")
_KEEP_HEAP = {"MALLOC_TOP_PAD_": "1000000"}
"""Or glibc gives zlib's buffers back after each file that git hashes, which doubles the time."""
_EMPTY_BLOB = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
# Past these, git is the quicker.
_MOST_TOUCHED, _MOST_GLANCED, _LARGEST_GLANCED = 500, 20, 2**20
# Names that git gives a meaning to, or refuses.
_GITS_OWN = r"(?i)(^|[/\\])(\.git(?!hub/)|gi\w*~)"

Changes = dict[str, tuple[Version | None, Version | None]]


class Snapshots:
    """Blocking, and for one thread at a time."""

    def __init__(self, place: Place, store: Path, index: Path) -> None:
        if place.origin:  # a slot has one index, which outlasts its sessions
            store, index = place.origin.shared, place.origin.index
        self.place, self._store, self._index = place, store / "git", index
        self._env = only(self._store) | {
            "GIT_WORK_TREE": str(place.root),
            "GIT_INDEX_FILE": str(index),
        }
        self._excludes = [f"--exclude={pattern}" for pattern in (*_ALWAYS_IGNORED, f"*{PARTIAL}")]
        self._tree: str | None = None
        self._glanced = False
        """Whether that tree may be another than the index's."""
        self._trees, self._watcher = Trees(self._store), Watcher(place.root, {it[:-1] for it in _ALWAYS_IGNORED})
        self._unindexed = index.with_name(f"{index.name}-behind")
        """What glances have changed (+) and removed (-), and the index has yet to learn. It must outlast a crash."""
        self._filled: list[str] = []
        self.tracked: frozenset[str] = frozenset()
        """What the user's repository tracks; in a slot, what it was filled with."""
        self.left_out: set[str] = set()
        """What the last snapshot could not take."""
        self.ever_left_out: set[str] = set()

    def open(self) -> None:
        self.create_store()
        Path(f"{self._index}.lock").unlink(missing_ok=True)
        if origin := self.place.origin:
            origin.excludes.touch()
            self._excludes += [f"--exclude-from={origin.excludes}", "--exclude-per-directory=.gitignore"]
            self._follow(origin)
            return
        root = self.place.root
        ignore_files = []
        if self.place.common_dir:
            # A repository that a command has ruined must not stop the undo that mends it.
            self.tracked = frozenset(split(git("ls-files", "-z", cwd=root, ok=range(256))))
            own = git("config", "--path", "core.excludesFile", cwd=root, ok=range(256)).strip()
            usual = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
            ignore_files = [root / os.fsdecode(own) if own else usual, self.place.common_dir / "info/exclude"]
        # A copy, since a command can remove the originals; and the same one for a later undo.
        if not (patterns := self._index.with_name(f"{self._index.name}-excludes")).exists():
            patterns.write_bytes(b"\n".join(path.read_bytes() for path in ignore_files if path.is_file()))
        self._excludes += [f"--exclude-from={patterns}", "--exclude-per-directory=.gitignore"]
        if not self._index.exists():
            self._begin_index()

    def take(self, also: Collection[str] = ()) -> str:
        """The files as they are. Those in `also` are taken even if ignored, now and from now on."""
        also = self._admitted(also)
        self._catch_up()
        tree = None if self._glanced else self._tree
        self._tree, self._glanced = None, False  # in case this fails
        touched = self._watcher.touched() or set()
        paths = self._affordable(self._differing()) | also
        if any(it.endswith(".gitignore") for it in touched | paths) or not all(map(self._watcher.covers, paths)):
            self._watcher.lose_track()
        if paths:
            self._update(paths)
        self.ever_left_out |= self.left_out
        self._tree = self._git("write-tree").decode().strip() if paths or not tree else tree
        return self._tree

    def glance(self, also: Collection[str] = ()) -> str:
        """As `take`, at the cost of what was touched and not of all there is.

        It misses a write through another hard link, or through a memory map that is still open. So it serves to
        tell whose a change is, and never for a proof.
        """
        also, touched = self._admitted(also), self._watcher.touched()
        try:
            if touched is not None and self._tree and (edits := self._edits(self._tree, touched, also)) is not None:
                if edits:
                    with open(self._unindexed, "ab") as notes:
                        notes.write(joined(f"{'+' if version else '-'}{path}" for path, version in edits.items()))
                    self._tree, self._glanced = self.edited(self._tree, edits), True
                return self._tree
            if self._watcher.usable and (touched is None or any(it.endswith(".gitignore") for it in touched)):
                self._catch_up()
                self._watcher.cover(but=set(self.ignored_in(self.place.root)))
            return self.take(also)
        except BaseException:
            self._watcher.lose_track()
            raise

    def close(self) -> None:
        self._watcher.close()

    def files(self, tree: str) -> dict[str, Version]:
        return dict(_files(self._store, tree))

    def changes(self, before: str, after: str) -> Changes:
        return {} if before == after else dict(_changes(self._store, before, after))

    def patch(self, before: str, after: str, *, binary: bool = True) -> bytes:
        return self._git("diff-tree", "-r", "-p", "--no-renames", *["--binary"] * binary, before, after)

    def read(self, *versions: Version) -> list[bytes]:
        return read_blobs((version.blob for version in versions), cwd=self.place.root, env=self._env)

    def reader(self) -> "Popen[bytes]":
        """`git cat-file --batch`, for files of any size."""
        return started("cat-file", "--batch", cwd=self.place.root, env=self._env)

    def excludes(self) -> str:
        """The ignore rules that are in no `.gitignore`."""
        options = [option.split("=", 1) for option in self._excludes]
        lines = [value for key, value in options if key == "--exclude"]
        files = [os.fsdecode(Path(value).read_bytes()) for key, value in options if key == "--exclude-from"]
        return "\n".join([*files, *lines])

    def store(self, content: bytes, mode: str = FILE) -> Version:
        return Version(mode, self._trees.put(content))

    def edited(self, tree: str, edits: Mapping[str, Version | None]) -> str:
        """`tree` with some files replaced or removed."""
        return self._trees.edited(tree, edits) if edits else tree

    def write_out(self, tree: str, folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=self._index.parent) as aside:
            env = {"GIT_INDEX_FILE": f"{aside}/index"}
            self._git("read-tree", tree, env=env)
            self._git("checkout-index", "-a", f"--prefix={folder}/", env=env)

    def check_out(self, tree: str) -> None:
        """Make the index equal `tree`, and the files that either names. Only what differs is written."""
        try:
            self._catch_up()
            self._git("read-tree", "-u", "--reset", tree)
        except GitError:  # the index may be torn, or name what has been pruned
            self._index.unlink(missing_ok=True)
            self._unindexed.unlink(missing_ok=True)
            self._git("read-tree", "-u", "--reset", tree)

    def ignored_in(self, root: Path) -> list[str]:
        """What a rule matches under `root` and the index lacks. A folder is named only if it is itself ignored."""
        env = self._env | {"GIT_WORK_TREE": str(root)}
        listed = split(git("ls-files", "-z", "-o", "-i", "--directory", *self._excludes, cwd=root, env=env))
        names = {name.rstrip("/") for name in listed}
        return sorted(names - {str(above) for name in names for above in Path(name).parents})

    def ignored(self) -> list[str]:
        """What is in the workspace but in no snapshot. A folder stands for all that is in it."""
        self._catch_up()
        listed = split(self._git("ls-files", "-z", "-o", "-i", "--directory", *self._excludes))
        names = {name.rstrip("/") for name in listed} | self.left_out
        return sorted(name for name in names if not any(str(above) in names for above in Path(name).parents))

    def ignored_but_taken(self) -> set[str]:
        self._catch_up()
        return set(split(self._git("ls-files", "-z", "-c", "-i", *self._excludes))) - self.tracked

    def without_ignored(self, tree: str) -> str:
        return self.edited(tree, dict.fromkeys(self.ignored_but_taken()))

    def _git(self, *args: str, input: bytes = b"", env: Mapping[str, str] = {}) -> bytes:
        return git(*args, cwd=self.place.root, env=self._env | dict(env), input=input)

    def _follow(self, origin: Origin) -> None:
        """A slot can be filled anew while we have it open."""
        if (filled := origin.names("filled"))[:1] != self._filled:
            self._filled, self._tree, self.tracked = filled[:1], None, frozenset(filled[1:])
            self._watcher.lose_track()

    def _admitted(self, also: Collection[str]) -> set[str]:
        if not self.place.origin:
            return set(also)
        self._follow(self.place.origin)
        # A slot's snapshots become commits, which must not hold the user's secrets.
        return {path for path in also if not os.path.basename(path).startswith(".env")}

    def _catch_up(self) -> None:
        if self._unindexed.exists():
            self._tree = None
            latest = {note[1:]: note[0] for note in split(self._unindexed.read_bytes())}
            self._forget([path for path, sign in latest.items() if sign == "-"])
            self._update([path for path, sign in latest.items() if sign == "+"])
            self._unindexed.unlink()

    def _edits(self, tree: str, touched: set[str], also: set[str]) -> dict[str, Version | None] | None:
        """What has changed in these files; `None` if that is better left to git."""
        root, paths = self.place.root, touched | also
        if len(paths) > _MOST_TOUCHED or paths & self.left_out or any(re.search(_GITS_OWN, it) for it in paths):
            return None
        old = {path: self._trees.find(tree, path) for path in paths}
        present = {path for path in paths if os.path.lexists(root / path)}
        new = {path for path in present - also if not old[path]}
        # Without the index, git would not enter a nested repository.
        if any(os.path.lexists(root / above / ".git") for path in new for above in Path(path).parents[:-1]):
            return None
        if new:
            no_index = {"GIT_INDEX_FILE": f"{self._index}-none"}
            present -= new - set(split(self._git("ls-files", "-z", "-o", *self._excludes, "--", *new, env=no_index)))
        if len(present) > _MOST_GLANCED or not all(map(self._watcher.covers, present)):
            return None
        now: dict[str, Version] = {}
        for path in present:
            try:
                with open_file(root / path) as file:
                    about = os.fstat(file.fileno())
                    if about.st_size > _LARGEST_GLANCED or about.st_nlink > 1:
                        return None
                    content = file.read(_LARGEST_GLANCED)
            except OSError:  # a link, or what cannot be taken
                return None
            now[path] = self.store(content, EXECUTABLE if about.st_mode & stat.S_IXUSR else FILE)
        return {path: now.get(path) for path in paths if now.get(path) != old[path]}

    def create_store(self) -> None:
        if self._store.exists():
            return
        draft = Path(tempfile.mkdtemp(dir=self._store.parent))
        for folder in ("objects", "refs", "info"):
            (draft / folder).mkdir()
        for name, text in {"HEAD": "ref: refs/heads/none\n", "config": _CONFIG, "info/attributes": _RAW}.items():
            (draft / name).write_text(text)
        try:
            draft.rename(self._store)
        except OSError:  # another session was first
            shutil.rmtree(draft)

    def _begin_index(self) -> None:
        """Start from the last session's index, so that only the files that changed since are hashed."""
        shared = self._store / "index"
        if shared.exists():
            shutil.copy2(shared, self._index)
            self._forget(self.ignored_but_taken())
        self.take()
        # Tracked files that an ignore rule matches are part of the project, and `.env` files cannot be made again.
        wanted = self.tracked | {path.name for path in self.place.root.glob(".env*")}
        missing = wanted - set(split(self._git("ls-files", "-z")))
        self.take([path for path in missing if os.path.isfile(self.place.root / path)])
        if self._index.exists():
            draft = shared.with_name(f"index-{os.urandom(4).hex()}")
            shutil.copy2(self._index, draft)
            draft.rename(shared)

    def _differing(self) -> set[str]:
        entered: set[str] = set()
        while True:
            listed = set(split(self._git("ls-files", "-z", "-t", "-o", "-m", *self._excludes)))
            if not (nested := {name for name in listed if name.endswith("/")} - entered):
                return listed - entered
            entered |= nested
            # Git enters a nested repository only if the index has a file in it, so it is given one that is not there.
            stand_ins = joined(f"{FILE} {_EMPTY_BLOB}\t{name[2:]}{PARTIAL}" for name in nested)
            self._git("update-index", "-z", "--index-info", input=stand_ins)

    def _affordable(self, listed: Collection[str]) -> set[str]:
        """From `ls-files -t` lines to paths, without new untracked files that would fill the disk."""
        paths = {line[2:] for line in listed}
        sizes = {}
        for path in paths - self.tracked:
            try:
                sizes[path] = os.lstat(self.place.root / path).st_size
            except OSError:
                continue
        if len(sizes) > MOST_NEW_FILES:
            raise StrideError(
                f"{self.place.root} has {len(sizes):,} files that git neither tracks nor ignores; snapshots take "
                f"{MOST_NEW_FILES:,}. Work in a project's own folder, or name the bulk in a .gitignore."
            )
        self.left_out, total = set(), 0
        for path in sorted(sizes, key=sizes.__getitem__):
            total += sizes[path]
            if f"? {path}" in listed and (sizes[path] > LARGEST_UNTRACKED or total > MOST_UNTRACKED_BYTES):
                self.left_out.add(path)
        return paths - self.left_out

    def _update(self, paths: Collection[str]) -> None:
        # Many files go into one pack, which is several times faster than a loose object each.
        bulk = ("-c", "core.bigFileThreshold=1") if len(paths) > 200 else ()
        for tries_left in (2, 1, 0):
            present = self._readable(paths)
            try:
                self._forget(set(paths) - present)
                if present:
                    add = ("update-index", "-z", "--add", "--remove", "--replace", "--stdin")
                    self._git(*bulk, *add, input=joined(sorted(present)), env=_KEEP_HEAP)
                return
            except GitError:  # a running job may have changed a file under git's hands
                if not tries_left:
                    raise

    def _forget(self, paths: Collection[str]) -> None:
        if paths:
            self._git("update-index", "-z", "--force-remove", "--stdin", input=joined(paths))

    def _readable(self, paths: Iterable[str]) -> set[str]:
        found, resolved = set(), functools.cache(os.path.realpath)
        for path in paths:
            full = self.place.root / path
            try:
                mode = full.lstat().st_mode
            except OSError:
                continue
            if resolved(above := os.path.dirname(full)) != above:
                continue
            if stat.S_ISLNK(mode) or (stat.S_ISREG(mode) and os.access(full, os.R_OK)):
                found.add(path)
            elif not stat.S_ISDIR(mode):
                self.left_out.add(path)
        return found


# Trees never change, and one landing asks for the same few many times.
@functools.lru_cache(3)
def _files(store: Path, tree: str) -> dict[str, Version]:
    return parse_listing(git("ls-tree", "-r", "-z", tree, cwd=store, env=only(store)))


@functools.lru_cache(8)
def _changes(store: Path, before: str, after: str) -> Changes:
    fields = split(git("diff-tree", "-r", "-z", "--no-renames", before, after, cwd=store, env=only(store)))
    changes: Changes = {}
    for header, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old, new, _ = header[1:].split()
        changes[path] = (
            Version(old_mode, old) if int(old_mode) else None,
            Version(new_mode, new) if int(new_mode) else None,
        )
    return changes


def parse_listing(output: bytes) -> dict[str, Version]:
    """The output of `ls-tree -r -z`."""
    files = {}
    for line in split(output):
        header, path = line.split("\t", 1)
        mode, _, blob = header.split()
        files[path] = Version(mode, blob)
    return files
