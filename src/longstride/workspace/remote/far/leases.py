"""The first thing that runs on the other machine: it leases a folder, puts the rest of our code there, and starts it.

A lease is a file beside its folder. Whoever works there locks it, and its time is when it expires.
This runs before any of our code can be imported.
"""

import fcntl
import hashlib
import itertools
import json
import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

_LONGEST_SLEEP = 60


class Lease:
    def __init__(self, base: Path, name: str, holder: str, seconds: float) -> None:
        """The first folder of that name that is free, or that `holder` itself had on a connection since lost."""
        self._holder, self._seconds = holder, seconds
        for number in itertools.count():
            self.folder = base / f"{name}-{number}"
            self._path, self._recall = self.folder.with_suffix(".lease"), self.folder / "recalled"
            if self._take():
                return

    def renew(self) -> None:
        os.utime(self._file, (time.time() + self._seconds,) * 2)

    @property
    def recalled(self) -> bool:
        return self._recall.exists()

    def _take(self) -> bool:
        for _ in range(400):
            self._file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
            if _lock(self._file, self._path):
                os.ftruncate(self._file, 0)
                os.write(self._file, self._holder.encode())
                self.renew()
                self.folder.mkdir(exist_ok=True)
                with suppress(FileNotFoundError):
                    self._recall.unlink()
                return True
            holder = os.read(self._file, 100).decode()
            os.close(self._file)
            if holder not in (self._holder, ""):
                break
            with suppress(FileNotFoundError):
                self._recall.touch()
            time.sleep(0.05)
        return False


def main(plan: dict[str, Any]) -> None:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "longstride-remote")
    try:
        base.mkdir(mode=0o700, parents=True, exist_ok=True)
        lease = Lease(base.resolve(), plan["name"], plan["holder"], plan["lease"])
        _leave_a_janitor(base)
        sys.path.insert(0, str(_unpack(plan["sources"], lease.folder / "code")))
    except OSError as error:
        sys.exit(f"It cannot keep files in {base}: {error.strerror}. Set XDG_CACHE_HOME there to another folder.")
    from longstride.workspace.remote.far import server

    server.main(lease)


def _unpack(sources: dict[str, str], folder: Path) -> Path:
    version = folder / hashlib.sha256(json.dumps(sources).encode()).hexdigest()
    if not version.exists():
        shutil.rmtree(folder, ignore_errors=True)
        for name, text in sources.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text, "utf-8")
        version.touch()
    return folder


def _lock(file: int, path: Path) -> bool:
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(file), path.stat())
    return False


def _leave_a_janitor(base: Path) -> None:
    """One process an account outlasts the connections, until no lease is left."""
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        os.setsid()
        if not os.fork():
            os.chdir("/")
            for file in range(3):
                os.dup2(os.open(os.devnull, os.O_RDWR), file)
            os.closerange(3, 4096)
            # It looks again once it has let go, since a new one may have found it at work just as it was done.
            while any(base.glob("*.lease")):
                with open(base / "janitor", "a") as post:
                    if not _lock(post.fileno(), base / "janitor"):
                        break
                    post.truncate(0)
                    print(os.getpid(), file=post, flush=True)
                    while waits := [wait for path in base.glob("*.lease") if (wait := _sweep(path))]:
                        time.sleep(min(*waits, _LONGEST_SLEEP))
    finally:
        os._exit(0)


def _sweep(lease: Path) -> float:
    """Removes the folder if its lease has expired; otherwise gives the seconds until it may have."""
    with suppress(FileNotFoundError), open(lease, "r+") as file:
        left = os.fstat(file.fileno()).st_mtime - time.time()
        if left > 0 or not _lock(file.fileno(), lease) or lease.stat().st_mtime > time.time():
            return max(left, 1)
        file.truncate(0)
        for folder, names, _ in os.walk(lease.with_suffix("")):
            for name in names:
                with suppress(OSError):
                    if not os.path.islink(below := os.path.join(folder, name)):
                        os.chmod(below, 0o700)
        shutil.rmtree(lease.with_suffix(""), ignore_errors=True)
        lease.unlink()
    return 0
