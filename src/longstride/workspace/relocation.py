"""Pointing what names one folder at another, so that a checkout is tested and not the workspace that it copies."""

import functools
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Move:
    source: Path
    target: Path

    def text(self, text: str) -> str:
        if str(self.source) not in text:
            return text
        return self._pattern.sub(lambda _: str(self.target), text)

    def command(self, command: str) -> str:
        """As `text`, but the new path is quoted as its place in the command needs."""

        def spelt(found: re.Match[str]) -> str:
            before = re.sub(r"""(?s)\\.|'[^']*'|"(\\.|[^"\\])*"|(['"]).*""", r"\2", command[: found.start()])
            if before.endswith("'"):
                return str(self.target).replace("'", r"'\''")
            return re.sub(r'[$`"\\]' if before.endswith('"') else r"[^\w/.+@-]", r"\\\g<0>", str(self.target))

        return self._pattern.sub(spelt, command)

    def path(self, path: Path) -> Path:
        return self.target / path.relative_to(self.source) if path.is_relative_to(self.source) else path

    def environ(self, environ: Mapping[str, str], environments: Iterable[Path]) -> dict[str, str]:
        """What is installed as editable in those Python `environments` is imported from the target."""
        moved = {name: self.text(value) for name, value in environ.items()}
        paths = [*moved.get("PYTHONPATH", "").split(os.pathsep), *map(self.text, self._editable(environments))]
        if imports := os.pathsep.join(filter(None, dict.fromkeys(paths))):
            moved["PYTHONPATH"] = imports
        return moved

    def both(self, command: str, environ: Mapping[str, str], *, mirrored: bool) -> tuple[str, dict[str, str]]:
        """Where the target is `mirrored` at the source, a command is right as it stands."""
        return command if mirrored else self.command(command), self.environ(environ, named_in(command))

    @property
    def _pattern(self) -> re.Pattern[str]:
        """The whole path, also after an option such as -I, and not the end or the start of a longer one."""
        return re.compile(rf"(?:(?<![\w.~*)}}-])|(?<=\s-[A-Z])){re.escape(str(self.source))}(?![\w.-])")

    def _editable(self, environments: Iterable[Path]) -> list[str]:
        found: list[str] = []
        for prefix in dict.fromkeys(environments):
            for packages in prefix.glob("lib/python*/*-packages"):
                with suppress(OSError):
                    found += _editable(self.source, packages, packages.stat().st_mtime_ns)
        return found


def activated(environ: Mapping[str, str]) -> list[Path]:
    """Where the Python environments may be that a command finds without naming them."""
    found = [Path(folder).parent for folder in environ.get("PATH", "").split(os.pathsep) if os.path.isabs(folder)]
    return found + [Path(environ[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if environ.get(name)]


def named_in(command: str) -> list[Path]:
    return [Path(prefix) for prefix in re.findall(r"""(?<![^\s'"=;&|(])(/[^\s'";&|]{1,1000})/bin/""", command)]


@functools.cache
def _editable(root: Path, packages: Path, _changed: int) -> list[str]:
    """The folders in `root` that editable installs put on Python's path."""
    inside = re.escape(str(root))
    found: list[str] = []
    for name in sorted(os.listdir(packages)):
        if name.endswith(".pth"):
            found += re.findall(rf"(?m)^{inside}(?:/.*)?$", _text(packages / name))
        elif re.fullmatch(r"_.*editable.*\.py", name):
            modules = re.findall(rf"""['"]({inside}/[^'"]*?)(?:/__init__\.py)?['"]""", _text(packages / name))
            found += map(os.path.dirname, modules)
    return found


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if os.path.isfile(path) and os.access(path, os.R_OK) else ""
