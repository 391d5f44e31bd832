"""One run of one check: where things are, and the ways to get our code into its processes."""

import os
import posixpath
import re
import shlex
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import resources
from pathlib import Path

from longstride.proof.runners import untrusted
from longstride.proof.runners.calls import Trace, trace
from longstride.workspace import caches


@dataclass(frozen=True)
class Away:
    """A run on another machine."""

    folder: Path
    """Here: its `report` is sent there before the run, and comes back with the files that were `written`."""
    programs: Collection[str]


@dataclass
class Run:
    command: str
    root: Path
    cwd: Path
    files: Path
    folder: Path
    cache: Path
    environ: dict[str, str]
    only: Sequence[str]
    away: Away | None = None
    crates: list[str] | None = None
    """The tree's own packages, if cargo may be run."""
    faults: list[str] = field(default_factory=list)
    """Of evidence that could not be read."""

    def here(self, path: Path) -> Path:
        """Where we can reach a path in `folder`."""
        return self.away.folder / "report" / path.relative_to(self.folder) if self.away else path

    @property
    def written(self) -> Path:
        """Where we can read the files that the run wrote in the tree."""
        return self.away.folder / "written" if self.away else self.files

    @cached_property
    def trace(self) -> Trace:
        return trace([self.command], cwd=self.relative(str(self.cwd)) or "", read=self.read)

    def read(self, path: str) -> bytes | None:
        return untrusted.read(self.files / path, inside=self.files)

    def text(self, path: str) -> str:
        return (self.read(path) or b"").decode(errors="replace")

    @cached_property
    def _roots(self) -> list[str]:
        return sorted({str(self.root), os.path.realpath(self.root)}, key=len, reverse=True)

    def relative(self, path: str) -> str | None:
        """A path as the command saw it, from the root; None if it lies outside."""
        path = posixpath.normpath(path)
        for root in self._roots:
            if path == root or path.startswith(root + "/"):
                return path[len(root) + 1 :]
        return None

    def portable(self, text: str) -> str:
        """Without the paths that differ from one run to the next."""
        for root in self._roots:
            text = text.replace(root + "/", "").replace(root, ".")
        return text.replace(str(self.folder), "…")

    def install(self, name: str, folder: str) -> Path:
        """Copies one of `injected/` to where the sandbox can see it."""
        target = self.here(self.folder / folder / name)
        target.parent.mkdir(exist_ok=True)
        target.write_bytes((resources.files(__package__) / "injected" / f"{name}.in").read_bytes())
        target.chmod(0o755)
        return self.folder / folder / name

    def replaces(self, variable: str) -> bool:
        """Whether the command or a recipe may set this variable without keeping what it held."""
        setting = re.compile(rf"\b{variable}\s*[:?]?=(?!\s*\S*\$[{{(]?{variable})|\b(?:unset|-u)\s+{variable}\b")
        return any(map(setting.search, self.trace.texts))

    def shim(self, programs: Iterable[str], script: str) -> None:
        """Puts a shell script in the place of programs on the PATH. In it, `$real` is the program."""
        folder, path = self.folder / "bin", self.environ.get("PATH", os.defpath)
        for program in programs:
            if not (program in self.away.programs if self.away else shutil.which(program, path=path)):
                continue
            self.here(folder).mkdir(exist_ok=True)
            self.here(folder / program).write_text(_SHIM.format(program=shlex.quote(program), script=script))
            self.here(folder / program).chmod(0o755)
            if str(folder) not in path.split(os.pathsep):
                path = self.environ["PATH"] = f"{folder}{os.pathsep}{path}"

    def evidence(self, suffix: str) -> Iterator[Iterator[str]]:
        """The lines of each file that our injected code left."""
        for path in caches.entries(self.here(self.folder / "events")):
            if path.suffix != suffix:
                continue
            if fault := untrusted.oversized(path, "A test runner's report"):
                self.faults.append(fault)
            else:
                yield untrusted.lines(path, inside=self.here(self.folder))


# The program is looked up when it is called, since a recipe may have changed the PATH. Only folders after ours are
# searched, so that a version manager's own shim, or ours from an outer run, cannot send us round in a circle.
_SHIM = """#!/bin/sh
real= rest=:$PATH:
rest=${{rest#*:"${{0%/*}}":}}
while [ -n "$rest" ] && [ -z "$real" ]; do
    candidate=${{rest%%:*}}/{program} rest=${{rest#*:}}
    if [ -f "$candidate" ] && [ -x "$candidate" ] && ! [ "$candidate" -ef "$0" ]; then real=$candidate; fi
done
[ -n "$real" ] || {{ echo {program}: not found >&2; exit 127; }}
{script}
"""
