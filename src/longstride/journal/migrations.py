"""The journal's format version, and the steps from each version to the next."""

import sqlite3
from collections.abc import Sequence

from longstride.errors import UsageError

# Version N is reached by the first N steps. A released step is never edited: add one.
STEPS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE streams (
            id TEXT PRIMARY KEY, kind TEXT NOT NULL, root TEXT NOT NULL,
            length INTEGER NOT NULL, hash TEXT NOT NULL, started REAL NOT NULL, updated REAL NOT NULL
        )""",
        "CREATE INDEX streams_by_place ON streams (kind, root, updated)",
        """CREATE TABLE events (
            stream TEXT NOT NULL, seq INTEGER NOT NULL, at REAL NOT NULL,
            type TEXT NOT NULL, body TEXT NOT NULL, hash TEXT NOT NULL, PRIMARY KEY (stream, seq)
        )""",
        "CREATE INDEX events_by_type ON events (stream, type, seq)",
    ),
    (
        """CREATE TABLE blobs (
            key TEXT PRIMARY KEY, name TEXT, project TEXT NOT NULL, root TEXT NOT NULL,
            size INTEGER NOT NULL, touched REAL NOT NULL, UNIQUE (name, project)
        )""",
    ),
)
POSTGRES_STEPS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE streams (
            id text COLLATE "C" PRIMARY KEY, kind text NOT NULL, root text COLLATE "C" NOT NULL,
            length bigint NOT NULL, hash text NOT NULL, started float8 NOT NULL, updated float8 NOT NULL
        ) WITH (fillfactor = 70)""",
        "CREATE INDEX streams_by_kind ON streams (kind, started)",
        "CREATE INDEX streams_by_root ON streams USING hash (root)",  # a path can be too long for a B-tree
        """CREATE TABLE events (
            stream text COLLATE "C" NOT NULL, seq bigint NOT NULL, at float8 NOT NULL,
            type text COLLATE "C" NOT NULL, body text NOT NULL, hash text NOT NULL, PRIMARY KEY (stream, seq)
        )""",
        "CREATE INDEX events_by_type ON events (stream, type, seq)",
        """CREATE TABLE blobs (
            key text COLLATE "C" PRIMARY KEY, name text COLLATE "C", project text NOT NULL, root text NOT NULL,
            size bigint NOT NULL, touched float8 NOT NULL, UNIQUE (name, project)
        )""",
        """CREATE TABLE marks (
            circle text, name text, owner bigint NOT NULL, since timestamptz NOT NULL, PRIMARY KEY (circle, name)
        )""",
    ),
)


def migrate(db: sqlite3.Connection, steps: Sequence[Sequence[str]] = STEPS) -> None:
    """All steps or none are taken, and by one process only."""
    if _version(db, len(steps)) == len(steps):
        return
    with db:
        db.execute("BEGIN IMMEDIATE")
        for step in steps[_version(db, len(steps)) :]:
            for statement in step:
                db.execute(statement)
        db.execute(f"PRAGMA user_version = {len(steps)}")


def _version(db: sqlite3.Connection, newest: int) -> int:
    return known(db.execute("PRAGMA user_version").fetchone()[0], newest, "STRIDE_HOME to another folder")


def known(version: int, newest: int, elsewhere: str) -> int:
    if version > newest:
        raise UsageError(
            f"The journal has format {version}, and this Longstride knows formats up to {newest}. "
            f"Upgrade Longstride, or set {elsewhere}."
        )
    return version
