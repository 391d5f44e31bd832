"""A snapshot as a reader of files."""

from functools import cached_property

from longstride.workspace.snapshots import Snapshots
from longstride.workspace.trees import Version


class Tree:
    def __init__(self, snapshots: Snapshots, tree: str) -> None:
        self._snapshots, self._tree = snapshots, tree
        self._contents: dict[str, bytes] = {}

    @cached_property
    def paths(self) -> dict[str, Version]:
        return self._snapshots.files(self._tree)

    def read(self, path: str) -> bytes | None:
        if path not in self._contents and path in self.paths:
            [self._contents[path]] = self._snapshots.read(self.paths[path])
        return self._contents.get(path)
