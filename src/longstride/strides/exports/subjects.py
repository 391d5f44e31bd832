"""What can be exported: a session, an agent, a workflow run or a goal, with the sessions under it."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from longstride.agent import catalogue
from longstride.journal import events as ev
from longstride.journal.store import Journal, Kind, Stream

Mask = Callable[[str], str]


def find(journal: Journal, name: str | None, cwd: catalogue.Folder) -> Stream:
    if name and name.isascii() and name.strip() and journal.streams(Kind.GOAL, prefix=name.strip().lower()):
        return journal.find(Kind.GOAL, name, listing="stride goal list")
    return catalogue.find(journal, name, cwd)


def sessions_of(journal: Journal, goal: Stream, *, skipping: Collection[str] = ()) -> dict[Stream, bool]:
    """The workspace's sessions, the oldest first, and whether each is the goal's. The goal names no reviewer's."""
    return {
        stream: any(
            isinstance(event, ev.SessionStarted) and event.goal == goal.id
            for _, event in journal.read(stream.id, ev.SessionStarted)
        )
        for stream in reversed(journal.streams(Kind.SESSION, Path(goal.root)))
        if stream.id not in skipping
    }


def masked(value: Any, mask: Mask) -> Any:
    """Text by text, so that no mask can break the JSON."""
    if isinstance(value, dict):
        return {masked(key, mask): masked(it, mask) for key, it in value.items()}
    if isinstance(value, list | tuple):
        return [masked(it, mask) for it in value]
    return mask(str(value)) if isinstance(value, str) else value
