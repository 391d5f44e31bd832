"""Finding sessions."""

import os
from pathlib import Path

from msgspec import Struct

from longstride.errors import UsageError
from longstride.journal import events as ev
from longstride.journal.records import Outcome
from longstride.journal.store import Journal, Kind, Stream
from longstride.workspace.place import Origin, Place

Folder = str | os.PathLike[str] | None


class Listed(Struct, frozen=True):
    session: str
    outcome: Outcome | None
    task: str
    workspace: str
    started: float
    goal: str | None


def listing(journal: Journal, root: Path | None) -> list[Listed]:
    rows = []
    for stream in journal.streams(Kind.SESSION, root):
        at, started = _opening(journal, stream)
        last = journal.last(stream.id, ev.RunStarted, ev.RunEnded)
        outcome = last.event.outcome if last and isinstance(last.event, ev.RunEnded) else None
        rows.append(Listed(stream.id, outcome, started.task, stream.root, at, started.goal))
    return rows


def find(journal: Journal, name: str | None, cwd: Folder) -> Stream:
    """By the start of its id, or else the latest that the user started in this workspace."""
    if name is not None:
        kinds = (Kind.SESSION, Kind.WORKFLOW, Kind.AGENT)
        found = {it.kind for it in journal.streams(prefix=name.strip().lower())} if name.isascii() else set()
        return journal.find(
            next((it for it in kinds if it in found), Kind.SESSION), name, listing="stride sessions --all"
        )
    root = Place.find(cwd).root
    for stream in journal.streams(Kind.SESSION, root):
        if not _opening(journal, stream)[1].goal:
            return stream
    raise UsageError(f"There is no session in {root} yet. Start one with `stride run TASK`.")


def the_user_s_own(journal: Journal, stream: Stream) -> ev.SessionStarted:
    """Raises for a session of a goal, whose checkout may by now be another todo's, and for an agent's."""
    if (started := _opening(journal, stream)[1]).parent and not started.goal:
        raise UsageError(f"This is an agent of session {started.parent}, and is resumed or undone with that one.")
    if started.goal:
        raise UsageError(
            f"This session belongs to a goal. `stride goal run {started.goal}` goes on with it, and "
            "`stride goal redo` has its todo done again."
        )
    return started


def _opening(journal: Journal, stream: Stream) -> tuple[float, ev.SessionStarted]:
    [(at, started)] = journal.read(stream.id, ev.SessionStarted)
    assert isinstance(started, ev.SessionStarted)
    return at, started


def place_of(started: ev.SessionStarted) -> Place:
    root, cwd = Path(started.root), Path(started.cwd)
    if started.origin:
        origin = Origin(Path(started.origin), root, Path(started.berth) if started.berth else None)
        for folder in (root, origin.state):  # its snapshots outlast a slot that was deleted
            folder.mkdir(parents=True, exist_ok=True)
        return origin.place(cwd if cwd.is_dir() else root)
    if not root.is_dir():
        raise UsageError(f"The session worked in {root}, which is gone. Put the folder back to go on.")
    return Place.at(root, cwd if cwd.is_dir() else root)
