"""Talking to the server.

Each request is one message of the simple protocol, which the server reads whole before it begins, and ends without us.
So a client that is paused at any moment holds no lock.
"""

import re
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from longstride.errors import StrideError, UsageError
from longstride.journal.addresses import Address
from longstride.journal.outages import Away, Patience

_EXAMPLE = "STRIDE_JOURNAL must be like postgresql://USER:PASSWORD@HOST:5432/DATABASE."
# Each side takes the other for lost after 25 seconds of silence.
_DEFAULTS = {
    "application_name": "longstride",
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
}
_SESSION = """
SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
SET tcp_user_timeout = 25000; SET search_path = longstride; SET extra_float_digits = 3;
SET default_transaction_isolation = 'read committed';
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'
"""
# A lost connection, a deadlock, too many connections, a shutdown, or a server that has become a standby.
_PASSING = ("08", "40", "53300", "57P", "25006")
_REFUSED = re.compile("authentication failed|no password|does not exist|pg_hba|permission denied|invalid .*value")
_LEAST_SILENCE = 30


class Connection(psycopg.Connection[Any]):
    silence: float = _LEAST_SILENCE

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        return super().wait(self._bounded(gen), *args, **options)

    def _bounded(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """The kernel answers keep-alives for a server that is frozen."""
        try:
            wanted, heard = next(steps), time.monotonic()
            while True:
                if ready := (yield wanted):
                    heard = time.monotonic()
                elif time.monotonic() - heard > self.silence:
                    raise psycopg.OperationalError("it does not answer")
                wanted = steps.send(ready)
        except StopIteration as done:
            return done.value


class Line:
    """One connection, made again as needed, for any number of threads."""

    def __init__(self, url: str, patience: float) -> None:
        self.address = Address(url, _EXAMPLE)
        try:
            if self.address.scheme not in ("postgresql", "postgres"):
                raise UsageError(_EXAMPLE)
            self._options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "UTF8"}
        except (psycopg.Error, UnicodeError):
            raise UsageError(f"{_EXAMPLE} Write % as %25, and use only options that libpq knows.") from None
        self.service = f"PostgreSQL at {self.address} (STRIDE_JOURNAL)"
        self.patience = Patience(self.service, patience)
        self._turn = threading.Lock()
        self._connection: Connection | None = None

    def rows(self, query: str, *values: object) -> list[Any]:
        return self.patience.insist(lambda: self.attempt(query, values))

    def attempt(self, query: str, values: Sequence[object]) -> list[Any]:
        """The rows of the first statement that has any."""
        with self._turn:
            self._connection = self._connection or self.connect()
            try:
                with self.explained():
                    named = {str(number): value for number, value in enumerate(values, 1)}
                    cursor = self._connection.execute(re.sub(r"\?(\d+)", r"%(\1)s", query), named)
                    while cursor.rownumber is None and cursor.nextset():
                        pass
                    return [] if cursor.rownumber is None else cursor.fetchall()
            except BaseException:
                self.close()
                raise

    def connect(self) -> Connection:
        with self.explained():
            connection = Connection.connect(
                autocommit=True, prepare_threshold=None, cursor_factory=psycopg.ClientCursor, **self._options
            )
            connection.silence = max(self.patience.seconds, _LEAST_SILENCE)
            try:
                connection.execute(_SESSION)
            except BaseException:
                connection.close()
                raise
        return connection

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            said = self.address.said(re.sub(r"(?s)^connection failed: .*? failed: (FATAL: +)?", "", str(error)))
            lost = not error.sqlstate and isinstance(error, psycopg.OperationalError)
            if lost and _REFUSED.search(said):
                raise UsageError(f"Cannot use {self.service}: {said}. Check the URL.") from None
            if lost or (error.sqlstate or "").startswith(_PASSING):
                raise Away(said) from None
            raise StrideError(
                f"Cannot use {self.service}: {said}. Mend that and try again; nothing that was recorded is lost."
            ) from None
