"""Finding and signalling all that descends from this process. Without /proc it knows only process groups."""

import _signal as signal  # type: ignore[import-not-found]
import ctypes
import os
import sys
import time

JOB_VARIABLE = "STRIDE_JOB"
_SET_DUMPABLE, _SET_CHILD_SUBREAPER = 4, 36
_LONGEST_END = 2
"""Seconds to wait for a process that cannot be killed, such as one that `sudo` started with no sandbox."""
_groups: set[int] = set()


def adopt_orphans() -> None:
    """Also makes this process one that a command cannot attach to, or take files from."""
    if sys.platform == "linux":
        prctl = ctypes.CDLL(None).prctl
        prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        prctl(_SET_DUMPABLE, 0, 0, 0, 0)


def follow(leader: int) -> None:
    if sys.platform != "linux":
        _groups.add(leader)


def groups() -> set[int]:
    """Those that are followed and have a process left. Ask often: an empty one's number can go to a stranger."""
    for group in list(_groups):
        try:
            os.killpg(group, 0)
        except OSError:
            _groups.remove(group)
    return _groups


def descendants(leader: int | None = None, job: int | None = None) -> list[int]:
    """All of them, or those of one job: its leader's session, orphans that carry its mark, and all below those.

    Zombies too: a process is listed as one once its first thread has left, though others may run and have children.
    """
    if sys.platform != "linux":
        return [-group for group in groups() if leader in (None, group)]
    children: dict[int, list[tuple[int, int]]] = {}
    for name in os.listdir("/proc"):
        try:
            with open(f"/proc/{int(name)}/stat", "rb", 0) as stat:
                _, parent, _, session = stat.read(4096).rpartition(b")")[2].split()[:4]
        except (OSError, ValueError):
            continue
        children.setdefault(int(parent), []).append((int(name), int(session)))
    found = [pid for pid, session in children.get(os.getpid(), []) if leader in (None, session) or _marked(pid, job)]
    for pid in found:
        found += [child for child, _ in children.get(pid, [])]
    return found


def signal_each(pids: list[int], number: int) -> None:
    for pid in pids:
        try:
            os.kill(pid, number)
        except OSError:
            continue


def end(leader: int | None = None, job: int | None = None) -> None:
    """Stop them all first, so that none can fork its way out, and then kill them."""
    stopped: set[int] = set()
    for _ in range(100):
        if not (new := [pid for pid in descendants(leader, job) if pid not in stopped]):
            break
        signal_each(new, signal.SIGSTOP)
        stopped.update(new)
    signal_each(list(stopped), signal.SIGKILL)


def end_all() -> None:
    """Until the kernel says that no child is left. A look at /proc can miss a process whose parent ends meanwhile."""
    deadline = time.monotonic() + _LONGEST_END
    while time.monotonic() < deadline:
        end()
        time.sleep(0.001)
        try:
            while os.waitpid(-1, os.WNOHANG)[0]:
                continue
        except ChildProcessError:
            return


def _marked(pid: int, job: int | None) -> bool:
    try:
        with open(f"/proc/{pid}/environ", "rb") as environ:
            return f"{JOB_VARIABLE}={job}".encode() in environ.read().split(b"\0")
    except OSError:
        return False
