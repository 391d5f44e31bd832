"""The files that say which packages a project needs, and the usual way to install from each."""

import hashlib
import os
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from longstride.workspace.files import open_file

_INSTALLS = {
    "uv.lock": "uv sync --frozen --inexact",
    "poetry.lock": "poetry install",
    "pdm.lock": "pdm sync",
    "Pipfile.lock": "pipenv sync --dev",
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
    "yarn.lock": "yarn install --frozen-lockfile",
    "bun.lock": "bun install --frozen-lockfile",
    "package-lock.json": "npm ci",
    "Cargo.lock": "cargo fetch",
    "go.sum": "go mod download",
    "Gemfile.lock": "bundle install",
    "composer.lock": "composer install",
}
_MANIFESTS = {"pyproject.toml", "setup.py", "setup.cfg", "package.json", "Cargo.toml", "go.mod", "Gemfile"}
_REQUIREMENTS = re.compile(r"(^|/)requirements([^/]*|/[^/]+)\.txt$")


def digests(root: Path, names: Iterable[str]) -> dict[str, str]:
    """Of the lock files and manifests that are among `names` or at the top."""
    found = {}
    for name in {*names, *os.listdir(root)}:
        base = name.rpartition("/")[2]
        if base in _INSTALLS or base in _MANIFESTS or (name.endswith(".txt") and _REQUIREMENTS.search(name)):
            with suppress(OSError), open_file(root / name) as file:
                found[name] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return found


def install(root: Path, name: str) -> list[str] | None:
    """The words to run in the folder of the file `name`."""
    path = root / name
    if path.name in _INSTALLS:
        return _INSTALLS[path.name].split()
    # Only into an environment of the project's own: any other is the user's.
    venv = next((it for it in (".venv", "venv") if os.path.exists(path.parent / it / "pyvenv.cfg")), None)
    if not (venv and _REQUIREMENTS.search(name)):
        return None
    if os.path.exists(path.parent / venv / "bin/pip"):
        return [f"{venv}/bin/python", "-m", "pip", "install", "-r", path.name]
    return ["uv", "pip", "install", "-p", venv, "-r", path.name]


def command(name: str, words: list[str]) -> str:
    folder = os.path.dirname(name)
    return f"(cd {shlex.quote(f'./{folder}')} && {shlex.join(words)})" if folder else shlex.join(words)
