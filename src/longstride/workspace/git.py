"""Our own calls to git, which run nothing that a repository configures."""

import os
import shutil
import subprocess
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import IO

from longstride.errors import StrideError, UsageError
from longstride.workspace.sandbox.lookup import system_program

# Settings on the command line win over every file. Callers use only plumbing that runs no filter.
_INERT = ("core.fsmonitor=false", "core.hooksPath=/dev/null", "protocol.allow=never", "gc.auto=0", "safe.directory=*")


class GitError(StrideError):
    pass


def program() -> str:
    if not (found := system_program("git") or shutil.which("git")):
        raise UsageError("Longstride needs git, which is not on PATH. Install it and try again.")
    return found


def _inert(args: Iterable[str | Path], env: Mapping[str, str]) -> tuple[list[str | Path], dict[str, str]]:
    """The command and its environment."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    clean |= {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "1", "GIT_NO_REPLACE_OBJECTS": "1"}
    settings = [word for setting in _INERT for word in ("-c", setting)]
    return [program(), *settings, *args], clean | dict(env)


def git(
    *args: str | Path, cwd: Path, env: Mapping[str, str] = {}, input: bytes = b"", ok: Collection[int] = (0,)
) -> bytes:
    command, env = _inert(args, env)
    # In its own session, so that Ctrl-C does not cut a snapshot short.
    done = subprocess.run(command, cwd=cwd, env=env, input=input, capture_output=True, start_new_session=True)
    if done.returncode not in ok:
        raise GitError(f"git {args[0]} failed in {cwd}: {done.stderr.decode(errors='replace').strip()[-500:]}")
    return done.stdout


def started(
    *args: str, cwd: Path, env: Mapping[str, str] = {}, stdin: int | IO[bytes] = subprocess.PIPE
) -> "subprocess.Popen[bytes]":
    """For input or output that may not fit in memory."""
    command, env = _inert(args, env)
    return subprocess.Popen(
        command,
        cwd=cwd,
        env=env,
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )


def only(git_dir: Path) -> dict[str, str]:
    """The environment for a git directory of ours, which no config of the user's or the machine's bears on."""
    return {"GIT_DIR": str(git_dir), "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


def commit_of(root: Path, name: str) -> str:
    """Empty if `name` names none."""
    found = git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}", cwd=root, ok=(0, 1, 128))
    return found.decode().strip()


def split(output: bytes) -> list[str]:
    """The names in `-z` output."""
    return [os.fsdecode(name) for name in output.split(b"\0") if name]


def joined(names: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(name) + b"\0" for name in names)


def read_blobs(names: Iterable[str], *, cwd: Path, env: Mapping[str, str] = {}) -> list[bytes]:
    output = git("cat-file", "--batch", cwd=cwd, env=env, input="".join(f"{name}\n" for name in names).encode())
    blobs, at = [], 0
    while at < len(output):
        start = output.index(b"\n", at) + 1
        header = output[at:start].split()
        if header[-1] == b"missing":
            raise GitError(f"Object {header[0].decode()} is missing from {cwd}. In a partial clone, fetch it first.")
        blobs.append(output[start : start + int(header[2])])
        at = start + int(header[2]) + 1
    return blobs
