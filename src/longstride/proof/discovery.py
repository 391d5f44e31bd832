"""With no check declared: the project's own test command, for each package that a change touched."""

import json
import os
import posixpath
import re
import shlex
import shutil
from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from longstride.proof.protection import Files, layouts, rust
from longstride.proof.protection.files import text
from longstride.proof.runners.calls import ancestors, package_scripts

_PYTHON_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "pytest.ini", "pytest.toml", "tox.ini", "manage.py")
_PYTHON_TEST = re.compile(r"(?:^|/)(?:test_\w*|\w+_test|tests?)\.py$")
_NEEDS_PYTEST = re.compile(r"^(?:import pytest|from pytest|(?:async )?def test|class Test\w*(?:\(\))?:)", re.M)
_LOCK_FILES = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "package-lock.json": "npm",
}


@dataclass(frozen=True)
class _Package:
    """A folder that may be a package, as it was at the start."""

    folder: str
    root: Path
    base: Files
    paths: frozenset[str]
    in_order: Sequence[str]
    environ: Mapping[str, str]
    programs: Collection[str] | None
    """Those of the other machine, if the checks run on one."""

    def has(self, name: str) -> bool:
        return posixpath.join(self.folder, name) in self.paths

    def text(self, name: str) -> str:
        return text(self.base, posixpath.join(self.folder, name)) if self.has(name) else ""

    def files(self, ending: str) -> list[str]:
        prefix = posixpath.join(self.folder, "")
        first, last = (bisect_left(self.in_order, prefix + end) for end in ("", "\U0010ffff"))
        own = (path for path in self.in_order[first:last] if path.endswith(ending))
        return [path.removeprefix(prefix) for path in own if not layouts.is_installed(path)]


def find_checks(
    root: Path,
    cwd: Path,
    changed: Sequence[str],
    base: Files,
    environ: Mapping[str, str],
    programs: Collection[str] | None = None,
) -> list[str]:
    """Each can be run from `cwd`. They come from `base`, so the work cannot choose its own judge."""
    paths, in_order = frozenset(base.paths), sorted(base.paths)

    @cache
    def command(find: Finder, folder: str) -> str | None:
        # A manifest inside a folder of tests belongs to a sample, not to the project.
        package = _Package(folder, root, base, paths, in_order, environ, programs)
        if layouts.is_test(folder) or not (found := find(package)):
            return None
        way = os.path.relpath(root / folder, cwd)
        return found if way == "." else f"cd {shlex.quote('./' + way if way.startswith('-') else way)} && {found}"

    checks = []
    for path in changed:
        folders = list(ancestors(posixpath.dirname(path)))
        # A file's own language comes first, however far up its package is.
        own = [find for find, endings in _FINDERS.items() if path.endswith(endings)]
        tries = [
            (find, folder)
            for finders in ([*own, _make] if own else [], _FINDERS)
            for folder in folders
            for find in finders
        ]
        checks.append(next(filter(None, (command(find, folder) for find, folder in tries)), None))
    return list(dict.fromkeys(filter(None, checks)))


def _python(package: _Package) -> str | None:
    if package.folder and not any(map(package.has, _PYTHON_MANIFESTS)):
        return None
    tests = [path for path in package.files(".py") if _PYTHON_TEST.search(path)]
    if not tests or not (python := _interpreter(package)):
        return None
    configured = package.has("pytest.ini") or any("pytest" in package.text(name) for name in _PYTHON_MANIFESTS)
    if not configured and package.has("manage.py"):
        return f"{python} manage.py test"
    sources = [package.text(path) for path in tests[:50]]
    if configured or package.files("conftest.py") or any(map(_NEEDS_PYTEST.search, sources)):
        # pytest does not look for Django's tests.py, nor for a lone test.py.
        unseen = [path for path in tests if posixpath.basename(path) in ("test.py", "tests.py")]
        return f"{python} -m pytest -q {shlex.join(unseen if unseen == tests and not configured else [])}".strip()
    if not any("TestCase" in source for source in sources):
        return None
    top = posixpath.commonpath([posixpath.dirname(path) for path in tests])
    importable = all(package.has(f"{folder}/__init__.py") for folder in ancestors(top) if folder)
    start = "" if importable else f" -s {shlex.quote(top)}"
    pattern = "" if all(posixpath.basename(path).startswith("test") for path in tests) else " -p '*test*.py'"
    return f"{python} -m unittest discover{start}{pattern}"


def _interpreter(package: _Package) -> str | None:
    for folder in ancestors(package.folder):
        for name in (".venv", "venv"):
            python = package.root / (own := posixpath.join(folder, name, "bin/python"))
            if own in package.programs if package.programs else os.access(python, os.X_OK):
                return shlex.quote(os.path.relpath(python, package.root / package.folder))
    path = package.environ.get("PATH", os.defpath)
    names = ("python", "python3")
    return next(
        (it for it in names if (it in package.programs if package.programs else shutil.which(it, path=path))), None
    )


def _node(package: _Package) -> str | None:
    if not (script := package_scripts(package.text("package.json").encode()).get("test", "").strip()):
        return None
    manager = _package_manager(package)
    command = "bun run test" if manager == "bun" else f"{manager} test"
    last = re.split(r"&&|;", script)[-1]
    if re.search(r"\b(?:jest|vitest)\b", last) and not any(map(layouts.is_test, package.files(""))):
        return None
    if re.search(r"\bvitest\b", last):
        options = "" if re.search(r"\bvitest run\b|--run\b|--no-watch|--watch=false", last) else "--run"
    elif re.search(r"\b(?:react-scripts|craco|react-app-rewired) test\b", last):
        options = "--watchAll=false"
    elif re.search(r"\bng test\b", last):
        options = "--watch=false"
    elif watching := re.search(r"--watch(?:All)?(?![\w=-])", script):
        if not re.search(r"\bjest\b.*--watch", last):
            return None  # it would never end, and we know no way to say so
        options = f"{watching[0]}=false"
    else:
        options = ""
    return f"{command}{' --' if manager == 'npm' else ''} {options}" if options else command


def _package_manager(package: _Package) -> str:
    for folder in ancestors(package.folder):
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            if (manifest := posixpath.join(folder, "package.json")) in package.paths:
                declared = str(json.loads(text(package.base, manifest))["packageManager"]).partition("@")[0]
                if declared in _LOCK_FILES.values():
                    return declared
        for name, manager in _LOCK_FILES.items():
            if posixpath.join(folder, name) in package.paths:
                return manager
    return "npm"


def _go(package: _Package) -> str | None:
    return "go test ./..." if package.has("go.mod") and package.files("_test.go") else None


def _cargo(package: _Package) -> str | None:
    def tests(path: str) -> bool:
        source = package.text(path)
        return layouts.is_test(path) or "/// ```" in source or rust.has_tests(source.encode())

    if not package.has("Cargo.toml") or not any(map(tests, package.files(".rs"))):
        return None
    # Otherwise an old failure in one test program would hide new ones in the next.
    return "cargo test --no-fail-fast"


def _make(package: _Package) -> str | None:
    name = next(filter(package.has, ("GNUmakefile", "makefile", "Makefile")), "Makefile")
    rules = re.findall(r"^([\w.-][\w. -]*):(?!=)", package.text(name), re.M)
    return "make test" if any("test" in targets.split() for targets in rules) else None


Finder = Callable[[_Package], str | None]

_FINDERS: dict[Finder, tuple[str, ...]] = {
    _python: (".py", ".pyi", "pyproject.toml"),
    _node: (".js", ".jsx", ".cjs", ".mjs", ".ts", ".tsx", ".cts", ".mts", ".vue", ".svelte", "package.json"),
    _go: (".go", "go.mod", "go.sum"),
    _cargo: (".rs", "Cargo.toml", "Cargo.lock"),
    _make: (".c", ".h", ".cc", ".cpp", ".sh"),
}
