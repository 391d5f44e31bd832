"""The files that say which packages a project needs, and the usual way to install from each."""

import hashlib
import os
import re
import shlex
import shutil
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
_SAMPLES = re.compile(r"(^|/)(_*fixtures?_*|testdata|examples?|templates?|docs?|vendor|third_party)/")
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


def install(root: Path, name: str, path: str | None) -> str | None:
    """The command that installs from the file `name`, if its tool is on the `path`."""
    folder, base = os.path.split(name)
    if _SAMPLES.search(name):
        return None
    if base in _INSTALLS and shutil.which(_INSTALLS[base].split()[0], path=path):
        return f"(cd {shlex.quote(f'./{folder}')} && {_INSTALLS[base]})" if folder else _INSTALLS[base]
    # Only into an environment of the project's own: any other is the user's.
    near = (above / it for above in Path(name).parents for it in (".venv", "venv"))
    if not (
        _REQUIREMENTS.search(name) and (venv := next((it for it in near if (root / it / "pyvenv.cfg").exists()), None))
    ):
        return None
    if (root / venv / "bin/pip").exists():
        return shlex.join([f"{venv}/bin/python", "-m", "pip", "install", "-r", name])
    return (
        shlex.join(["uv", "pip", "install", "-p", f"./{venv}", "-r", name]) if shutil.which("uv", path=path) else None
    )
