"""Where a path leads, links included."""

import os
from collections.abc import Sequence
from pathlib import Path

from longstride.policy.shell.script import Unknown

_LONGEST = 4096  # no system takes more, and resolving one is quadratic


def locate(path: str, cwd: str | None) -> str | None:
    """The absolute path, if it can be known. `..` stays in, since its meaning depends on links."""
    if isinstance(path, Unknown) or (cwd is None and not path.startswith("/")):
        return None
    return os.path.join(cwd or "/", path) if max(len(path), len(cwd or "")) <= _LONGEST else None


def under(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


class Roots:
    def __init__(self, roots: Sequence[Path]) -> None:
        self.real = [os.path.realpath(root) for root in roots]
        self._spellings = [*self.real, *map(os.path.abspath, roots)]

    def hold(self, path: str, cwd: str | None) -> bool:
        if (full := locate(path, cwd)) is None:
            return False
        # The spelling must be inside too: /proc/self/cwd resolves differently here and in the command's process.
        if not any(under(os.path.normpath(full), root) for root in self._spellings):
            return False
        real = os.path.realpath(full)
        return any(under(real, root) for root in self.real)

    def may_read(self, path: str, cwd: str | None) -> bool:
        return path in ("/dev/null", "/dev/stdin") or self.hold(path, cwd)
