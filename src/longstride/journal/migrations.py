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
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > newest:
        raise UsageError(
            f"The journal has format {version}, and this Longstride knows formats up to {newest}. "
            "Upgrade Longstride, or set STRIDE_HOME to another folder."
        )
    return version
