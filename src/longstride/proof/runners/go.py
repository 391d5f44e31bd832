"""`go test`. GOFLAGS makes it start each package's tests through our script, which keeps their verbose output."""

import posixpath
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from longstride.journal.records import TestStatus
from longstride.proof.runners import untrusted
from longstride.proof.runners.calls import Call, ancestors
from longstride.proof.runners.results import Start
from longstride.proof.runners.run import Run
from longstride.workspace import caches

NAME = "go test"

_RUNS_NO_TEST = re.compile(r"--?(?:c|n|h|help|list|bench|fuzz)(?:=|$)")
_BEGIN = re.compile(r"=== (RUN|CONT|NAME) +(\S*)$")
_RESULT = re.compile(r"--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)$")
_STATUS = {"PASS": TestStatus.PASSED, "FAIL": TestStatus.FAILED, "SKIP": TestStatus.SKIPPED}
_FAILED_BUILD = re.compile(r"FAIL(?:\t|\\t)([^\s\\]+) \[((?:build|setup) failed)\]")
_COMPILER_ERROR = re.compile(r"\S+\.go:\d+:\d+: ")
_MAY_SKIP_ALL = re.compile(r"^func TestMain\((?:(?!^\}|^func ).)*?(?:os\.Exit\(0\)|\breturn\b)", re.M | re.S)


def runner(call: Call, run: Run) -> str | None:
    words = call.words[1:]
    subcommand = words[2:3] if words[:1] == ("-C",) else words[:1]
    return (
        NAME if call.program == "go" and subcommand == ("test",) and not any(map(_RUNS_NO_TEST.match, words)) else None
    )


def prepare(run: Run) -> None:
    flags = run.environ.get("GOFLAGS") or ("" if run.away else _saved_flags(run))
    ours = ["-count=1"]
    # Tests built for another system need the launcher that go would pick, which -exec would displace.
    if "-exec" not in flags and "GOOS" not in run.environ and not any("GOOS=js" in text for text in run.trace.texts):
        script = str(run.install("go-test.sh", "go"))
        ours.append(f"'-exec=\"{script}\"'" if " " in script else f"-exec={script}")
    run.environ["GOFLAGS"] = " ".join([*ours, flags]).strip()
    run.environ["GOCACHE"] = str(run.cache / caches.GO)


def _saved_flags(run: Run) -> str:
    """What `go env -w` saved, which the variable would otherwise hide."""
    home = Path(run.environ.get("HOME", "/"))
    usual = home / "Library/Application Support" if sys.platform == "darwin" else home / ".config"
    path = Path(run.environ.get("GOENV") or Path(run.environ.get("XDG_CONFIG_HOME") or usual) / "go/env")
    saved = (line for line in untrusted.lines(path, inside=Path("/")) if line.startswith("GOFLAGS="))
    return next(saved, "").removeprefix("GOFLAGS=")


def read(run: Run) -> Iterator[Start]:
    for lines in run.evidence(".go"):
        folder = next(lines, "")
        yield _package(run.relative(folder), folder, lines, run)


def _package(folder: str | None, fallback: str, lines: Iterable[str], run: Run) -> Start:
    package = fallback if folder is None else folder or "."
    results: list[tuple[str, TestStatus]] = []
    running: dict[str, None] = {}
    said: dict[str, str] = {}
    current, verdict, code, last = "", "", None, ""
    none_chosen = False
    start = Start(NAME, where=package)
    for line in lines:
        line = line.replace("\x16", "")
        if found := _BEGIN.search(line):
            current = found[2]
            if found[1] == "RUN" and not current.startswith("Benchmark"):  # with -json these begin, and never end
                running[current] = None
        elif found := _RESULT.search(line):
            running.pop(found[2], None)
            results.append((found[2], _STATUS[found[1]]))
        elif line in ("PASS", "FAIL"):
            verdict = line
        elif line.startswith("stride: exit "):
            code = line.removeprefix("stride: exit ")
        elif line.strip():
            start.excused |= line.startswith("Benchmark")
            none_chosen |= "no tests to run" in line
            last = line if line.startswith("panic: ") or not last.startswith("panic: ") else last
            said[current] = f"{said.get(current, '')} {line.strip()}"[:400]

    sources = {} if folder is None else _sources(folder, run)
    homes = {name: path for path, text in sources.items() for name in re.findall(r"^func (\w+)\(", text, re.M)}
    for name, status in results:
        # A test of a test library may run inner tests that are meant to fail. The package's verdict excludes them.
        if status is not TestStatus.FAILED or (verdict, code) != ("PASS", "0"):
            start.add(f"{package}::{name}", homes.get(name.split("/")[0]), status, run.portable(said.get(name, "")))
    if (code not in ("0", None) or verdict == "FAIL") and all(status is not TestStatus.FAILED for _, status in results):
        start.add(package, folder or None, TestStatus.FAILED, run.portable(last))
    if running:
        start.where = f"{package}::{next(reversed(running))}"
    # A TestMain that leaves before any test, where some service is missing, is an idiom; and it is protected.
    skipped_all = code == "0" and not results and any(map(_MAY_SKIP_ALL.search, sources.values()))
    concluded = bool(verdict and (results or none_chosen or start.excused))
    start.finished = not running and (concluded or skipped_all)
    return start


def _sources(folder: str, run: Run) -> dict[str, str]:
    names = (entry.name for entry in caches.entries(run.files / folder) if entry.name.endswith("_test.go"))
    return {path: run.text(path) for path in (posixpath.join(folder, name) for name in names)}


def failed_builds(output: Iterable[str], run: Run, starts: Sequence[Start]) -> list[Start]:
    """A package that does not compile never reaches our script, so only go's own output tells of it."""
    calls = [call for call in run.trace.calls if runner(call, run)]
    if not calls and all(start.runner != NAME for start in starts):
        return []

    @cache
    def modules() -> dict[str, str]:
        folders = {folder for call in calls or run.trace.calls for folder in ancestors(call.cwd)}
        named = (
            (re.search(r"^module\s+\"?([^\s\"]+)", run.text(posixpath.join(f, "go.mod")), re.M), f) for f in folders
        )
        return {found[1]: folder for found, folder in named if found}

    start, error = Start(NAME, finished=True), ""
    for line in output:
        if ".go:" in line and not error and _COMPILER_ERROR.match(line):
            error = line
        elif "failed]" in line and (found := _FAILED_BUILD.search(line)):
            package, file = found[1], None
            for module, folder in sorted(modules().items(), reverse=True):
                if f"{package}/".startswith(f"{module}/"):
                    package = file = posixpath.normpath(posixpath.join(folder, package[len(module) + 1 :]))
                    break
            start.add(package, file, TestStatus.FAILED, run.portable(f"{found[2]} {error}"))
            error = ""
    return [start] if start.tests else []
