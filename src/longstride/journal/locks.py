"""Who is alive on this machine. The kernel frees a file's lock however its process dies."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from longstride.home import Home


@contextmanager
def hold(home: Home, name: str) -> Iterator[bool]:
    """Gives whether it is ours. One who only asks `is_held` is waited for."""
    for _ in range(200):
        with home.lock(name, wait=False) as ours:
            if ours:
                yield True
                return
        if is_held(home, name):
            break
        time.sleep(0.005)
    yield False


def is_held(home: Home, name: str) -> bool:
    return _locked(home.state / "locks" / name)


@contextmanager
def presence(home: Home, group: str, name: str) -> Iterator[None]:
    folder = home.folder("runners")
    with open(draft := folder / f".{os.urandom(5).hex()}", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        path = draft.rename(folder / f"{group}-{name}")
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def present(home: Home, group: str) -> set[str]:
    alive = set()
    for path in (home.state / "runners").glob(f"{group}-*"):
        if _locked(path):
            alive.add(path.name.removeprefix(f"{group}-"))
        else:
            path.unlink(missing_ok=True)
    return alive


def _locked(path: Path) -> bool:
    with suppress(FileNotFoundError), open(path) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
