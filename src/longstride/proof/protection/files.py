"""A tree of files, wherever it is kept."""

from collections.abc import Collection
from typing import Protocol


class Files(Protocol):
    @property
    def paths(self) -> Collection[str]:
        """Every file, from the root, with forward slashes."""

    def read(self, path: str) -> bytes | None: ...


def text(files: Files, path: str) -> str:
    return (files.read(path) or b"").decode(errors="replace").removeprefix("\ufeff")
