"""Finding programs that run outside the sandbox.

PATH often leads into a workspace, as it does with a virtual environment, and there the agent can put any program.
"""

import functools
import os
from collections.abc import Collection, Mapping
from pathlib import Path

from longstride.home import user_folder

_SYSTEM = (
    "/usr/bin",
    "/bin",
    "/usr/local/bin",
    "/opt/homebrew/bin",
    "/opt/local/bin",
    "/home/linuxbrew/.linuxbrew/bin",
)
_STORES = ("/nix/store/", "/gnu/store/")


def path_outside(roots: Collection[Path], environ: Mapping[str, str]) -> str:
    """PATH, without the folders in `roots`, or those that depend on where a program starts."""
    user = user_folder(environ).resolve()
    roots = [it for it in roots if not user.is_relative_to(it)]  # such a workspace is only ever read
    folders = [Path(it) for it in os.get_exec_path(environ) if os.path.isabs(it)]
    return os.pathsep.join(str(it) for it in folders if not any(map(it.resolve().is_relative_to, roots)))


def system_program(name: str) -> str | None:
    """The first on PATH that is in one of the system's own folders. For a caller that knows of no workspace."""
    return _in_the_system(name, os.environ.get("PATH", os.defpath))


@functools.lru_cache(16)
def _in_the_system(name: str, path: str) -> str | None:
    for folder in path.split(os.pathsep):
        if os.access(f"{folder}/{name}", os.X_OK):
            real = os.path.realpath(folder)
            if real in _SYSTEM or real.startswith(_STORES):
                return f"{real}/{name}"
    return None
