"""Git's blobs and trees, made in this process. Git itself would read and write a whole index for one changed file."""

import os
import re
import threading
import zlib
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from hashlib import sha1
from pathlib import Path
from typing import NamedTuple

from longstride.workspace.git import only, read_blobs

FILE, EXECUTABLE, LINK, SUBMODULE, _FOLDER = "100644", "100755", "120000", "160000", "40000"
_MOST_ENTRIES, _FEWEST_TREES = 10_000, 16
"""Of the trees that are remembered. The last few stay whatever their size, since the next edit begins from them."""
_ENTRY = rb"(?s)(\d+) ([^\0]+)\0(.{20})"
# What git would refuse to check out.
_REFUSED = r"(?i)(^|/)\.{0,2}(/|$)|(^|[/\\])(\.git|git~1)[. ]*([/\\:]|$)"


class Version(NamedTuple):
    mode: str
    blob: str


_Entries = dict[str, Version]


class Trees:
    def __init__(self, store: Path) -> None:
        self._store = store
        self._known: OrderedDict[str, _Entries] = OrderedDict()
        self._entries, self._turn = 0, threading.Lock()

    def put(self, content: bytes, kind: str = "blob") -> str:
        """On the disk before it is named, as git's own loose objects are."""
        whole = b"%s %d\0%s" % (kind.encode(), len(content), content)
        name = sha1(whole, usedforsecurity=False).hexdigest()
        path = self._store / "objects" / name[:2] / name[2:]
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            with open(draft := path.with_name(f"tmp_obj_{os.urandom(6).hex()}"), "wb") as file:
                file.write(zlib.compress(whole, 1))
                file.flush()
                os.fsync(file.fileno())
            draft.rename(path)
        return name

    def find(self, tree: str, path: str) -> Version | None:
        found: Version | None = Version(_FOLDER, tree)
        for name in path.split("/"):
            found = self._read([found.blob])[found.blob].get(name) if found and found.mode == _FOLDER else None
        return None if found and found.mode == _FOLDER else found

    def edited(self, tree: str, edits: Mapping[str, Version | None]) -> str:
        """`tree` with some files replaced or removed. A new file takes the place of whatever is in its way."""
        within: dict[tuple[str, ...], dict[str, Version | None]] = {(): {}}
        for path, version in edits.items():
            if not re.search(_REFUSED, path):
                *above, name = path.split("/")
                for depth in range(len(above)):
                    within.setdefault(tuple(above[: depth + 1]), {})
                within[tuple(above)][name] = version
        folders = self._open(tree, within)
        for folder in sorted(within, key=len, reverse=True):
            entries = folders[folder]
            for name, version in within[folder].items():
                if version:
                    entries[name] = version
                elif name in entries and entries[name].mode != _FOLDER:
                    del entries[name]
            if folder and entries:
                folders[folder[:-1]][folder[-1]] = Version(_FOLDER, self._write(entries))
            elif folder and (old := folders[folder[:-1]].get(folder[-1])) and old.mode == _FOLDER:
                del folders[folder[:-1]][folder[-1]]
        return self._write(folders[()])

    def _open(self, tree: str, paths: Iterable[tuple[str, ...]]) -> dict[tuple[str, ...], _Entries]:
        """Copies of those folders, which are empty if they are not there. Git is asked once for each depth."""
        levels: dict[int, list[tuple[str, ...]]] = {}
        for path in paths:
            levels.setdefault(len(path), []).append(path)
        folders: dict[tuple[str, ...], _Entries] = {(): dict(self._read([tree])[tree])}
        for depth in range(1, len(levels)):
            found = {path: folders[path[:-1]].get(path[-1]) for path in levels[depth]}
            names = {path: it.blob for path, it in found.items() if it and it.mode == _FOLDER}
            read = self._read(names.values())
            folders |= {path: dict(read[names[path]]) if path in names else {} for path in found}
        return folders

    def _read(self, names: Iterable[str]) -> dict[str, _Entries]:
        wanted = set(names)
        found = {name: known for name in wanted if (known := self._known.get(name)) is not None}
        if missing := list(wanted - found.keys()):
            for name, raw in zip(missing, read_blobs(missing, cwd=self._store, env=only(self._store)), strict=True):
                listed = re.findall(_ENTRY, raw)
                found[name] = {os.fsdecode(file): Version(mode.decode(), it.hex()) for mode, file, it in listed}
        for name, entries in found.items():
            self._remember(name, entries)
        return found

    def _write(self, entries: _Entries) -> str:
        # Git sorts a folder as if its name ended in a slash.
        order = sorted((os.fsencode(name) + b"/" * (it.mode == _FOLDER), it) for name, it in entries.items())
        lines = (b"%s %s\0%s" % (it.mode.encode(), name.rstrip(b"/"), bytes.fromhex(it.blob)) for name, it in order)
        name = self.put(b"".join(lines), "tree")
        self._remember(name, entries)
        return name

    def _remember(self, name: str, entries: _Entries) -> None:
        with self._turn:
            self._entries += len(entries) - len(self._known.pop(name, ()))
            self._known[name] = entries
            while self._entries > _MOST_ENTRIES and len(self._known) > _FEWEST_TREES:
                self._entries -= len(self._known.popitem(last=False)[1])
