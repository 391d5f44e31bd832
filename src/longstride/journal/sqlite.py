"""The embedded database. Any number of processes on one machine may read it and append to it at once."""

import fcntl
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import msgspec

from longstride.errors import StrideError
from longstride.home import Home
from longstride.journal import locks
from longstride.journal.database import HEAD, Batch, Head
from longstride.journal.migrations import migrate
from longstride.journal.watching import Polled, Watch


def path_in(home: Home) -> Path:
    return home.state / "journal/journal.db"


class Sqlite(sqlite3.Connection):
    shared = False
    raw_body = "CAST(body AS BLOB)"
    body_size = "length(CAST(body AS BLOB))"
    goal_in_body = "json_extract(body, '$.goal')"

    def __init__(self, home: Home) -> None:
        self._home, self.address, self._turn = home, str(path := path_in(home)), threading.RLock()
        # SQLite does not wait for a busy database while it turns WAL on, so those who open it take turns.
        with self._explained(), home.lock("open"):
            self._presence = os.open(home.folder("journal"), os.O_RDONLY)
            self._leave = weakref.finalize(self, os.close, self._presence)
            fcntl.flock(self._presence, fcntl.LOCK_SH)
            if not path.exists():
                path.touch(mode=0o600)
            super().__init__(path, timeout=60, isolation_level=None, check_same_thread=False)
            self.execute("PRAGMA journal_mode = WAL")
            self.execute("PRAGMA synchronous = FULL")
            self.execute("PRAGMA checkpoint_fullfsync = ON")  # a plain sync on macOS stops at the drive's cache
            self._synced = True
            migrate(self)

    def close(self) -> None:
        with self._turn:
            super().close()
        self._leave()

    def rows(self, query: str, *values: object) -> list[Any]:
        try:
            with self._turn:
                return self.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def extend(self, stream: str, build: Callable[[Head], Batch], *, synced: bool) -> Batch:
        with self._explained(), self:
            if synced != self._synced:
                self.execute(f"PRAGMA synchronous = {'FULL' if synced else 'NORMAL'}")
                self._synced = synced
            self.execute("BEGIN IMMEDIATE")
            batch = build(Head(*self.execute(HEAD, (stream,)).fetchone() or ()))
            self.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", batch.rows)
            self.execute(
                "INSERT INTO streams VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE "
                "SET length = excluded.length, hash = excluded.hash, updated = excluded.updated",
                (stream, batch.kind, batch.root, *batch.head, batch.started, batch.updated),
            )
        return batch

    def remove(self, streams: Mapping[str, float]) -> None:
        with self._explained(), self:
            self.execute("BEGIN IMMEDIATE")
            if all(self.rows("SELECT 1 FROM streams WHERE id = ? AND updated = ?", *it) for it in streams.items()):
                self.executemany("DELETE FROM events WHERE stream = ?", zip(streams))
                self.executemany("DELETE FROM streams WHERE id = ?", zip(streams))

    def watch(self, streams: Collection[str] | None) -> AbstractContextManager[Watch]:
        if streams is None:
            return nullcontext(Polled(lambda: (self.rows("PRAGMA data_version"), self.total_changes)))
        ids = msgspec.json.encode(list(streams)).decode()
        query = "SELECT total(length) FROM streams WHERE id IN (SELECT value FROM json_each(?))"
        return nullcontext(Polled(lambda: self.rows(query, ids)))

    def hold(self, stream: str, *, by_force: bool) -> AbstractContextManager[bool]:
        return nullcontext(True)

    def is_held(self, stream: str) -> bool:
        return False

    def presence(self, group: str, name: str) -> AbstractContextManager[None]:
        return locks.presence(self._home, group, name)

    def present(self, group: str) -> set[str]:
        return locks.present(self._home, group)

    def alone(self) -> bool:
        with self._home.lock("open"):
            try:
                fcntl.flock(self._presence, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            finally:
                fcntl.flock(self._presence, fcntl.LOCK_SH)
        return True

    def shrink(self) -> None:
        """It makes writers wait, so it is done only when alone."""
        if self.rows("PRAGMA freelist_count") != [(0,)] and self.alone():
            self.rows("VACUUM")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            with self._turn:
                yield
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def _failure(self, error: sqlite3.Error) -> StrideError:
        advice = (
            "Free some disk space and try again; nothing that was recorded is lost."
            if isinstance(error, sqlite3.OperationalError)
            else "Restore it from a backup, or move it away to start a new one."
        )
        return StrideError(f"Cannot use the journal {self.address}: {error}. {advice}")
