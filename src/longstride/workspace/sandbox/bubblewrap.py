"""Rules as arguments to bubblewrap."""

import functools
import os
import stat
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from longstride.workspace.relocation import Move
from longstride.workspace.sandbox.lookup import system_program
from longstride.workspace.sandbox.rules import PACKAGE, TMP, Access, Mount, Rules

# As process 1 the executor cannot be killed from inside, and the kernel ends everything when it leaves.
_BASE = "--unshare-all --as-pid-1 --new-session --cap-drop ALL --ro-bind / / --dev /dev --proc /proc".split()  # noqa: SIM905


@functools.cache
def fault(*extra: str) -> str | None:
    """Why bubblewrap cannot run here, if it cannot."""
    if not (program := system_program("bwrap")):
        return "bubblewrap is not installed as a system package"
    try:
        command = [program, *_BASE, *extra, program, "--version"]  # whatever else it ran, PATH would choose
        tried = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=10)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (tried.stderr.decode(errors="replace").strip() or "bwrap failed") if tried.returncode else None


def has_overlays() -> bool:
    return fault("--overlay-src", "/usr/bin", "--tmp-overlay", "/usr/bin") is None


def arguments(rules: Rules, scratch: Path) -> list[str]:
    rules = rules.showing([Path(sys.base_prefix).resolve(), PACKAGE])  # the executor runs from these
    own = {Path("/run"): Access.HIDDEN, **dict.fromkeys(_sockets_in_view(rules), Access.HIDDEN), **rules.paths}
    own |= dict.fromkeys(rules.sockets, Access.READ)
    mounts = [Mount(scratch, TMP, Access.WRITE)]
    mounts += [Mount(path, path, access) for path, access in own.items() if os.path.exists(path)]
    mounts += rules.mounts
    if mirror := rules.mirror:
        back = Move(mirror.target, mirror.source)
        mounts = [it for it in mounts if not it.target.is_relative_to(mirror.source)]
        mounts += [replace(it, target=back.path(it.target)) for it in mounts if it.target.is_relative_to(back.source)]
    words, sealed = [system_program("bwrap") or "/usr/bin/bwrap", *_BASE], []
    for mount in sorted(mounts, key=lambda mount: len(mount.target.parts)):
        source, target = str(mount.source), str(mount.target)
        if mount.overlay:
            words += ["--overlay-src", source, "--tmp-overlay", target]
        elif mount.access is not Access.HIDDEN:
            words += ["--bind" if mount.access is Access.WRITE else "--ro-bind", source, target]
        elif mount.source.is_dir():
            words += ["--tmpfs", target]
            sealed += ["--remount-ro", target]
        else:
            words += ["--ro-bind", os.devnull, target]
    return [*words, *sealed, "--chdir", "/", "--"]


def _sockets_in_view(rules: Rules) -> list[Path]:
    """A Unix socket can be connected to on a read-only mount, so each that is listening now is covered."""
    lines = Path("/proc/net/unix").read_text(errors="surrogateescape").splitlines()
    found = []
    for name in {row[7] for row in (line.split(None, 7) for line in lines) if row[7:] and row[7].startswith("/")}:
        path = Path(name).resolve()
        replaced = any(path.is_relative_to(top) for top in (TMP, "/run", "/dev")) and not rules.stated(path)
        try:
            if not replaced and rules.access(path) is Access.READ and stat.S_ISSOCK(path.stat().st_mode):
                found += [path] if all(map(_can_enter, path.parents)) else []
        except OSError:
            continue
    return found


def _can_enter(folder: Path) -> bool:
    """Without root's rights, which neither bubblewrap nor a command has over another user's files."""
    it = folder.stat()
    ours = it.st_gid in (os.getegid(), *os.getgroups())
    return bool(it.st_mode & (0o100 if it.st_uid == os.geteuid() else 0o010 if ours else 0o001))
