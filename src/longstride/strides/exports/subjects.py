"""What can be exported: a session, an agent, a workflow run or a goal, with the sessions under it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from longstride.agent import catalogue
from longstride.journal.records import Call
from longstride.journal.store import Journal, Kind, Stream
from longstride.models.draft import arguments_of

Mask = Callable[[str], str]


def find(journal: Journal, name: str | None, cwd: catalogue.Folder) -> Stream:
    if name and name.isascii() and name.strip() and journal.streams(Kind.GOAL, prefix=name.strip().lower()):
        return journal.find(Kind.GOAL, name, listing="stride goal list")
    return catalogue.find(journal, name, cwd)


def sessions_of(journal: Journal, goal: Stream) -> list[Stream]:
    """The oldest first. They name the goal, which does not name its reviewers."""
    ids = journal.sessions_by_goal(Path(goal.root)).get(goal.id, [])
    return [Stream(id, Kind.SESSION, goal.root) for id in reversed(ids)]


def arguments(call: Call) -> dict[str, Any]:
    found = arguments_of(call)
    return {"unparsed": call.arguments} if found is None else found


def masked(value: Any, mask: Mask) -> Any:
    """Text by text, so that no mask can break the JSON."""
    if isinstance(value, dict):
        return {masked(key, mask): masked(it, mask) for key, it in value.items()}
    if isinstance(value, list | tuple):
        return [masked(it, mask) for it in value]
    return mask(str(value)) if isinstance(value, str) else value
