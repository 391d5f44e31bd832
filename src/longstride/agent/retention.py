"""What `stride gc` removes.

The journal goes first, and everything else is removed only for having nothing in the journal that names it. So a
collection that is killed leaves no session half there, and the next one finishes its work.

A shared journal tells nothing of other machines' folders, so there no workspace is taken to be gone.
"""

import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from longstride.conventions.documents import entries
from longstride.home import project_id
from longstride.journal import events as ev
from longstride.journal import goal_events as ge
from longstride.journal.records import Outcome
from longstride.journal.store import Conflict, Journal, Kind, Stream
from longstride.policy.gates import Gate, load_gate
from longstride.workspace import files
from longstride.workspace.git import GitError
from longstride.workspace.pruning import prune

GRACE = 7 * 86400
"""While another command runs, what nothing names yet may be its own until it is this old."""
_WORK = (Kind.SESSION, Kind.WORKFLOW, Kind.VERIFICATION)
_SESSION_ID = re.compile("[0-9a-f]{10}")


@dataclass
class Collected:
    sessions: list[str] = field(default_factory=list)
    goals: list[str] = field(default_factory=list)
    freed: Counter[str] = field(default_factory=Counter)
    """Bytes, by the kind of thing."""
    kept: dict[str, str] = field(default_factory=dict)
    """Old sessions and whole workspaces that were spared, and why."""


def collect(journal: Journal, older_than: float, *, dry_run: bool = False) -> Collected:
    with journal.home.lock("gc"):
        return _Collection(journal, older_than, dry_run).run()


class _Collection:
    def __init__(self, journal: Journal, older_than: float, dry_run: bool) -> None:
        self._journal, self._home, self._dry_run = journal, journal.home, dry_run
        now = time.time()
        time.sleep(0.05)  # files are stamped by a clock that runs a tick behind, and later ones must not seem older
        self._old = now - older_than
        self._settled = now if journal.alone() else now - GRACE
        self._removed: set[str] = set()
        self._read: dict[tuple[Stream, float], tuple[set[str], set[str]]] = {}
        self._result = Collected()

    def run(self) -> Collected:
        streams = self._journal.updated()
        roots = {project_id(Path(stream.root)): stream.root for stream in streams}
        self._goals(streams)
        self._sessions({stream: at for stream, at in streams.items() if stream.id not in self._removed})
        self._requests()
        for path, address in (others := self._journal.others()).items():
            self._result.kept[f"this machine's files for {address}"] = (
                f"that journal may need them. If you no longer use it here, remove {path}"
            )
        if not others:
            self._session_folders()
            self._workspaces(roots)
        blobs = self._journal.blobs
        named = {name for stream, at in self._kept().items() for name in self._names(stream, at)[1]}
        sizes = [] if others else blobs.sweep(named, self._settled, dry_run=self._dry_run)
        self._result.freed["blobs"] += sum(sizes + blobs.sweep_store(named, self._settled, dry_run=self._dry_run))
        if not self._dry_run:
            files.remove(self._home.state / "trash")
            self._journal.shrink()
        return self._result

    def _workspaces(self, roots: dict[str, str]) -> None:
        for folder in entries(self._home.state / "projects"):
            with self._home.lock(f"project-{folder.name}", wait=False) as unused:
                if unused:
                    self._workspace(folder, roots.get(folder.name))
                else:
                    self._result.kept[roots.get(folder.name, folder.name)] = "its snapshots and caches are in use"

    def _requests(self) -> None:
        """An idempotency key holds for a week at least, and the dashboard's note on some work goes with that work."""
        kept = self._kept()
        ids, old = {stream.id for stream in kept}, min(self._old, time.time() - GRACE)
        for stream, at in ((it, at) for it, at in kept.items() if it.kind is Kind.REQUEST and at < old):
            if not (stream.id.startswith("hosted-") and stream.id.removeprefix("hosted-") in ids):
                with suppress(Conflict):
                    self._forget({stream: at})
                    self._discard("sessions", self._home.state / "locks" / stream.id)

    def _goals(self, streams: dict[Stream, float]) -> None:
        """Their sessions are then like any other. Their branches are the user's, and stay."""
        for stream in (it for it, at in streams.items() if it.kind is Kind.GOAL and at < self._old):
            events = [event for _, _, event in self._journal.read_goal(stream.id, sparing=ge.Tallied)]
            if _is_over(events) and not self._journal.present(stream.id):
                gates = {event.gate for event in events if isinstance(event, ge.Judged | ge.Consulted)}
                with suppress(Conflict):
                    self._forget({it: at for it, at in streams.items() if it is stream or it.id in gates})
                    self._discard("sessions", self._home.state / "logs" / f"{stream.id}.log")
                    self._result.goals.append(stream.id)

    def _sessions(self, streams: dict[Stream, float]) -> None:
        by_id = {stream.id: stream for stream in streams}
        gates: dict[str, list[Gate]] = defaultdict(list)
        for stream in streams:
            if stream.kind is Kind.GATE and (gate := load_gate(self._journal, stream.id)):
                gates[gate.opened.session].append(gate)
        agents: dict[str | None, list[str]] = defaultdict(list)
        for stream in (stream for stream in streams if stream.kind is Kind.AGENT):
            agents[started.parent if (started := self._started(stream)) else None].append(stream.id)
        for stream in (stream for stream in streams if stream.kind in _WORK):
            sessions = [stream.id]
            for id in sessions:
                sessions += agents[id]
            ids = [f"{box}{id}" for id in sessions for box in ("", "mail-", "orders-", "purse-")]
            ids += [gate.id for gate in gates[stream.id]]
            family = {by_id[id]: streams[by_id[id]] for id in ids if id in by_id}
            # A verification holds no lock, so only its age shows that it is over.
            if max(family.values()) >= (
                min(self._old, self._settled) if stream.kind is Kind.VERIFICATION else self._old
            ):
                continue
            with self._journal.try_hold(stream.id) as idle, suppress(Conflict):
                if reason := self._reason_to_keep(stream, gates[stream.id], by_id) if idle else "it is running":
                    self._result.kept[stream.id] = reason
                else:
                    self._forget(family)
                    self._result.sessions.append(stream.id)

    def _reason_to_keep(self, stream: Stream, gates: Iterable[Gate], by_id: dict[str, Stream]) -> str | None:
        started = self._started(stream)
        if started and started.goal in by_id:
            return f"it belongs to goal {started.goal}"
        if any(not gate.answer for gate in gates):
            return "it has an open gate"
        last = self._journal.last(stream.id, ev.RunStarted, ev.RunEnded, ev.Forked)
        cut_short = stream.kind is not Kind.VERIFICATION and last and isinstance(last.event, ev.RunStarted)
        cut_short = cut_short and not (started and started.goal)
        return "it never ended, and can be resumed" if cut_short and not self._is_gone(stream.root) else None

    def _session_folders(self) -> None:
        state, known = self._home.state, {stream.id for stream in self._kept()}
        found = defaultdict(list)
        for pattern in ("sessions/*", "memory/projects/*/sessions/*", "locks/*"):
            for path in state.glob(pattern):
                if _SESSION_ID.fullmatch(path.name) and path.name not in known:
                    found[path.name].append(path)
        for id, paths in found.items():
            if id in self._removed or all(path.lstat().st_mtime < self._settled for path in paths):
                with self._home.lock(id, wait=False) as idle:
                    # One that has begun since we looked is in the journal by the time that it lets go.
                    if idle and (id in self._removed or not self._journal.streams(prefix=id)):
                        self._discard("sessions", *{*paths, state / "locks" / id})

    def _workspace(self, folder: Path, root: str | None) -> None:
        """The journal is read again under the workspace's lock, since a session may have come and gone."""
        kept = self._kept()
        own = {stream: at for stream, at in kept.items() if folder.name in self._names(stream, at)[0]}
        if self._journal.shared and root is None:  # a worker's clone, which any stream may have used
            own = kept
        work = {stream: at for stream, at in own.items() if stream.kind is not Kind.GRANTS}
        gone = root is not None and self._is_gone(root)
        if gone and not work:
            with suppress(Conflict):
                self._forget(own)
            return self._discard("workspaces", folder)
        if gone or all(at < self._old for at in work.values()):
            self._discard("caches", folder / "cache", folder / "slots")
        if not work:
            self._discard("snapshots", folder / "git", folder / "history")
            if not (self._dry_run or entries(folder)):
                files.remove(folder)
        elif (folder / "git").is_dir():
            named = {name for stream, at in work.items() for name in self._names(stream, at)[1]}
            indexes = [self._home.state / "sessions" / stream.id / "index" for stream in work]
            indexes += folder.glob("slots/*/*.slot/index")
            try:
                self._result.freed["snapshots"] += sum(prune(folder / "git", named, indexes, dry_run=self._dry_run))
            except GitError as error:
                self._result.kept[root or folder.name] = f"its snapshots cannot be read ({error})"
        return None

    def _is_gone(self, root: str) -> bool:
        return not (self._journal.shared or os.path.isdir(root))

    def _kept(self) -> dict[Stream, float]:
        return {stream: at for stream, at in self._journal.updated().items() if stream.id not in self._removed}

    def _names(self, stream: Stream, at: float) -> tuple[set[str], set[str]]:
        """The workspaces whose stores a stream uses, and the hashes in its events."""
        if (stream, at) not in self._read:
            started = self._started(stream)
            roots = filter(None, (stream.root, started.origin if started else None))
            self._read[stream, at] = {project_id(Path(root)) for root in roots}, self._journal.hashes(stream.id)
        return self._read[stream, at]

    def _started(self, stream: Stream) -> ev.SessionStarted | None:
        entry = self._journal.last(stream.id, ev.SessionStarted)
        return entry.event if entry and isinstance(entry.event, ev.SessionStarted) else None

    def _forget(self, streams: dict[Stream, float]) -> None:
        self._result.freed["sessions"] += self._journal.remove(streams, dry_run=self._dry_run)
        self._removed |= {stream.id for stream in streams}

    def _discard(self, kind: str, *paths: Path) -> None:
        """By one rename, so that no store or cache is ever seen with half of its files."""
        for path in filter(os.path.lexists, paths):
            self._result.freed[kind] += _size(path)
            if not self._dry_run:
                path.rename(self._home.folder("trash") / os.urandom(8).hex())


def _is_over(events: list[ge.GoalEvent]) -> bool:
    """Cancelled, or accepted and not to recur."""
    *_, last = (
        it
        for it in events
        if not isinstance(it, ge.Told | ge.Briefed | ge.Tallied | ge.Configured | ge.Budgeted | ge.Applied)
    )
    if [it for it in events if isinstance(it, ge.Paused | ge.Resumed)][-1:] == [ge.Paused(cancelled=True)]:
        return True
    *_, terms = (it.terms for it in events if isinstance(it, ge.GoalCreated | ge.Planned) and it.terms)
    return isinstance(last, ge.Ended) and last.outcome in (Outcome.VERIFIED, Outcome.UNVERIFIED) and not terms.every


def _size(top: Path) -> int:
    """A file that has another hard link frees nothing."""
    statuses = (os.lstat(os.path.join(folder, name)) for folder, _, names in os.walk(top) for name in names)
    return sum(status.st_size for status in statuses if status.st_nlink == 1)
