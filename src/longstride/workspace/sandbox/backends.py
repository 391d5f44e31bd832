"""Choosing a back end, and saying what it holds."""

import os
import sys
from pathlib import Path

from longstride.errors import UsageError
from longstride.settings import Backend
from longstride.workspace.sandbox import bubblewrap, seatbelt
from longstride.workspace.sandbox.inside import landlock, loopback
from longstride.workspace.sandbox.rules import TMP, Access, Rules

_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm")


def fault(backend: Backend) -> str | None:
    """Why a back end cannot run here, if it cannot."""
    if backend is Backend.BUBBLEWRAP:
        return bubblewrap.fault()
    if backend is Backend.LANDLOCK:
        if landlock.version() < 2:  # under the first version no file can move between folders
            return "the kernel has no Landlock, or one from before Linux 5.19"
        return None if os.uname().machine in loopback.MACHINES else "only x86-64 and arm64 are supported"
    if backend is Backend.SEATBELT:
        return None if os.path.exists(seatbelt.PROGRAM) else "it exists on macOS alone"
    return None


def choose(wanted: str | None, root: Path) -> Backend:
    """For this machine. Where `wanted` is the address of another, this one has the best that works."""
    if wanted and "://" not in wanted:
        if cause := fault(Backend(wanted)):
            raise UsageError(f"The {wanted} sandbox cannot run here: {cause}. `stride doctor` shows what can.")
        return Backend(wanted)
    order = [Backend.SEATBELT] if sys.platform == "darwin" else [Backend.BUBBLEWRAP, Backend.LANDLOCK]
    if _borrowed(root):
        order.reverse()
    return next((backend for backend in order if not fault(backend)), Backend.NONE)


def gaps(backend: Backend) -> list[str]:
    """What this back end, on this machine, does not stop."""
    if backend is Backend.NONE:
        return ["commands run with all of your own rights"]
    if backend is Backend.SEATBELT:
        return ["services on loopback can be reached", "a process that detaches itself can outlive the run"]
    if backend is Backend.BUBBLEWRAP:
        return []
    abi = landlock.version()
    return [
        "git's hooks and config are put back after a command, not locked during it",
        "/tmp is shared; outside files' modes and times, and other processes' limits, can be changed",
        "your terminals can be read and written",
        "file names in credential folders, and other processes' command lines, can be read",
        "loopback services that start after the run can be reached"
        if abi >= landlock.PORTS_SINCE
        else "loopback services can be reached (Linux 6.7 closes them)",
        *["outside files can be truncated (Linux 6.2 stops that)"] * (abi < 3),
        *["your other processes can be signalled (Linux 6.12 stops that)"] * (abi < landlock.SIGNALS_SINCE),
        *["Unix sockets, such as Docker's, can be reached"] * (abi < landlock.UNIX_SOCKETS_SINCE),
    ]


def wrapper(backend: Backend, rules: Rules, scratch: Path) -> list[str]:
    """The words that go before the executor's own command."""
    if backend is Backend.BUBBLEWRAP:
        return bubblewrap.arguments(rules, scratch)
    return seatbelt.arguments(rules, scratch) if backend is Backend.SEATBELT else []


def landlock_plan(rules: Rules, scratch: Path) -> dict[str, object]:
    # A grant covers all that is below it, so /tmp is shared only when nothing in it is meant to be out of reach.
    guarded = [path for path in rules.paths if TMP in path.parents and os.path.exists(path)]
    write = [*rules.having(Access.WRITE), scratch, *(Path("/dev", name) for name in _DEVICES), *[TMP] * (not guarded)]
    return {
        "read": list(map(str, rules.having(Access.READ))),
        "write": list(map(str, write)),
        "hidden": ["/dev", *(str(path) for path in rules.having(Access.HIDDEN) if os.path.exists(path))],
        "sockets": list(map(str, rules.sockets)),
        "ports": rules.ports,
        "owner_rights": any(map(_borrowed, rules.paths)),
    }


def _borrowed(path: Path) -> bool:
    """Whether we are root in another user's folder, where a root with no capabilities could not work."""
    return os.geteuid() == 0 and os.path.exists(path) and path.stat().st_uid != 0
