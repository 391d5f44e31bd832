"""Which files have been touched since the last look, as Linux's inotify tells it. So a step need not scan them all."""

import ctypes
import os
import struct
import sys
import weakref
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

_MODIFY, _ATTRIB, _CLOSE_WRITE, _MOVED, _CREATE, _DELETE, _GONE = 0x2, 0x4, 0x8, 0xC0, 0x100, 0x200, 0xC00
_UNMOUNTED, _OVERFLOW, _IS_FOLDER = 0x2000, 0x4000, 0x4000_0000
_ONLY_A_REAL_FOLDER = 0x0100_0000 | 0x0200_0000
_WANTED = _MODIFY | _ATTRIB | _CLOSE_WRITE | _MOVED | _CREATE | _DELETE | _GONE | _ONLY_A_REAL_FOLDER
_EVENT = struct.Struct("iIII")
# ext4, XFS, Btrfs, tmpfs, overlayfs, F2FS, ZFS and bcachefs. On any other, a file may be changed from another machine.
_LOCAL = (0xEF53, 0x58465342, 0x9123683E, 0x01021994, 0x794C7630, 0xF2F52010, 0x2FC12FC1, 0xCA451A4E)
_SHARE = 8
"""Of the watches that the user may have, we take at most one in so many."""
_MOST_ARRIVED = 50


class Watcher:
    """It either names every file that was written through the watched folders, or says that it cannot."""

    def __init__(self, root: Path, dull: Collection[str]) -> None:
        """A new folder with a `dull` name is known to be ignored."""
        self._root, self._dull = root, dull
        self.usable = sys.platform == "linux"
        self._descriptor = -1
        self._folders: dict[int, str] = {}
        self._paths: set[str] = set()

    def cover(self, but: Collection[str]) -> None:
        """Start anew, with every folder but those."""
        earlier = self._folders.keys()
        if self._descriptor < 0:
            self._descriptor = _libc().inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            if self._descriptor < 0:
                self.close()
                return
            self._release = weakref.finalize(self, os.close, self._descriptor)
        self.touched()
        self._folders, waiting, most = {}, [""], _most_watches()
        for folder in waiting:
            if len(waiting) > most or (entries := self._watch(folder)) is None:
                self.close()
                return
            below = (it.name for it in entries if it.is_dir(follow_symlinks=False) and it.name != ".git")
            waiting += [path for name in below if (path := os.path.join(folder, name)) not in but]
        for watch in earlier - self._folders.keys():
            _libc().inotify_rm_watch(self._descriptor, watch)
        self._paths = set(self._folders.values())

    def covers(self, path: str) -> bool:
        return os.path.dirname(path) in self._paths

    def lose_track(self) -> None:
        self._paths = set()

    def touched(self) -> set[str] | None:
        """Since the last call. `None`, until the next `cover`, if there may be more."""
        found, arrived = set(), []
        for watch, what, name in self._events():
            if what & _OVERFLOW:
                self.lose_track()
            elif (folder := self._folders.get(watch)) is not None:
                path = os.path.join(folder, name)
                if what & (_GONE | _UNMOUNTED):
                    self.lose_track()
                elif what & _IS_FOLDER:
                    if path in self._paths or not name:
                        self.lose_track()
                    elif what & (_CREATE | _MOVED) and name not in self._dull:
                        arrived.append(path)
                elif name:
                    found.add(path)
        if arrived and self._paths:
            found |= self._take_in(arrived)
        return found if self._paths else None

    def close(self) -> None:
        if self._descriptor >= 0:
            self._release()
        self.usable, self._descriptor, self._folders, self._paths = False, -1, {}, set()

    def _watch(self, folder: str) -> list[os.DirEntry[str]] | None:
        """What is in it, listed once the watch stands; `None` if it is there and cannot be watched."""
        full, about = os.fsencode(self._root / folder), (ctypes.c_ulong * 32)()
        watch = _libc().inotify_add_watch(self._descriptor, full, _WANTED)
        if watch < 0 and folder and not os.path.lexists(full):
            return []
        if watch < 0 or _libc().statfs(full, about) or about[0] & 0xFFFFFFFF not in _LOCAL:
            return None
        self._folders[watch] = folder
        with suppress(OSError), os.scandir(self._root / folder) as entries:
            return list(entries)
        return []

    def _take_in(self, arrived: list[str]) -> set[str]:
        """Watch new folders, and name the files that are in them already. Many are left to the next `cover`."""
        files: set[str] = set()
        room = min(_MOST_ARRIVED, _most_watches() - len(self._folders))
        for folder in arrived:
            if os.path.basename(folder) == ".git" or (entries := self._watch(folder)) is None:
                break
            for it in entries:
                if not it.is_dir(follow_symlinks=False):
                    files.add(os.path.join(folder, it.name))
                elif it.name not in self._dull:
                    arrived.append(os.path.join(folder, it.name))
            if len(arrived) + len(files) > room:
                break
        else:
            self._paths = set(self._folders.values())
            return files
        self.lose_track()
        return set()

    def _events(self) -> list[tuple[int, int, str]]:
        events: list[tuple[int, int, str]] = []
        with suppress(BlockingIOError):
            while self._descriptor >= 0:
                if len(events) > 20_000:  # a job that never rests must not hold us here
                    return [(-1, _OVERFLOW, "")]
                read, at = os.read(self._descriptor, 2**16), 0
                while at < len(read):
                    watch, what, _, size = _EVENT.unpack_from(read, at)
                    at += _EVENT.size + size
                    events.append((watch, what, os.fsdecode(read[at - size : at].rstrip(b"\0"))))
        return events


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _most_watches() -> int:
    with suppress(OSError):
        return int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // _SHARE
    return 0
