"""The database that many machines share. All journals of a process that name one server share two connections."""

import os
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from longstride.errors import StrideError, Unreachable, UsageError
from longstride.journal.database import HEAD, Batch, Head
from longstride.journal.migrations import POSTGRES_STEPS, known
from longstride.journal.postgres.line import Line
from longstride.journal.postgres.vigil import CHANNEL, Vigil
from longstride.journal.watching import Watch

_HELD = ""
_FORMAT = "SELECT max(version) FROM formats"
# The notice has a transaction of its own, since commits that notify wait for each other's writes to the disk.
_EXTEND = f"""BEGIN; WITH head AS ({{head}} RETURNING id){{events}} SELECT id FROM head; COMMIT;
    SELECT pg_notify('{CHANNEL}', ?1)"""
_PARENT = "(?9::text IS NULL OR EXISTS (SELECT FROM streams WHERE id = ?9 FOR KEY SHARE))"
_BEGIN = f"""INSERT INTO streams SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7 WHERE {_PARENT} ON CONFLICT (id) DO UPDATE
    SET length = ?4, hash = ?5, updated = ?7 WHERE streams.hash = ?8"""
_GO_ON = f"UPDATE streams SET length = ?4, hash = ?5, updated = ?7 WHERE id = ?1 AND hash = ?8 AND {_PARENT}"
_REMOVE = """WITH fenced AS MATERIALIZED (
        SELECT id FROM streams WHERE (id, updated) IN (SELECT * FROM unnest(?1::text[], ?2::float8[]))
        ORDER BY id FOR UPDATE
    ), gone AS (
        DELETE FROM streams WHERE id IN (SELECT id FROM fenced) AND (SELECT count(*) FROM fenced) = ?3 RETURNING id
    ) DELETE FROM events WHERE stream IN (SELECT id FROM gone)"""


class _Server:
    def __init__(self, url: str, patience: float) -> None:
        self.line, self.users, self.checked = Line(url, patience), 0, False
        self.vigil = Vigil(self.line)


_servers: dict[tuple[int, str], _Server] = {}
_turn = threading.RLock()


def _release(server: _Server) -> None:
    """The record stays, so that a server which has answered this process is waited for next time, too."""
    with _turn:
        server.users -= 1
        if not server.users:
            server.vigil.close()
            server.line.close()
            server.vigil, server.checked = Vigil(server.line), False


class Postgres:
    shared = True
    raw_body = "body"
    body_size = "octet_length(body)"
    goal_in_body = """substring(body FROM ',"goal":"([^"]*)"')"""  # its JSON functions refuse \u0000

    def __init__(self, url: str, patience: float) -> None:
        with _turn:
            if (key := (os.getpid(), url)) not in _servers:
                _servers[key] = _Server(url, patience)
            server = _servers[key]
            server.users += 1
        self._leave = weakref.finalize(self, _release, server)
        self._leave.atexit = False
        self._line, self._vigil, self.address = server.line, server.vigil, str(server.line.address)
        try:
            if not server.checked:
                self._migrate()
                server.checked = True
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._leave()

    def rows(self, query: str, *values: object) -> list[Any]:
        return self._line.rows(query, *values)

    def extend(self, stream: str, build: Callable[[Head], Batch], *, synced: bool) -> Batch:
        """Always synced: the server can crash while we go on, and we must not build on events that it then lacks."""
        while True:
            head = Head(*next(iter(self.rows(HEAD, stream)), ()))
            if self._swap(stream, head, batch := build(head)):
                return batch

    def remove(self, streams: Mapping[str, float]) -> None:
        self.rows(_REMOVE, list(streams), list(streams.values()), len(streams))

    def watch(self, streams: Collection[str] | None) -> AbstractContextManager[Watch]:
        return self._vigil.watch(streams)

    def hold(self, stream: str, *, by_force: bool) -> AbstractContextManager[bool]:
        return self._vigil.mark(_HELD, stream, by_force=by_force)

    def is_held(self, stream: str) -> bool:
        return bool(self._vigil.marked(_HELD, stream))

    @contextmanager
    def presence(self, group: str, name: str) -> Iterator[None]:
        with self._vigil.mark(f"in {group}", name, by_force=True):
            yield

    def present(self, group: str) -> set[str]:
        return self._vigil.marked(f"in {group}")

    def alone(self) -> bool:
        return False

    def shrink(self) -> None:
        """Autovacuum does it."""

    def _swap(self, stream: str, head: Head, batch: Batch) -> bool:
        """It is sent again if no answer comes. Only one copy can find the old head, and its hash shows that it did."""
        values = [stream, batch.kind, batch.root, *batch.head, batch.started, batch.updated, head.hash, batch.parent]
        tuples = []
        for row in batch.rows:
            tuples.append(f"({', '.join(f'?{len(values) + it}' for it in range(1, 6))})")
            values += row[1:]
        events = f", added AS (INSERT INTO events SELECT * FROM head, (VALUES {', '.join(tuples)}) AS new)"
        query = _EXTEND.format(head=_GO_ON if head.length else _BEGIN, events=events if tuples else "")
        sent = 0

        def attempt() -> bool:
            nonlocal sent
            sent += 1
            stored = "SELECT 1 FROM events WHERE (stream, seq, hash) = (?1, ?2, ?3)"
            return bool(
                self._line.attempt(query, values) or (sent > 1 and self._line.attempt(stored, (stream, *batch.head)))
            )

        try:
            return self._line.patience.insist(attempt)
        except Unreachable as error:
            raise Unreachable(f"{error} The last write was stored whole or not at all.") from None

    def _migrate(self, steps: Sequence[Sequence[str]] = POSTGRES_STEPS) -> None:
        """All steps or none are taken. Of those who try at once, all but the first fail on a duplicate."""
        while (version := known(self._version(), len(steps), "STRIDE_JOURNAL to another database")) < len(steps):
            [(encoding, has_schema)] = self.rows(
                "SELECT current_setting('server_encoding'), to_regnamespace('longstride') IS NOT NULL"
            )
            if encoding != "UTF8":
                raise UsageError(f"{self._line.service} has the encoding {encoding}. Name a database in UTF8.")
            script = [] if has_schema else ["CREATE SCHEMA longstride"]
            script += [] if version else ["CREATE TABLE formats (version integer PRIMARY KEY)"]
            for number, step in enumerate(steps[version:], version + 1):
                script += [f"INSERT INTO formats VALUES ({number})", *step]
            try:
                self.rows(";".join(script))
            except StrideError as error:
                if isinstance(error, Unreachable) or self._version() == version:
                    raise

    def _version(self) -> int:
        [(made,)] = self.rows("SELECT to_regclass('longstride.formats') IS NOT NULL")
        return int(self.rows(_FORMAT)[0][0]) if made else 0
