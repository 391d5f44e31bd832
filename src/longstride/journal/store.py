"""The journal on SQLite. Any number of processes may read it and append to it at once."""

import fcntl
import os
import re
import sqlite3
import time
import weakref
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

import msgspec

from longstride.errors import StrideError, UsageError
from longstride.home import Home
from longstride.journal import locks
from longstride.journal.blobs import Blobs, digest
from longstride.journal.events import Event, Fact, Forked
from longstride.journal.goal_events import GoalEvent
from longstride.journal.migrations import migrate
from longstride.journal.watching import Polled, Watch

_decode = msgspec.json.Decoder(Event).decode
_decode_goal = msgspec.json.Decoder(GoalEvent).decode
T = TypeVar("T")
_HASH = re.compile(r"[0-9a-f]{40,}")


class Kind(StrEnum):
    SESSION = "session"
    VERIFICATION = "verification"
    GATE = "gate"
    GRANTS = "grants"
    MAIL = "mail"
    GOAL = "goal"
    AGENT = "agent"
    """A session that another started."""
    WORKFLOW = "workflow"
    """A session that a script drives."""
    EVALUATION = "evaluation"
    ADAPTATION = "adaptation"
    DEVICES = "devices"
    """Those paired with the dashboard."""
    REQUEST = "request"
    """A write to the JSON API, under its idempotency key."""
    WORKER = "worker"


class Stream(NamedTuple):
    id: str
    kind: Kind
    root: str


class Entry(NamedTuple):
    at: float
    event: Event


GoalEntry = tuple[int, float, GoalEvent]
"""With its place in the stream, and its time."""


class Conflict(StrideError):
    """Another process appended to the stream first."""


def new_id() -> str:
    return os.urandom(5).hex()


class Journal:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.blobs = Blobs(home.folder("blobs"))
        self.path = home.folder("journal") / "journal.db"
        # SQLite does not wait for a busy database while it turns WAL on, so those who open it take turns.
        with self._explained(), home.lock("open"):
            self._presence = os.open(self.path.parent, os.O_RDONLY)
            self._leave = weakref.finalize(self, os.close, self._presence)
            fcntl.flock(self._presence, fcntl.LOCK_SH)
            if not self.path.exists():
                self.path.touch(mode=0o600)
            self._db = sqlite3.connect(self.path, timeout=60, isolation_level=None)
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = FULL")
            self._synced = True
            migrate(self._db)

    def __enter__(self) -> Self:
        self.home.enter(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()
        self._leave()
        self.home.leave(self)

    def append(self, stream: Stream, events: Sequence[Fact], *, after: int | None, synced: bool = True) -> float:
        """Add all of `events` or none, and return their time.

        `after` is the length that the writer believes the stream to have, which fences out a stale writer.
        It is `None` only where the order of events from different writers does not matter.

        Events that are not `synced` survive any crash of ours. A power cut can take them, with all that follows, until
        the next synced ones are stored. So they are those that cost nothing to make again.
        """
        at = time.time()
        with self._explained(), self._db:
            if synced != self._synced:
                self._db.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
                self._synced = synced
            self._db.execute("BEGIN IMMEDIATE")
            head = self._db.execute("SELECT length, hash FROM streams WHERE id = ?", (stream.id,)).fetchone()
            length, last = head or (0, "")
            if after not in (None, length):
                raise Conflict(f"Another process has written to {stream.kind} {stream.id}. Run the command again.")
            if fork := next((event for event in reversed(events) if isinstance(event, Forked)), None):
                self._insist_on(fork.parent)
            for event in events:
                length += 1
                body = msgspec.json.encode(event).decode()
                row = (stream.id, length, at, event.__struct_config__.tag, body)
                last = _link(last, row)
                self._db.execute("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", (*row, last))
            self._db.execute(
                "INSERT INTO streams VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
                "SET length = excluded.length, hash = excluded.hash, updated = excluded.updated",
                (*stream, length, last, at, at),
            )
        return at

    def read(self, stream: str, *only: type[Event], after: int = 0) -> list[Entry]:
        return self._select(stream, only, f"AND seq > {after:d} ORDER BY seq")

    def scan(self, stream: str) -> Iterator[tuple[float, Event]]:
        """One at a time, so that a long stream is never in memory."""
        with self._explained():
            for at, body in self._db.execute(
                "SELECT at, CAST(body AS BLOB) FROM events WHERE stream = ? ORDER BY seq", (stream,)
            ):
                yield at, _decode(body)

    def read_goal(self, stream: str, *, after: int = 0, sparing: type[Fact] | None = None) -> list[GoalEntry]:
        """Of the events of the type `sparing`, only the last is read."""
        tag = sparing and sparing.__struct_config__.tag
        with self._explained():
            rows = self._db.execute(
                "SELECT seq, at, body FROM events WHERE stream = ?1 AND seq > ?2 AND (type IS NOT ?3 "
                "OR seq = (SELECT max(seq) FROM events WHERE stream = ?1 AND type = ?3)) ORDER BY seq",
                (stream, after, tag),
            )
            return [(seq, at, _decode_goal(body)) for seq, at, body in rows]

    def read_as(self, stream: str, decoder: "msgspec.json.Decoder[T]") -> list[tuple[float, T]]:
        """For a stream whose events are its own package's."""
        with self._explained():
            rows = self._db.execute("SELECT at, body FROM events WHERE stream = ? ORDER BY seq", (stream,))
            return [(at, decoder.decode(body)) for at, body in rows]

    def last(self, stream: str, *among: type[Event]) -> Entry | None:
        return next(iter(self._select(stream, among, "ORDER BY +seq DESC LIMIT 1")), None)

    def streams(self, kind: Kind | None = None, root: Path | None = None, prefix: str = "") -> list[Stream]:
        """The newest first."""
        with self._explained():
            rows = self._db.execute(
                "SELECT id, kind, root FROM streams WHERE kind = coalesce(?, kind) AND root = coalesce(?, root) "
                "AND instr(id, ?) = 1 ORDER BY started DESC",
                (kind, root and str(root), prefix),
            )
            return [Stream(id, Kind(kind), root) for id, kind, root in rows]

    def sessions_by_goal(self, root: Path | None = None) -> dict[str | None, list[str]]:
        """Under `None`, those of no goal. The newest first."""
        found: dict[str | None, list[str]] = {}
        with self._explained():
            for id, goal in self._db.execute(
                "SELECT id, json_extract(body, '$.goal') FROM streams JOIN events ON stream = id AND seq = 1 "
                "WHERE kind = ? AND root = coalesce(?, root) ORDER BY started DESC",
                (Kind.SESSION, root and str(root)),
            ):
                found.setdefault(goal, []).append(id)
        return found

    def find(self, kind: Kind, prefix: str, *, listing: str) -> Stream:
        """The stream whose id starts so. `listing` is the command that shows the user which there are."""
        found = self.streams(kind, prefix=prefix.strip().lower()) if prefix.isascii() and prefix.strip() else []
        if len(found) != 1:
            problem = f"Several {kind}s start with" if found else f"There is no {kind}"
            raise UsageError(f"{problem} {prefix!r}. `{listing}` lists them.")
        return found[0]

    @contextmanager
    def hold(self, stream: Stream, *, everywhere: bool = True) -> Iterator[None]:
        """Be the one process that drives a stream, until we die, however we die.

        Not `everywhere` is on this machine only: for a stream that a lease fences, and that another machine must be
        able to take from a paused process.
        """
        with locks.hold(self.home, stream.id) as ours:
            if not ours:
                raise UsageError(
                    f"Session {stream.id} is already running in another process. Wait for it, or stop it first."
                )
            yield

    def is_held(self, stream: str) -> bool:
        return locks.is_held(self.home, stream)

    def presence(self, group: str, name: str) -> AbstractContextManager[None]:
        """Be among those `present`, until we die. Both words must do as file names, and `group` has no dash."""
        return locks.presence(self.home, group, name)

    def present(self, group: str) -> set[str]:
        return locks.present(self.home, group)

    @contextmanager
    def watch(self, streams: Collection[str] | None) -> Iterator[Watch]:
        """`None` is any stream. Open it before reading, so that nothing falls in between."""
        ids = None if streams is None else msgspec.json.encode(list(streams)).decode()

        def mark() -> object:
            with self._explained():
                if ids is None:
                    return self._db.execute("PRAGMA data_version").fetchone(), self._db.total_changes
                query = "SELECT total(length) FROM streams WHERE id IN (SELECT value FROM json_each(?))"
                return self._db.execute(query, (ids,)).fetchone()

        yield Polled(mark)

    def alone(self) -> bool:
        """Whether nobody else has the journal open just now."""
        with self.home.lock("open"):
            try:
                fcntl.flock(self._presence, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            finally:
                fcntl.flock(self._presence, fcntl.LOCK_SH)
        return True

    def updated(self) -> dict[Stream, float]:
        """Every stream, and when it was last written to."""
        with self._explained():
            rows = self._db.execute("SELECT id, kind, root, updated FROM streams")
            return {Stream(id, Kind(kind), root): at for id, kind, root, at in rows}

    def hashes(self, stream: str) -> set[str]:
        """All that could name a blob or a tree. Events are not decoded, so a new field cannot be overlooked."""
        with self._explained():
            rows = self._db.execute("SELECT body FROM events WHERE stream = ?", (stream,))
            # A run may begin with the end of a JSON escape.
            return {part for (body,) in rows for run in _HASH.findall(body) for part in (run[-64:], run[-40:])}

    def remove(self, streams: Mapping[Stream, float], *, dry_run: bool) -> int:
        """Whole streams, so every other chain holds; all or none. Each comes with its time from `updated`, which
        fences out a removal that a writer has overtaken. Gives the bytes of their events."""
        size = 0
        with self._explained(), self._db:
            self._db.execute("BEGIN" if dry_run else "BEGIN IMMEDIATE")
            for (id, kind, _), at in streams.items():
                if self._db.execute("SELECT updated FROM streams WHERE id = ?", (id,)).fetchone() != (at,):
                    raise Conflict(f"Another process has written to {kind} {id}. Run the command again.")
                lengths = self._db.execute("SELECT length(CAST(body AS BLOB)) FROM events WHERE stream = ?", (id,))
                size += sum(length for (length,) in lengths)
                if not dry_run:
                    self._db.execute("DELETE FROM events WHERE stream = ?", (id,))
                    self._db.execute("DELETE FROM streams WHERE id = ?", (id,))
        return size

    def shrink(self) -> None:
        """Give the room of removed events back to the disk. It makes writers wait, so it is done only when alone."""
        with self._explained():
            if self._db.execute("PRAGMA freelist_count").fetchone()[0] and self.alone():
                self._db.execute("VACUUM")

    def breaks(self) -> list[str]:
        """Each place where an event was changed, removed or added behind our back."""
        found = []
        with self._explained(), self._db:
            self._db.execute("BEGIN")
            heads = {
                id: (length, hash) for id, length, hash in self._db.execute("SELECT id, length, hash FROM streams")
            }
            named = {id for (id,) in self._db.execute("SELECT DISTINCT stream FROM events")}
            for stream in sorted(named | heads.keys()):
                length, last = 0, ""
                for *row, stored in self._db.execute("SELECT * FROM events WHERE stream = ? ORDER BY seq", (stream,)):
                    length, last = length + 1, _link(last, row)
                    if stored != last:
                        found.append(f"{stream}: event {length} was changed or removed")
                        break
                else:
                    if heads.get(stream) != (length, last):
                        found.append(f"{stream}: events were removed or added after event {length}")
        return found

    def _insist_on(self, parent: str) -> None:
        """A fork names its parent's blobs and trees, which go when the parent does."""
        if not self._db.execute("SELECT 1 FROM streams WHERE id = ?", (parent,)).fetchone():
            raise Conflict(f"`stride gc` has just removed session {parent}. `stride sessions` lists the others.")

    def _select(self, stream: str, types: Sequence[type[Event]], order: str) -> list[Entry]:
        tags = [kind.__struct_config__.tag for kind in types]
        only = f"AND type IN ({', '.join('?' * len(tags))})" if tags else ""
        with self._explained():
            rows = self._db.execute(f"SELECT at, body FROM events WHERE stream = ? {only} {order}", (stream, *tags))
            return [Entry(at, _decode(body)) for at, body in rows]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except msgspec.DecodeError as error:
            raise StrideError(
                f"The journal holds an event that this version cannot read ({error}). "
                "Upgrade Longstride; if that does not help, `stride audit` looks for damage."
            ) from error
        except sqlite3.Error as error:
            advice = (
                "Free some disk space and try again; nothing that was recorded is lost."
                if isinstance(error, sqlite3.OperationalError)
                else "Restore it from a backup, or move it away to start a new one."
            )
            raise StrideError(f"Cannot use the journal {self.path}: {error}. {advice}") from error


def _link(previous: str, row: Sequence[object]) -> str:
    return digest("\n".join(map(str, (previous, *row))).encode())
