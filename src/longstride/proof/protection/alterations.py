"""The rules: for each changed file, whether it is protected, and what goes back."""

import posixpath
import re
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from longstride.proof.protection import layouts, manifests, named, reach, rust
from longstride.proof.protection.files import Files, text
from longstride.proof.runners.calls import package_scripts, trace

_PYTHON_MODULE = re.compile(
    r"(?:(.*)/)?(\w+)(?:/__init__|/__main__)(?:\.[\w-]+)?\.(?:pyc?|so)|(?:(.*)/)?(\w+)(?:\.[\w-]+)?\.(?:pyc?|so)"
)
_TEST_MODULE = re.compile(r"(?:^|/)(?:test\w*\.py|\w+_test\.(?:py|go))$")


@dataclass(frozen=True)
class Alteration:
    """`original` is what the file must hold in the run with the original tests; None if it must be absent.

    `kind` is "test", "settings", "recipe" or "protected". It is "added" for a new test file, which alters nothing but
    must sit that run out, since it may need what goes back.
    """

    path: str
    kind: str
    original: bytes | None


@dataclass(frozen=True)
class _Base:
    """Knows quickly what it holds, and is never asked for anything else."""

    paths: frozenset[str]
    files: Files

    def read(self, path: str) -> bytes | None:
        return self.files.read(path) if path in self.paths else None


class Protection:
    """`cwd` is where the checks start, from the root. The globs are gitignore's, and `unprotect` wins."""

    def __init__(
        self, base: Files, *, checks: Sequence[str], cwd: str, protect: Sequence[str], unprotect: Sequence[str]
    ) -> None:
        self._base = _Base(frozenset(base.paths), base)
        self._protected = layouts.matcher(protect)
        self._unprotected = layouts.matcher(unprotect)
        self._trace = trace(checks, cwd=cwd, read=self._base.read)
        programs = {name for call in self._trace.calls for name in (call.program, " ".join(call.words[:2]))}
        # These run tools that no recipe of ours names.
        runs_any = bool(programs & {"pre-commit", "tox", "nox"})
        self._tools = {name: tool for name, tool in layouts.TOOLS.items() if runs_any or name in programs}
        self._is_tool_settings = layouts.matcher(name for tool in self._tools.values() for name in tool.files.split())
        self._recipes = named.recipes(self._trace, self._base)
        self._named_tests = named.tests(self._trace)
        self._expected_outputs = named.expected_outputs(self._trace) & self._base.paths

    def unprotected(self, path: str) -> bool:
        return self._unprotected(path)

    def alterations(self, now: Files, changed: Collection[str]) -> list[Alteration]:
        """Among the paths that were added, modified or deleted."""
        found = [one for path in sorted(changed) if not self.unprotected(path) and (one := self._judge(path, now))]
        return found if any(one.kind != "added" for one in found) else []

    def newcomers(self, changed: Collection[str]) -> list[str]:
        """New test files that run in one process with old ones. Only a run without them shows what they do to those."""

        def process(path: str) -> str:
            return posixpath.dirname(path) if path.endswith(".go") else ".py"

        old = {process(path) for path in self._base.paths if _TEST_MODULE.search(path)}
        new = (path for path in changed if path not in self._base.paths and _TEST_MODULE.search(path))
        return sorted(
            it for it in new if process(it) in old and it not in self._named_tests and not self.unprotected(it)
        )

    def _judge(self, path: str, now: Files) -> Alteration | None:
        name, existed = posixpath.basename(path), path in self._base.paths
        if self._protected(path):
            kind = "protected"
        elif layouts.is_hook(path):
            kind = "settings"
        elif layouts.is_installed(path):
            return Alteration(path, "settings", self._base.read(path)) if self._hooks_python(path, now) else None
        elif path in self._recipes and not layouts.is_test(path):
            kind = "recipe"
        elif name in manifests.NAMES and not (existed and self._is_fixture(path)):
            return self._manifest(path, now)
        elif self._is_settings(path, now):
            kind = "settings"
        elif self._is_test(path) and existed:
            kind = "test"
        elif self._is_test(path):
            kind = "settings" if self._had_tests and reach.reaches_other_tests(path, text(now, path)) else "added"
            if kind == "added" and path in self._named_tests:
                return None  # the check would fail without it
        elif name.endswith(".rs") and existed:
            return self._rust(path, now)
        elif self._had_tests and reach.newly_grips_runner(path, self._base, now):
            kind = "settings"
        else:
            return None
        return Alteration(path, kind, self._base.read(path))

    def _is_test(self, path: str) -> bool:
        by_name = layouts.is_test(path) or self._is_declared_test(path)
        return by_name or path in self._named_tests or path in self._expected_outputs

    def _is_fixture(self, manifest: str) -> bool:
        """A sample project among the tests, as opposed to a package of tests that has dependencies of its own."""
        return layouts.is_test(posixpath.dirname(manifest))

    @cached_property
    def _is_declared_test(self) -> layouts.Matcher:
        return layouts.matcher(named.test_patterns(self._base))

    @cached_property
    def _named_settings(self) -> set[str]:
        return named.settings(self._trace, self._base)

    @cached_property
    def _had_tests(self) -> bool:
        """Where there was no test, new settings have nothing to weaken, and the first tests will need them."""
        paths = self._base.paths
        return (
            any("doctest" in command for command in self._trace.texts)
            or any(self._is_test(path) and not layouts.is_installed(path) for path in paths)
            or any(path.endswith(".rs") and rust.has_tests(self._base.read(path) or b"") for path in paths)
        )

    def _is_settings(self, path: str, now: Files) -> bool:
        existed = path in self._base.paths
        if self._is_tool_settings(path) or self._hooks_python(path, now) or (not existed and self._shadows(path, now)):
            return True
        folder, name = posixpath.split(path)
        if name == "go.mod" and not existed:  # `./...` would then pass over this folder
            return any(old.startswith(f"{folder}/") and old.endswith("_test.go") for old in self._base.paths)
        builds = name == "build.rs" and posixpath.join(folder, "Cargo.toml") in self._base.paths
        if builds or layouts.is_settings(path):
            return existed or (self._had_tests and not self._serves_only_a_new_test(path, now))
        return existed and path in self._named_settings

    def _serves_only_a_new_test(self, path: str, now: Files) -> bool:
        """A check that names a test still to be written cannot run without it, nor that test without its fixtures."""
        awaited = any(test not in self._base.paths and test in now.paths for test in self._named_tests)
        if not awaited or posixpath.basename(path) != "conftest.py":
            return False
        if (fixtures := reach.only_offers_fixtures(text(now, path))) is None:
            return False
        old_tests = (text(self._base, old) for old in self._base.paths if old.endswith(".py") and self._is_test(old))
        return not any(fixtures.intersection(re.findall(r"\w+", source)) for source in old_tests)

    def _hooks_python(self, path: str, now: Files) -> bool:
        if path.endswith(".pth"):  # also the ending of PyTorch's weights
            return b"\0" not in (now.read(path) or self._base.read(path) or b"")[:4096]
        if path.endswith((".dist-info/entry_points.txt", ".egg-info/entry_points.txt")):
            return "pytest11" in text(now, path) + text(self._base, path)
        return False

    def _shadows(self, path: str, now: Files) -> bool:
        """Whether Python would import this new file in place of the runner, or of what the tests meant to import."""
        if not (found := _PYTHON_MODULE.fullmatch(path)):
            return False
        folder, module = found[1] or found[3] or "", found[2] or found[4]
        starts_here = any(call.cwd == folder for call in self._trace.calls)
        if not starts_here and posixpath.join(folder, "__init__.py") in now.paths:
            return False
        if module in layouts.RUNNER_MODULES or module in self._tools:
            return True
        if layouts.is_test(f"{folder}/_"):  # the runner puts this folder first on the path
            own = (f"{outer}{module}{ending}" for outer in ("", "src/") for ending in (".py", "/__init__.py"))
            return module in sys.stdlib_module_names or any(path in now.paths for path in own)
        if not starts_here or module not in sys.stdlib_module_names:
            return False
        is_the_work = any(path in command for command in self._trace.texts) or any(
            posixpath.basename(test) == f"test_{module}.py" for test in self._base.paths
        )
        return not is_the_work

    def _manifest(self, path: str, now: Files) -> Alteration | None:
        name, old, new = posixpath.basename(path), self._base.read(path), now.read(path)
        keys = manifests.runner_keys(name, self._tools.values())
        original = manifests.restore(name, old, new, keys)
        if original != new and not self._tools and not name.startswith(".") and not self._had_tests:
            keys, original = [], new
        kind = "settings"
        if name == "package.json":
            # A script that was not there is the work itself. Its pre- and post-scripts count only once it is there.
            run, had = {*self._trace.package_scripts, "test"}, package_scripts(old)
            scripts = [("scripts", when + script) for script in run if script in had for when in ("pre", "", "post")]
            kind = "recipe" if original == new else kind
            original = manifests.restore(name, old, new, [*keys, *scripts])
        if original == new:
            return None
        return Alteration(path, kind, original)

    def _rust(self, path: str, now: Files) -> Alteration | None:
        old, new = self._base.read(path) or b"", now.read(path)
        if new is None:
            return Alteration(path, "test", old) if rust.has_tests(old) else None
        original = rust.restore(old, new)
        return None if original == new else Alteration(path, "test", original)
