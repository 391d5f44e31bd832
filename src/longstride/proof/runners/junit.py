"""JUnit XML, which most other runners can write."""

import os
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from xml.parsers import expat

from longstride.journal.records import TestStatus
from longstride.proof.runners import untrusted
from longstride.proof.runners.calls import resolve
from longstride.proof.runners.results import Start
from longstride.proof.runners.run import Run

NAME = "junit"

_BUILD_TOOLS = (
    "target/surefire-reports/TEST-*.xml",
    "target/failsafe-reports/TEST-*.xml",
    "build/test-results/*/*.xml",
)
# Beside a runner that we read first-hand, a file here is more likely something that a test made.
_USUAL = (
    *("junit*.xml", "TEST-*.xml", "test-results.xml", "test-report.xml", "report.xml", "reports/*.xml"),
    *("test-results/**/*.xml", "test-reports/**/*.xml", "TestResults/*.xml", "target/nextest/*/junit.xml"),
)
_OPTION = re.compile(r"--[\w-]{0,40}[jx]unit[\w-]{0,40}[= ](\S{1,4096}\.xml)\b")
# What marks a file as a second account of a run that we have already read first-hand.
_WRITERS = {"pytest": "pytest", "jest tests": "jest", "vitest tests": "vitest", "go.version": "go test"}
_CLOCK_TICK = 0.05  # file times come from a coarser clock than time.time()


class JUnit:
    def __init__(self, run: Run, globs: Sequence[str]) -> None:
        self._run = run
        self._named, self._usual = set(globs), set[str]()
        self._promised: set[str] = set()
        for call in run.trace.calls:
            words = [word.rpartition("=")[2] for word in call.words[1:] if word.endswith(".xml")]
            self._named.update(filter(None, (run.relative(word) or resolve(call.cwd, word) for word in words)))
            self._named.update(
                posixpath.join(call.cwd, "*/" * depth, end) for depth in range(3) for end in _BUILD_TOOLS
            )
            self._usual.update(posixpath.join(call.cwd, pattern) for pattern in _USUAL)
            if call.certain and (found := _OPTION.search(" ".join(call.words))) and "$" not in found[1]:
                self._promised.update(filter(None, [resolve(call.cwd, found[1])]))
        self._before = self._candidates(self._named | self._usual)

    @property
    def patterns(self) -> list[str]:
        return sorted(map(self._glob, self._named | self._usual))

    def _glob(self, pattern: str) -> str:
        return self._run.relative(pattern) or pattern.lstrip("/")

    def _candidates(self, patterns: Collection[str]) -> dict[Path, os.stat_result]:
        found = {}
        for pattern in patterns:
            with suppress(OSError, ValueError, NotImplementedError):
                for path in self._run.written.glob(self._glob(pattern)):
                    found[path] = path.lstat()
        return found

    def read(self, started: float, *, known: Collection[str]) -> list[Start]:
        """`known` names the runners that have reported their tests themselves."""
        starts = list(self._fresh(started, known))
        if self._promised and not starts and not known:
            missing = [f"The command names the JUnit report {path}, but wrote none." for path in sorted(self._promised)]
            return [Start(NAME, faults=missing, finished=True, excused=True)]
        return starts

    def _fresh(self, started: float, known: Collection[str]) -> Iterator[Start]:
        for path, now in sorted(self._candidates(self._named if known else self._named | self._usual).items()):
            before = self._before.get(path)
            untouched = before is not None and (before.st_ctime_ns, before.st_size) == (now.st_ctime_ns, now.st_size)
            if untouched or min(now.st_mtime, now.st_ctime) < started - _CLOCK_TICK:
                continue
            document = _Document(self._run)
            document.read(path)
            if document.is_junit and document.writer not in known:
                yield document.start


class _Document:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.start = Start(NAME, finished=True)
        self.is_junit = False
        self.writer: str | None = None
        self.suites: list[str] = []
        self.case: dict[str, str] | None = None
        self.status, self.message = TestStatus.PASSED, ""
        self.in_failure = False
        self.declared_failures = False

    def read(self, path: Path) -> None:
        if (file := untrusted.open_regular(path, inside=self.run.written)) is None:
            return
        parser = expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = self._open, self._close
        parser.CharacterDataHandler, parser.EntityDeclHandler = self._text, self._refuse
        name = path.relative_to(self.run.written).as_posix()
        with file:
            try:
                if fault := untrusted.oversized(path, f"The JUnit report {name}"):
                    with suppress(expat.ExpatError):  # its start tells whether it is one
                        parser.Parse(file.read(1 << 16), False)
                    self.start = Start(NAME, faults=[fault], finished=True, excused=True)
                    return
                while file.tell() < untrusted.LARGEST_REPORT and (piece := file.read(1 << 20)):
                    parser.Parse(piece, False)
                parser.Parse(b"", True)
            except (expat.ExpatError, ValueError, LookupError):
                self.start.faults.append(f"The JUnit report {name} is cut short or malformed.")
        if self.declared_failures and all(test.status is not TestStatus.FAILED for test in self.start.tests):
            self.start.add(name, None, TestStatus.FAILED, "The report counts failures outside any test.")

    def _refuse(self, *_: object) -> None:
        raise ValueError("entities can expand without bound")

    def _open(self, tag: str, attributes: dict[str, str]) -> None:
        if tag in ("testsuites", "testsuite", "property"):
            self.writer = self.writer or _WRITERS.get(attributes.get("name", ""))
        if tag in ("testsuites", "testsuite"):
            self.is_junit = True
            self.suites.append(attributes.get("name", ""))
            self.declared_failures |= any(re.match("[1-9]", attributes.get(key, "")) for key in ("failures", "errors"))
        elif tag == "testcase":
            skipped = attributes.get("status") in ("skipped", "notrun", "disabled")
            self.case, self.status, self.message = attributes, TestStatus.SKIPPED if skipped else TestStatus.PASSED, ""
        elif tag in ("failure", "error"):
            self.status, self.message = TestStatus.FAILED, attributes.get("message", "")[:1000]
            self.in_failure = not self.message
        elif tag == "skipped" and self.status is not TestStatus.FAILED:
            self.status = TestStatus.SKIPPED

    def _text(self, text: str) -> None:
        if self.in_failure:
            self.message = (self.message + text)[:1000]

    def _close(self, tag: str) -> None:
        self.in_failure = False
        if tag in ("testsuites", "testsuite"):
            self.suites.pop()
        elif tag == "testcase" and self.case is not None:
            group = self.case.get("classname") or (self.suites[-1] if self.suites else "")
            id = self.run.portable("::".join(filter(None, [group, self.case.get("name", "test")])))
            file = self.case.get("file", "")
            self.start.add(id, self.run.relative(file) or resolve("", file) or None, self.status, self.message)
            self.case = None
