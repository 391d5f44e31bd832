"""`cargo test`. Stable Rust has no report for machines, so a shim keeps the harness's text and we read that."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from longstride import toml
from longstride.journal.records import TestStatus
from longstride.proof.runners.calls import Call, ancestors
from longstride.proof.runners.results import Start
from longstride.proof.runners.run import Run
from longstride.workspace import caches

NAME = "cargo test"

_RUNS_NO_TEST = {"-h", "--help", "--no-run", "--list"}
_NAMES_TARGET = re.compile(r"\btarget/(?:[\w.$(){}-]+/)?(?:debug|release|doc|\$)")
_TARGET = re.compile(
    r" +(?:Running (?:unittests )?(\S+\.rs) \(.*/([^/]+)-\w+\)|Running `.*/deps/([^/ ]+)-\w{16}[` ].*)$"
)
_DOC_TESTS = re.compile(r" +Doc-tests (\S+)$")
_RUNNING = re.compile(r"running (\d{1,9}) tests?(?: \(shuffle seed: \d+\))?$")
_TEST = re.compile(r"test (.+?)(?: - should panic| - compile(?: fail)?)? \.\.\. (.*)")
_TOTALS = re.compile(r"test result: \w+\. (\d{1,9}) passed; (\d{1,9}) failed; (\d{1,9}) ignored; (\d{1,9}) measured")
_OUTPUT_OF = re.compile(r"---- (.+) stdout ----$")
_DOC_TEST = re.compile(r"(?>(.+?) - )(.*?) ?\(line \d+\)")
_NOT_COMPILED = re.compile(r"error: (?:could not compile|failed to run custom build command for) `([^` ]+)")


def runner(call: Call, run: Run) -> str | None:
    subcommand = next((word for word in call.words[1:] if not word.startswith(("-", "+"))), None)
    runs = call.program == "cargo" and subcommand in ("test", "t") and not _RUNS_NO_TEST.intersection(call.words)
    return NAME if runs else None


def prepare(run: Run) -> None:
    folders = {folder for call in run.trace.calls for folder in ancestors(call.cwd)}
    named = any(call.program == "cargo" for call in run.trace.calls)
    if not named and not any(run.read(posixpath.join(folder, "Cargo.toml")) for folder in folders):
        return
    build, run.crates = run.cache / caches.CARGO, sorted(set(_packages(run).values()))
    # From cargo 1.91 the build folder holds the test programs and all that says what is fresh. So a project that
    # looks for its programs in target/ can keep that folder, and still get nothing stale.
    run.environ["CARGO_BUILD_BUILD_DIR"] = str(build)
    sources = (run.text(path) for path in _walk(run) if "tests/" in path and path.endswith((".rs", ".sh", ".py")))
    if not any(map(_NAMES_TARGET.search, run.trace.texts)) and not any(map(_NAMES_TARGET.search, sources)):
        run.environ["CARGO_TARGET_DIR"] = str(build)
    run.shim(["cargo"], run.here(run.install("cargo.sh", "cargo")).read_text())


def _walk(run: Run) -> Iterator[str]:
    for folder, folders, names in os.walk(run.files):
        if os.path.basename(folder) == "target" and "CACHEDIR.TAG" in names and "Cargo.toml" not in names:
            folders.clear()
        folders[:] = [name for name in folders if name not in (".git", ".venv", "node_modules")]
        relative = os.path.relpath(folder, run.files)
        yield from (posixpath.normpath(posixpath.join(relative, name)) for name in names)


def _packages(run: Run) -> dict[str, str]:
    """The name of each package in the tree, by folder."""
    packages = {}
    for path in _walk(run):
        if posixpath.basename(path) == "Cargo.toml":
            with suppress(ValueError, KeyError, TypeError, RecursionError):
                text = run.text(path).removeprefix("\ufeff")
                packages[posixpath.dirname(path)] = str(_lenient(text)["name"])
    return packages


def _lenient(manifest: str) -> dict[str, object]:
    """The package table. Cargo reads a newer TOML than Python does, so it may have to be cut out first."""
    with suppress(ValueError):
        return dict(toml.loads(manifest)["package"])
    table = f"\n{manifest}".partition("\n[package]")[2]
    found = re.search(r"""^[ \t]*name\s*=\s*["']([^"']+)""", table, re.M)
    return {"name": found[1]} if found else {}


@dataclass
class _Harness:
    """What one test program printed."""

    crate: str
    source: str  # from its package's folder; empty for documentation tests
    collected: int
    results: dict[str, TestStatus | None] = field(default_factory=dict)
    said: dict[str, str] = field(default_factory=dict)
    reporting_on: str | None = None  # set once the results are over, and the failures' own output follows
    inner: int = 0  # harnesses that a test started, and that print among ours
    failed: int = 0
    finished: bool = False

    def take(self, line: str) -> None:
        if found := _TOTALS.match(line):
            if self.inner and (sum(map(int, found.groups())) != self.collected or len(self.results) < self.collected):
                self.inner -= 1
            else:
                self.finished, self.failed = True, int(found[2])
        elif _RUNNING.match(line):
            self.inner += 1
        elif line in ("failures:", "successes:") and not self.inner:
            self.reporting_on = "" if line == "failures:" else line  # with --show-output, these print as they like
        elif self.reporting_on is not None:
            if found := _OUTPUT_OF.match(line):
                self.reporting_on = found[1]
            elif self.reporting_on:
                if not line.startswith("note: run with"):
                    self.said[self.reporting_on] = f"{self.said.get(self.reporting_on, '')} {line}"[:600]
            elif line.startswith("    "):
                self.results[line.strip()] = TestStatus.FAILED
        elif found := _TEST.match(line):
            statuses = {"ok": TestStatus.PASSED, "FAILED": TestStatus.FAILED, "ignored": TestStatus.SKIPPED}
            self.results[found[1]] = statuses.get(found[2].partition(",")[0])


def read(run: Run) -> Iterator[Start]:
    for lines in run.evidence(".cargo"):
        yield from parse(lines, run) or [Start(NAME, finished=True)]


def parse(lines: Iterable[str], run: Run) -> list[Start]:
    harnesses: list[_Harness] = []
    broken: dict[str, str] = {}
    crate, source, error = "", "", ""
    current: _Harness | None = None
    for line in lines:
        if found := _TARGET.match(line):
            crate, source, current = found[2] or found[3], found[1] or "?", None
        elif found := _DOC_TESTS.match(line):
            crate, source, current = found[1], "", None
        elif current and not current.finished:
            current.take(line)
        elif found := _RUNNING.match(line):
            harnesses.append(current := _Harness(crate, source, int(found[1])))
        elif found := _NOT_COMPILED.match(line):
            broken.setdefault(found[1], error or line)
        elif line.startswith("error") and not error:
            error = line
    packages = _packages(run) if harnesses or broken else {}
    starts = [_start(harness, packages, run) for harness in harnesses]
    for name, message in broken.items():
        folder = next((folder for folder, package in packages.items() if package == name), None)
        starts.append(Start(NAME, finished=True))
        starts[-1].add(
            name, None if folder is None else posixpath.join(folder, "Cargo.toml"), TestStatus.FAILED, message
        )
    return starts


def _start(harness: _Harness, packages: dict[str, str], run: Run) -> Start:
    source = _source(harness, packages, run)
    start = Start(NAME, finished=harness.finished, where=source or harness.crate)
    # Documentation tests are named by their line, which any edit moves. Their order is steadier.
    for name in sorted(harness.results, key=lambda name: re.sub(r"(?<!\d)\d+(?=\)$)", lambda n: n[0].zfill(9), name)):
        # With --nocapture a test's own output splits its line. The list of failures has settled it by the end.
        if (status := harness.results[name] or (TestStatus.PASSED if harness.finished else None)) is None:
            continue
        message = run.portable(re.sub(r"thread '.*?' (?:\(\d+\) )?", "", harness.said.get(name, "")))
        if found := _DOC_TEST.fullmatch(name):
            file = _in_package(found[1], harness.crate, packages, run)
            start.add(f"{file or found[1]}::{found[2] or 'crate'} (doc)", file, status, message)
        else:
            id = "::".join(filter(None, [source or harness.crate, name]))
            start.add(id, source and _module_file(source, name, run), status, message)
    if harness.failed and TestStatus.FAILED not in harness.results.values():
        start.add(start.where or NAME, source, TestStatus.FAILED, f"{harness.failed} failed")
    start.excused = harness.finished and harness.collected > len(harness.results)  # the terse format names no passes
    return start


def _source(harness: _Harness, packages: dict[str, str], run: Run) -> str | None:
    """Cargo names a test program's source from its package's folder, and does not say which package that is."""
    own = [folder for folder, name in packages.items() if name.replace("-", "_") == harness.crate]
    # Most have a src/lib.rs, so reading them all for each would be quadratic.
    named = [path for folder in own if run.text(path := posixpath.join(folder, harness.source))]
    paths = sorted(named) or [posixpath.join(folder, harness.source) for folder in sorted(packages)]
    texts = {path: text for path in paths if os.path.isfile(run.files / path) and (text := run.text(path))}
    names = [name.rpartition("::")[2] for name in harness.results][:20]
    return max(texts, key=lambda path: sum(f"fn {name}(" in texts[path] for name in names), default=None)


def _in_package(path: str, crate: str, packages: dict[str, str], run: Run) -> str | None:
    own = [folder for folder, name in packages.items() if name.replace("-", "_") == crate.replace("-", "_")]
    candidates = (posixpath.join(outer, path) for folder in [*own, *packages] for outer in ancestors(folder))
    return next((candidate for candidate in candidates if run.read(candidate) is not None), None)


def _module_file(source: str, test: str, run: Run) -> str:
    file, folder = source, posixpath.dirname(source)
    for module in test.split("::")[:-1]:
        folder = posixpath.join(folder, module)
        file = next((path for path in (f"{folder}.rs", f"{folder}/mod.rs") if os.path.isfile(run.files / path)), file)
    return file
