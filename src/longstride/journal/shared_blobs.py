"""Blobs in an object store. The journal's `blobs` table says which there are, whose, and under what key.

A key has a random end, and is never used again once `sweep` has taken its row. So no removal, however late it comes,
hits a blob that was put anew, or one of another journal in the same bucket.
"""

import os
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from longstride.home import Home, project_id
from longstride.journal.blobs import Blobs, Missing, Usage, digest
from longstride.journal.database import Database, restored, stored
from longstride.journal.objects import objects_of

CACHE = 512 * 2**20
_SHELVES, _LEAST_ROOM = 16, 2**15
_PAGE = 500


class SharedBlobs(Blobs):
    """Those that were stored in the local folder before are still read from there."""

    def __init__(self, home: Home, db: Database, root: str) -> None:
        super().__init__(home.folder("blobs"))
        self._home, self._db, self._root, self._objects = home, db, root, objects_of(home)
        self._project, self.address = project_id(Path(root)), self._objects.address

    def reach(self) -> None:
        self._objects.reach()

    def put(self, content: bytes) -> str:
        name = digest(content)
        [(key,)] = self._db.rows(
            "INSERT INTO blobs VALUES (?1, ?2, ?3, ?4, ?5, ?6) "
            "ON CONFLICT (name, project) DO UPDATE SET touched = excluded.touched RETURNING key",
            f"{self._project}/{name[:2]}/{name[2:]}.{os.urandom(6).hex()}",
            name,
            self._project,
            stored(self._root),
            len(content),
            time.time(),
        )
        self._objects.write(key, content)
        self._cache(name, content)
        return name

    def get(self, name: str) -> bytes:
        cached = self._home.state / "blob-cache" / name[:1] / name
        for path in (cached, self._path(name)):
            with suppress(OSError):
                if digest(content := path.read_bytes()) == name:
                    os.utime(path)
                    return content
        fault = "is missing from"
        for (key,) in self._db.rows(
            "SELECT key FROM blobs WHERE name = ?1 ORDER BY project <> ?2", name, self._project
        ):
            if (found := self._objects.read(key)) is not None:
                if digest(found) == name:
                    self._cache(name, found)
                    return found
                fault = "is damaged in"
        raise Missing(
            f"The blob {name[:12]} {fault} {self.address}. Check that STRIDE_BLOBS is the same on every machine; "
            "`stride audit` looks for damage."
        )

    def keeps(self, name: str) -> bool:
        keys = self._db.rows("SELECT key FROM blobs WHERE name = ?1 AND project = ?2", name, self._project)
        return any(digest(found) == name for (key,) in keys if (found := self._objects.read(key)) is not None)

    def size_of(self, names: Iterable[str]) -> int | None:
        counted, sizes = Counter(names), dict[str, int]()
        wanted = list(counted)
        for page in (wanted[at : at + _PAGE] for at in range(0, len(wanted), _PAGE)):
            marks = ", ".join(f"?{number + 1}" for number in range(len(page)))
            sizes.update(self._db.rows(f"SELECT name, size FROM blobs WHERE name IN ({marks})", *page))
        local = super().size_of(name for name in counted.elements() if name not in sizes)
        return None if local is None else local + sum(size * counted[name] for name, size in sizes.items())

    def usage(self) -> list[Usage]:
        rows = self._db.rows("SELECT root, count(*), sum(size) FROM blobs GROUP BY root ORDER BY 3 DESC, 1")
        return [*(Usage(restored(root), number, int(size)) for root, number, size in rows), *super().usage()]

    def faults(self, among: Collection[str] | None = None) -> Iterator[tuple[str, str]]:
        yield from super().faults(among)
        for key, name, _, _ in self._listed():
            if not name or (among is not None and name not in among):
                continue
            if (found := self._objects.read(key)) is None:
                yield name, f"{key} is missing from {self.address}"
            elif digest(found) != name:
                yield name, f"{key} is damaged in {self.address}"

    def sweep_store(self, named: Collection[str], before: float, *, dry_run: bool) -> list[int]:
        """A row loses its name first, so the next sweep finishes one that was killed."""
        sizes = []
        for key, name, size, touched in self._listed():
            if name is None or (name not in named and touched < before):
                doom = "UPDATE blobs SET name = NULL WHERE key = ?1 AND (name IS NULL OR touched < ?2) RETURNING 1"
                if dry_run:
                    sizes.append(size)
                elif self._db.rows(doom, key, before):
                    self._objects.remove(key)
                    self._db.rows("DELETE FROM blobs WHERE key = ?1", key)
                    sizes.append(size)
        return sizes

    def _listed(self) -> Iterator[tuple[str, str | None, int, float]]:
        query, last = f"SELECT key, name, size, touched FROM blobs WHERE key > ?1 ORDER BY key LIMIT {_PAGE}", ""
        while page := self._db.rows(query, last):
            yield from page
            last = page[-1][0]

    def _cache(self, name: str, content: bytes) -> None:
        """Each shelf is bounded by itself, so that making room reads one short folder. Readers check the hash."""
        if len(content) > (room := CACHE // _SHELVES):
            return
        with suppress(OSError):
            (shelf := self._home.folder("blob-cache", name[0])).joinpath(name).write_bytes(content)
            for status, path in sorted(((it.stat(), it) for it in shelf.iterdir()), key=lambda it: -it[0].st_mtime_ns):
                if (room := room - max(status.st_size, _LEAST_ROOM)) < 0:
                    path.unlink()
