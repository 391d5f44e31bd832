"""A snapshot as a reader of files."""

from collections.abc import Iterable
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
        self.fetch([path])
        return self._contents.get(path)

    def fetch(self, paths: Iterable[str]) -> None:
        """Many files at the price of one start of git."""
        if wanted := [path for path in paths if path not in self._contents and path in self.paths]:
            self._contents.update(zip(wanted, self._snapshots.read(*map(self.paths.__getitem__, wanted)), strict=True))
