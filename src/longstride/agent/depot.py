"""Getting files to other machines: commits go through a git remote, and snapshots go as packs among the blobs.

An event is stored only together with, or after, the packs of the trees that it names. So whoever can read a stream can
make its files again.
"""

import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from longstride.errors import UsageError
from longstride.home import Home
from longstride.journal import events as ev
from longstride.journal.store import Journal, new_id
from longstride.text import one_line
from longstride.tools.registry import Reach, reach_of
from longstride.workspace import remotes
from longstride.workspace.git import GitError, commit_of, git, only
from longstride.workspace.place import Place
from longstride.workspace.remotes import Remote
from longstride.workspace.snapshots import Snapshots

if TYPE_CHECKING:
    from longstride.agent.run import Run
    from longstride.agent.session import Session

RUNS = "runs"
"""The commits that workflows start from share one set of refs."""
_EMPTY_PACK = 32
_REMEMBERED = 50_000


class Depot:
    """For one goal or run. It blocks, and any thread may use it."""

    def __init__(self, journal: Journal, place: Place, url: str, owner: str) -> None:
        self._journal, self._root = journal, place.root
        self.remote, self.refs = Remote(url, place.root), f"refs/stride/shared/{owner}"
        folder = journal.home.project(place.root)
        self._store = folder / "git"
        self.snapshots = Snapshots(place, folder, folder / "no-index")
        """For work on trees alone."""
        self.snapshots.create_store()
        self._turn = threading.RLock()
        self._trees: dict[str, str] = {}
        """Of the commits whose files are among the snapshots, the latest last."""
        self._unpacked: set[str] = set()

    @classmethod
    def anywhere(cls, journal: Journal, root: Path, url: str, owner: str) -> "Depot":
        """For looking at the work from any machine, whether or not it has the project's repository at `root`."""
        folder = root if Place.at(root, root).git_dir else remotes.own_clone(journal.home, url, root.name)
        return cls(journal, Place.at(folder, folder), url, owner)

    @cached_property
    def machine(self) -> str:
        return machine_of(self._journal.home)

    def is_elsewhere(self, session: "Session", place: Place) -> bool:
        """Whether the session has last worked in another checkout than this."""
        placed = session.placed
        return bool(session.length) and (not placed or (placed.machine, placed.root) != (self.machine, str(place.root)))

    def placed(self, session: "Session", place: Place, *, anew: bool, fault: str = "") -> ev.Placed:
        """`anew` is for a session that has worked elsewhere before. `fault` is that of the set-up here."""
        return ev.Placed(self.machine, str(place.root), _moved(session, place, fault) if anew else "")

    def publish(self, commit: str, name: str) -> None:
        """Each pusher has a `name` of its own, and only ever replaces a commit that is lost or is an ancestor."""
        if len(commit) != 40:
            raise UsageError("This repository names its objects by SHA-256, which workers cannot share yet.")
        self.remote.push(f"+{commit}:{self.refs}/{name}")

    def fetch(self, *commits: str) -> None:
        with self._turn:
            if any(it not in self._trees and not commit_of(self._root, it) for it in commits):
                with self._journal.home.lock(f"fetch-{self._store.parent.name}"):
                    self.remote.fetch(f"+{self.refs}/*:{self.refs}/*")

    def is_shared(self, commit: str) -> bool:
        """Whether one of our machines has published it."""
        self.fetch(commit)
        return bool(git("for-each-ref", f"--contains={commit}", self.refs, cwd=self._root, ok=(0, 129)))

    def tree_of(self, commit: str) -> str:
        """Its files as git has them, which from now on are among the snapshots."""
        with self._turn:
            if commit not in self._trees:
                self.bring(commit)
            return self._trees[commit]

    def bring(self, *commits: str) -> None:
        with self._turn:
            if not (new := [it for it in dict.fromkeys(commits) if it not in self._trees]):
                return
            try:
                trees = self._named(new)
            except GitError:
                self.fetch(*new)
                trees = self._named(new)
            if known := next(reversed(self._trees.values()), None):
                self._unpack(git("pack-objects", "-q", "--revs", "--stdout", cwd=self._root, input=_only(trees, known)))
            elif not self._has(*trees):  # a whole project, which need not fit in memory
                (packs := self._store / "objects/pack").mkdir(exist_ok=True)
                git("pack-objects", "-q", "--revs", packs / "pack", cwd=self._root, input=_only(trees))
            if len(self._trees) > _REMEMBERED:
                self._trees.clear()
            self._trees |= zip(new, trees, strict=True)

    def pack(self, trees: Iterable[str], *, beyond: Collection[str] = (), commit: str | None = None) -> ev.Packed:
        """Whoever unpacks it must have the trees `beyond`, and be able to fetch the `commit`."""
        trees, known = tuple(dict.fromkeys(trees)), [*beyond, *([self.tree_of(commit)] if commit else [])]
        if set(trees) <= set(known):
            return ev.Packed(trees, None, commit)
        content = self._git("pack-objects", "-q", "--revs", "--stdout", input=_only(trees, *known))
        blob = self._journal.blobs.put(content) if len(content) > _EMPTY_PACK else None
        self._unpacked.add(blob or "")
        return ev.Packed(trees, blob, commit)

    def unpack(self, packs: Sequence[ev.Packed]) -> None:
        self.bring(*(it.commit for it in packs if it.commit))
        for blob in (it.blob for it in packs if it.blob and it.blob not in self._unpacked):
            self._unpack(self._journal.blobs.get(blob))
            if len(self._unpacked) > _REMEMBERED:
                self._unpacked.clear()
            self._unpacked.add(blob)

    def packs_for(self, run: "Run", events: Sequence[ev.Event]) -> list[ev.Packed]:
        """What must be stored with these events. Whoever gives a session its files makes its first pack, and its
        agents build on that."""
        recent = [tree for pack in (run.session.packs or run.root.session.packs)[-4:] for tree in pack.trees]
        given = [tree for event in events if isinstance(event, ev.Packed) for tree in event.trees]
        new = [tree for tree in trees_in(events) if tree not in recent and tree not in given]
        return [self.pack(new, beyond=[*recent, *given])] if new else []

    def _named(self, commits: Sequence[str]) -> list[str]:
        return git("rev-parse", *(f"{it}^{{tree}}" for it in commits), cwd=self._root).decode().split()

    def _has(self, *trees: str) -> bool:
        try:
            self._git("rev-list", "--objects", "--quiet", "--stdin", input=_only(trees))
        except GitError:
            return False
        return True

    def _unpack(self, content: bytes) -> None:
        if len(content) > _EMPTY_PACK:
            self._git("unpack-objects", "-q", input=content)

    def _git(self, *args: str | Path, input: bytes) -> bytes:
        return git(*args, cwd=self._store, env=only(self._store), input=input)


def machine_of(home: Home) -> str:
    """Tells this machine from any other. A host name would not: containers share theirs."""
    with home.lock("machine"):
        if not (file := home.folder("cluster") / "machine").exists():
            file.write_text(new_id())
        return file.read_text()


def trees_in(events: Iterable[ev.Event]) -> Iterator[str]:
    """The snapshots that a session needs in order to go on."""
    for event in events:
        match event:
            case ev.Snapshotted(one, other) | ev.Changed(one, other) | ev.Undone(one, other):
                yield from (one, other)
            case ev.EffectStarted(tree=str(tree)) | ev.EffectEnded(tree=str(tree)) | ev.RunEnded(tree=str(tree)):
                yield tree


def _moved(session: "Session", place: Place, fault: str) -> str:
    """For the model."""
    running = [it for id in session.begun if (it := session.call(id)) and reach_of(it) is Reach.COMMAND]
    lines = [
        f"You now work on another machine, in {place.root}. The files are as your last finished call left them.",
        "Lost with the old one: running jobs, temporary files, saved outputs, and all ignored or very large files that "
        "you made or installed.",
        *(f"So is whatever `{it.name}` {one_line(it.arguments, 200)} had done to the files." for it in running),
        fault,
    ]
    return "\n".join(filter(None, lines))


def _only(trees: Iterable[str], *without: str) -> bytes:
    return "".join([*(f"{it}\n" for it in trees), *(f"^{it}\n" for it in without)]).encode()
