"""Merging others' work into an agent's checkout, for a todo and a subagent alike."""

from typing import NamedTuple, Self

from longstride.agent import wording
from longstride.text import some, valid
from longstride.workspace import undo
from longstride.workspace.snapshots import Snapshots


class Merge(NamedTuple):
    tree: str
    marked: tuple[str, ...]
    dropped: tuple[str, ...]

    @classmethod
    def of(cls, snapshots: Snapshots, base: str, work: str, onto: str) -> Self:
        tree, marked, dropped = undo.with_markers(snapshots, base, work, onto)
        return cls(tree, tuple(map(valid, marked)), tuple(map(valid, dropped)))

    @property
    def told(self) -> str:
        notes = ((wording.MARKERS, self.marked), (wording.DROPPED, self.dropped))
        return " ".join([wording.MERGED, *(it.format(names=some(list(names), 30)) for it, names in notes if names)])


def unresolved(snapshots: Snapshots, base: str, work: str) -> str:
    """What the agent is told if it has left markers in."""
    marked = list(map(valid, undo.still_marked(snapshots, base, work)))
    return wording.MARKERS.format(names=some(marked, 30)) if marked else ""
