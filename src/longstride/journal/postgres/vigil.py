"""A process's second connection. It hears of appends, and its advisory lock shows that the process is alive.

What the process holds, and where it is present, are rows of `marks` that count while that one lock is held.
"""

import os
import selectors
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress

from longstride.errors import StrideError
from longstride.journal.outages import Away
from longstride.journal.postgres.line import Connection, Line
from longstride.journal.watching import Notified, Watch

CHANNEL = "longstride"
# Just after a restart nobody has their lock yet.
_IN_DOUBT = "(marks.since < pg_postmaster_start_time() AND now() < pg_postmaster_start_time() + interval '10 seconds')"
_DEAD = f"(pg_try_advisory_xact_lock_shared(marks.owner) AND NOT {_IN_DOUBT})"
_TAKE = f"""INSERT INTO marks VALUES (?1, ?2, ?3, now()) ON CONFLICT (circle, name) DO UPDATE
    SET owner = ?3, since = now() WHERE ?4 OR marks.owner = ?3 OR {_DEAD} RETURNING 1"""
# The server may not yet know that our last connection is dead.
_OUST = """SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND granted
    AND mode = 'ExclusiveLock' AND (classid::bigint << 32 | objid::bigint) = %(owner)s"""


class Vigil:
    def __init__(self, line: Line) -> None:
        self._line, self._owner = line, int.from_bytes(os.urandom(8)) >> 1
        self._marks: set[tuple[str, str]] = set()
        self._watches: dict[Notified, frozenset[str] | None] = {}
        self._turn, self._closed = threading.RLock(), threading.Event()
        self._begun, self._settled = False, False

    def close(self) -> None:
        self._closed.set()

    @contextmanager
    def watch(self, streams: Collection[str] | None) -> Iterator[Watch]:
        self._begin()
        self._watches[watch := Notified()] = None if streams is None else frozenset(streams)
        try:
            yield watch
        finally:
            del self._watches[watch]

    @contextmanager
    def mark(self, circle: str, name: str, *, by_force: bool) -> Iterator[bool]:
        self._begin()
        if not (ours := self._take(circle, name, by_force)):
            while self._line.rows(f"SELECT 1 FROM marks WHERE (circle, name) = (?1, ?2) AND {_IN_DOUBT}", circle, name):
                time.sleep(0.2)
            ours = self._take(circle, name, by_force)
        try:
            yield ours
        finally:
            if ours:
                self._drop(circle, name)

    def marked(self, circle: str, name: str | None = None) -> set[str]:
        query = f"SELECT name, {_DEAD} FROM marks WHERE circle = ?1 AND name = coalesce(?2, name) AND owner <> ?3"
        found = {it for it, dead in self._line.rows(query, circle, name, self._owner) if not dead}
        return found | {it for own, it in self._marks.copy() if own == circle and name in (None, it)}

    def _take(self, circle: str, name: str, by_force: bool) -> bool:
        with self._turn:
            try:
                free = by_force or (circle, name) not in self._marks
                if ours := free and bool(self._line.rows(_TAKE, circle, name, self._owner, by_force)):
                    self._marks.add((circle, name))
                return ours
            except BaseException:
                self._settled = False
                raise

    def _drop(self, circle: str, name: str) -> None:
        """It does not wait out an outage, after which `_settle` does it."""
        with self._turn:
            self._marks.discard((circle, name))
            try:
                self._erase(circle, name)
            except (Away, StrideError):
                self._settled = False

    def _erase(self, circle: str, name: str) -> None:
        self._line.attempt("DELETE FROM marks WHERE (circle, name, owner) = (?1, ?2, ?3)", (circle, name, self._owner))

    def _begin(self) -> None:
        with self._turn:
            if not self._begun:
                connection = self._line.patience.insist(self._connect)
                threading.Thread(target=self._keep, args=[connection], name="journal", daemon=True).start()
                self._begun = True

    def _connect(self) -> Connection:
        connection = self._line.connect()
        query = f"{_OUST if self._begun else ''}; SELECT pg_advisory_lock(%(owner)s); LISTEN {CHANNEL}"
        try:
            with self._line.explained():
                connection.execute(query, {"owner": self._owner})
        except BaseException:
            connection.close()
            raise
        return connection

    def _keep(self, connection: Connection | None) -> None:
        while True:
            with suppress(Away, StrideError):
                if not connection:
                    connection, self._settled = self._connect(), False
                    self._line.patience.reached()
                    self._tell(None)
                with closing(connection), self._line.explained():
                    self._listen(connection)
            connection = None
            if self._closed.wait(0.25):
                return

    def _listen(self, connection: Connection) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(connection.fileno(), selectors.EVENT_READ)
            while not self._closed.is_set():
                if not self._settled:
                    with suppress(Away, StrideError):
                        self._settle()
                if selector.select(1):
                    connection.pgconn.consume_input()
                self._tell({notice.extra.decode() for notice in iter(connection.pgconn.notifies, None)})

    def _settle(self) -> None:
        """Makes our rows what they should be, and clears those of the dead. A hold that another took is lost."""
        with self._turn:
            if self._closed.is_set():
                return
            dead = f"SELECT circle, name FROM marks WHERE owner <> ?1 AND {_DEAD} FOR UPDATE SKIP LOCKED"
            query = (
                f"DELETE FROM marks WHERE (circle, name) IN ({dead}); SELECT circle, name FROM marks WHERE owner = ?1"
            )
            for mark in set(self._line.attempt(query, [self._owner])) - self._marks:
                self._erase(*mark)
            for mark in self._marks:
                self._line.attempt(_TAKE, (*mark, self._owner, False))
            self._settled = True

    def _tell(self, grown: set[str] | None) -> None:
        """`None` after an outage, in which any may have grown."""
        for watch, streams in self._watches.copy().items():
            if grown is None or (grown if streams is None else grown & streams):
                watch.notify()
