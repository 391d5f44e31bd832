"""The journal: hash-chained, fenced streams of events, on whichever database the home names."""

import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import msgspec

from longstride.errors import MissingExtra, StrideError, UsageError
from longstride.home import Home
from longstride.journal import locks, sqlite
from longstride.journal.blobs import Blobs, digest
from longstride.journal.database import HEAD, Batch, Database, Head, Row, restored, stored
from longstride.journal.events import Event, Fact, Forked
from longstride.journal.goal_events import GoalEvent
from longstride.journal.watching import Watch

_decode = msgspec.json.Decoder(Event).decode
_decode_goal = msgspec.json.Decoder(GoalEvent).decode
T = TypeVar("T")
_HASH = re.compile(r"[0-9a-f]{40,}")
_PAGE = 200
# Each stream that has events, by one step in the index apiece.
_NAMED = """WITH RECURSIVE named (id) AS (
    SELECT min(stream) FROM events
    UNION ALL SELECT (SELECT min(stream) FROM events WHERE stream > id) FROM named WHERE id IS NOT NULL
) SELECT id FROM named WHERE id IS NOT NULL UNION SELECT id FROM streams"""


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
        self.home, self._db = home, _open(home)
        self.address, self.shared = self._db.address, self._db.shared
        try:
            self.blobs = self.blobs_of(next(iter(home.aliases), ""))
            """Reads those of any project. To `put` one, use `blobs_of`, unless the home is that of a worker's clone."""
        except BaseException:
            self._db.close()
            raise

    def __enter__(self) -> Self:
        self.home.enter(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()
        self.home.leave(self)

    def blobs_of(self, root: Path | str) -> Blobs:
        """What is put here is filed under that project, which is the same one on every machine."""
        if not self.home.blobs_url:
            return Blobs(self.home.folder("blobs"))
        from longstride.journal.shared_blobs import SharedBlobs

        return SharedBlobs(self.home, self._db, str(self.home.known_as(Path(root))) if root else "")

    def append(self, stream: Stream, events: Sequence[Fact], *, after: int | None, synced: bool = True) -> float:
        """Add all of `events` or none, and return their time.

        `after` is the length that the writer believes the stream to have, which fences out a stale writer.
        It is `None` only where the order of events from different writers does not matter.

        Events that are not `synced` survive any crash of ours. A power cut can take them, with all that follows, until
        the next synced ones are stored. So they are those that cost nothing to make again.
        """
        bodies = [(str(event.__struct_config__.tag), msgspec.json.encode(event).decode()) for event in events]
        parent = next((event.parent for event in reversed(events) if isinstance(event, Forked)), None)

        def build(head: Head) -> Batch:
            if after not in (None, head.length):
                raise _overtaken(stream)
            # A fork names its parent's blobs and trees, which go when the parent does.
            if parent and not self._db.rows(HEAD, parent):
                raise Conflict(f"`stride gc` has just removed session {parent}. `stride sessions` lists the others.")
            rows, at = [], time.time()
            for tag, body in bodies:
                row = (stream.id, head.length + 1, at, tag, body)
                head = Head(head.length + 1, _link(head.hash, row))
                rows.append(Row(*row, head.hash))
            return Batch(stream.kind.value, stored(stream.root), rows, head, at, at, parent)

        return self._db.extend(stream.id, build, synced=synced).updated

    def graft(self, stream: Stream, onto: Head, rows: Sequence[Row]) -> None:
        """Add the rows of another journal as they are, with their times and hashes."""

        def build(head: Head) -> Batch:
            if head != onto:
                raise _overtaken(stream)
            last = rows[-1]
            return Batch(stream.kind.value, stored(stream.root), rows, Head(last.seq, last.hash), rows[0].at, last.at)

        self._db.extend(stream.id, build, synced=True)

    def read(self, stream: str, *only: type[Event], after: int = 0) -> list[Entry]:
        return self._select(stream, only, f"AND seq > {after:d} ORDER BY seq")

    def scan(self, stream: str) -> Iterator[tuple[float, Event]]:
        """A page at a time, so that a long stream is never in memory."""
        with _legible():
            for _, at, body in self._paged(f"seq, at, {self._db.raw_body}", stream):
                yield at, _decode(body)

    def read_goal(self, stream: str, *, after: int = 0, sparing: type[Fact] | None = None) -> list[GoalEntry]:
        """Of the events of the type `sparing`, only the last is read."""
        rows = self._db.rows(
            "SELECT seq, at, body FROM events WHERE stream = ?1 AND seq > ?2 AND (type <> ?3 "
            "OR seq = (SELECT max(seq) FROM events WHERE stream = ?1 AND type = ?3)) ORDER BY seq",
            stored(stream),
            after,
            sparing.__struct_config__.tag if sparing else "",
        )
        with _legible():
            return [(seq, at, _decode_goal(body)) for seq, at, body in rows]

    def read_as(self, stream: str, decoder: "msgspec.json.Decoder[T]", *, after: int = 0) -> list[tuple[float, T]]:
        """For a stream whose events are its own package's."""
        query = "SELECT at, body FROM events WHERE stream = ?1 AND seq > ?2 ORDER BY seq"
        with _legible():
            return [(at, decoder.decode(body)) for at, body in self._db.rows(query, stored(stream), after)]

    def rows(self, stream: str, *, after: int = 0) -> Iterator[Row]:
        """As they are stored, a page at a time."""
        for seq, *rest in self._paged("seq, at, type, body, hash", stream, after):
            yield Row(stream, seq, *rest)

    def head(self, stream: str, *, at: int | None = None) -> Head:
        """Now, or when the stream had that length."""
        earlier = "SELECT seq, hash FROM events WHERE stream = ?1 AND seq = ?2"
        found = self._db.rows(HEAD, stored(stream)) if at is None else self._db.rows(earlier, stored(stream), at)
        return Head(*next(iter(found), ()))

    def last(self, stream: str, *among: type[Event]) -> Entry | None:
        return next(iter(self._select(stream, among, f"ORDER BY {'+seq' if among else 'seq'} DESC LIMIT 1")), None)

    def streams(
        self, kind: Kind | None = None, root: Path | None = None, prefix: str = "", *, length: int = 0
    ) -> list[Stream]:
        """The newest first. With a `length`, only those that have so many events."""
        only = f"AND length = {length:d}" if length else ""
        rows = self._db.rows(
            "SELECT id, kind, root FROM streams WHERE (?1 = '' OR kind = ?1) AND (?2 = '' OR root = ?2) "
            f"AND (?3 = '' OR id BETWEEN ?3 AND ?4) {only} ORDER BY started DESC",
            kind.value if kind else "",
            stored(str(root or "")),
            stored(prefix),
            f"{stored(prefix)}\U0010ffff",
        )
        return [Stream(id, Kind(kind), restored(root)) for id, kind, root in rows]

    def sessions_by_goal(self, root: Path | None = None) -> dict[str | None, list[str]]:
        """Under `None`, those of no goal. The newest first."""
        found: dict[str | None, list[str]] = {}
        for id, goal in self._db.rows(
            f"SELECT id, {self._db.goal_in_body} FROM streams JOIN events ON stream = id AND seq = 1 "
            "WHERE kind = ?1 AND (?2 = '' OR root = ?2) ORDER BY started DESC",
            Kind.SESSION.value,
            stored(str(root or "")),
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

        Not `everywhere` is the one on this machine, whoever holds it on another: for a stream that a lease fences, and
        that must be taken over from a paused process.
        """
        self.blobs.reach()
        with self.try_hold(stream.id, everywhere=everywhere) as ours:
            if not ours:
                raise UsageError(
                    f"Session {stream.id} is already running in another process. Wait for it, or stop it first."
                )
            yield

    @contextmanager
    def try_hold(self, stream: str, *, everywhere: bool = True) -> Iterator[bool]:
        """Gives whether it is ours."""
        with ExitStack() as held:
            here = held.enter_context(locks.hold(self.home, stream))
            yield here and held.enter_context(self._db.hold(stream, by_force=not everywhere))

    def is_held(self, stream: str) -> bool:
        return locks.is_held(self.home, stream) or self._db.is_held(stored(stream))

    def presence(self, group: str, name: str) -> AbstractContextManager[None]:
        """Be among those `present`, until we die. Both words must do as file names, and `group` has no dash."""
        self.blobs.reach()
        return self._db.presence(group, name)

    def present(self, group: str) -> set[str]:
        return self._db.present(group)

    def watch(self, streams: Collection[str] | None) -> AbstractContextManager[Watch]:
        """`None` is any stream. Open it before reading, so that nothing falls in between."""
        return self._db.watch(streams)

    def alone(self) -> bool:
        """Whether it is certain that nobody else has the journal open just now."""
        return self._db.alone()

    def others(self) -> dict[Path, str]:
        """The other journals that this home has served, and that may name its files; by the file that shows it."""
        found = {path: path.read_text() for path in self.home.state.glob("journal/served-*")}
        if (embedded := sqlite.path_in(self.home)).exists():
            found[embedded] = str(embedded)
        return {path: address for path, address in found.items() if address != self.address}

    def updated(self) -> dict[Stream, float]:
        """Every stream, and when it was last written to."""
        rows = self._db.rows("SELECT id, kind, root, updated FROM streams")
        return {Stream(id, Kind(kind), restored(root)): at for id, kind, root, at in rows}

    def hashes(self, stream: str) -> set[str]:
        return hashes_in(body for _, body in self._paged("seq, body", stream))

    def remove(self, streams: Mapping[Stream, float], *, dry_run: bool) -> int:
        """Whole streams, so every other chain holds; all or none. Each comes with its time from `updated`, which
        fences out a removal that a writer has overtaken. Gives the bytes of their events."""

        def fence(overtaken: Callable[[list[Any], float], bool]) -> None:
            for stream, at in streams.items():
                if overtaken(self._db.rows("SELECT updated FROM streams WHERE id = ?1", stream.id), at):
                    raise _overtaken(stream)

        fence(lambda found, at: found != [(at,)])
        sizes = f"SELECT coalesce(sum({self._db.body_size}), 0) FROM events WHERE stream = ?1"
        size = sum(int(self._db.rows(sizes, stream.id)[0][0]) for stream in streams)
        if not dry_run:
            self._db.remove({stream.id: at for stream, at in streams.items()})
            fence(lambda found, _: bool(found))
        return size

    def shrink(self) -> None:
        """Give the room of removed events back to the disk."""
        self._db.shrink()

    def breaks(self) -> list[str]:
        """Each place where an event was changed, removed or added behind our back."""
        return [found for (stream,) in sorted(self._db.rows(_NAMED)) if (found := self.break_in(stream))]

    def lacks_store(self) -> bool:
        """Whether it has blobs in an object store, which this home does not name."""
        return not self.home.blobs_url and bool(self._db.rows("SELECT 1 FROM blobs LIMIT 1"))

    def lost_blobs(self) -> list[str]:
        """What is wrong with each that an event names, and that is not as it was put."""
        if not (suspects := {name for name, _ in self.blobs.faults()}):
            return []
        named = {name for stream in self.streams() for name in self.hashes(stream.id) & suspects}
        # One that was being put when we looked is there by the time that an event names it.
        return [fault for _, fault in self.blobs.faults(among=named)]

    def break_in(self, stream: str) -> str | None:
        """It holds nothing still, so others may append to the stream or remove it meanwhile."""
        query = (
            "SELECT length, hash, (SELECT coalesce(max(seq), 0) FROM events WHERE stream = ?1) "
            "FROM (SELECT 1) AS one LEFT JOIN streams ON id = ?1"
        )
        [(length, hash, last)] = self._db.rows(query, stream)
        head, fault = Head(), None
        for row in self.rows(stream):
            if row.seq > last:
                break
            head = Head(head.length + 1, _link(head.hash, row[:-1]))
            if row.hash != head.hash:
                fault = f"{stream}: event {head.length} was changed or removed"
                break
        if not fault and head != (length, hash):
            fault = f"{stream}: events were removed or added after event {head.length}"
        return fault if fault and self._db.rows(query, stream) != [(None, None, 0)] else None

    def _paged(self, columns: str, stream: str, after: int = 0) -> Iterator[Any]:
        query = f"SELECT {columns} FROM events WHERE stream = ?1 AND seq > ?2 ORDER BY seq LIMIT {_PAGE}"
        while page := self._db.rows(query, stored(stream), after):
            yield from page
            if len(page) < _PAGE:
                return
            after = page[-1][0]

    def _select(self, stream: str, types: Sequence[type[Event]], order: str) -> list[Entry]:
        tags = [kind.__struct_config__.tag for kind in types]
        only = f"AND type IN ({', '.join(f'?{number + 2}' for number in range(len(tags)))})" if tags else ""
        rows = self._db.rows(f"SELECT at, body FROM events WHERE stream = ?1 {only} {order}", stored(stream), *tags)
        with _legible():
            return [Entry(at, _decode(body)) for at, body in rows]


def hashes_in(bodies: Iterable[str]) -> set[str]:
    """All that could name a blob or a tree. Events are not decoded, so a new field cannot be overlooked."""
    # A run may begin with the end of a JSON escape.
    return {part for body in bodies for run in _HASH.findall(body) for part in (run[-64:], run[-40:])}


def _open(home: Home) -> Database:
    if not home.journal_url:
        return sqlite.Sqlite(home)
    try:
        from longstride.journal.postgres.database import Postgres
    except ImportError as error:
        raise MissingExtra("postgres", "STRIDE_JOURNAL") from error
    db = Postgres(home.journal_url, home.patience)
    if not (note := home.folder("journal") / f"served-{digest(db.address.encode())[:16]}").exists():
        note.write_text(db.address)
    return db


def _overtaken(stream: Stream) -> Conflict:
    return Conflict(f"Another process has written to {stream.kind} {stream.id}. Run the command again.")


@contextmanager
def _legible() -> Iterator[None]:
    try:
        yield
    except msgspec.DecodeError as error:
        raise StrideError(
            f"The journal holds an event that this version cannot read ({error}). "
            "Upgrade Longstride; if that does not help, `stride audit` looks for damage."
        ) from error


def _link(previous: str, row: Sequence[object]) -> str:
    return digest("\n".join(map(str, (previous, *row))).encode())
