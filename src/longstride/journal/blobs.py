"""Large content, stored once under its hash."""

import fcntl
import hashlib
import os
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from longstride.errors import StrideError


class Missing(StrideError):
    """A blob is gone or damaged."""


class Usage(NamedTuple):
    root: str | None
    """`None` for the local folder, which all projects share."""
    blobs: int
    size: int


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder, self.address = folder, str(folder)

    def reach(self) -> None:
        """Fail now, if the store cannot be used."""

    def put(self, content: bytes) -> str:
        """The blob is on disk before this returns, so an event never names one that a crash lost."""
        name = digest(content)
        path = self._path(name)
        with self._locked(fcntl.LOCK_SH):
            if path.exists():
                os.utime(path)  # an event is about to name it, so it is no longer old
                return name
            path.parent.mkdir(mode=0o700, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            os.replace(file.name, path)
        return name

    def get(self, name: str) -> bytes:
        try:
            return self._path(name).read_bytes()
        except FileNotFoundError:
            raise Missing(
                f"The blob {name[:12]} is not in {self._folder}. If it was stored elsewhere, set STRIDE_BLOBS to that."
            ) from None

    def checked(self, name: str) -> bytes:
        if digest(content := self.get(name)) != name:
            raise Missing(f"The blob {name[:12]} is damaged in {self._folder}. Restore it from a backup.")
        return content

    def keeps(self, name: str) -> bool:
        """Whether it is where `put` would put it."""
        return self._path(name).exists()

    def size_of(self, names: Iterable[str]) -> int | None:
        """In bytes, each as often as it is named. `None` if one is gone."""
        try:
            return sum(times * self._path(name).stat().st_size for name, times in Counter(names).items())
        except OSError:
            return None

    def usage(self) -> list[Usage]:
        sizes = self.sweep((), float("inf"), dry_run=True)
        return [Usage(None, len(sizes), sum(sizes))] if sizes else []

    def faults(self, among: Collection[str] | None = None) -> Iterator[tuple[str, str]]:
        """The name of each that is not what it should be, and what is wrong. It reads them all."""
        for path in self._folder.glob("??/" + "?" * 62) if among is None else map(self._path, among):
            with suppress(FileNotFoundError):
                if digest(path.read_bytes()) != (name := path.parent.name + path.name):
                    yield name, f"{path} is damaged"

    def sweep_store(self, named: Collection[str], before: float, *, dry_run: bool) -> list[int]:
        """As `sweep`, for the store that other machines use too."""
        return []

    def sweep(self, named: Collection[str], before: float, *, dry_run: bool) -> list[int]:
        """Remove those that are not `named` and were last put `before`, half-written ones too. Gives their sizes."""
        sizes = []
        for folder in self._folder.glob("??/"):
            with self._locked(fcntl.LOCK_EX):
                for path in folder.iterdir():
                    if folder.name + path.name not in named and (status := path.stat()).st_mtime < before:
                        sizes.append(status.st_size)
                        if not dry_run:
                            path.unlink()
        return sizes

    @contextmanager
    def _locked(self, how: int) -> Iterator[None]:
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(folder, how)
            yield
        finally:
            os.close(folder)

    def _path(self, name: str) -> Path:
        return self._folder / name[:2] / name[2:]
