"""What a run showed, and the rules that turn the runners' evidence into a report."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from longstride.journal.records import TestStatus
from longstride.text import count, one_line, valid


@dataclass(frozen=True)
class TestResult:
    """`id` is unique in its report, and the same in every run and checkout."""

    __test__ = False  # the name would otherwise invite pytest to collect it

    id: str
    file: str | None
    status: TestStatus
    message: str = ""


@dataclass(frozen=True)
class Report:
    """Each fault says why the run cannot count as a pass, whatever its exit code."""

    runners: tuple[str, ...]
    tests: tuple[TestResult, ...]
    faults: tuple[str, ...]


@dataclass
class Start:
    """One start of a runner. A command may make many."""

    runner: str
    tests: list[TestResult] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    finished: bool = False
    missing: int = 0  # tests that it collected and then gave no result for
    where: str = ""  # the test or package that it was last busy with
    excused: bool = False  # it names no tests for a good reason: it was asked for help, or we saw only its totals

    def add(self, id: str, file: str | None, status: TestStatus, message: str = "") -> None:
        brief = one_line(valid(message), 300) if status is TestStatus.FAILED else ""
        self.tests.append(TestResult(valid(id), file, status, brief))


def conclude(starts: Sequence[Start], expected: Collection[str]) -> Report:
    """`expected` names the runners that the command is certain to start."""
    runners = list(dict.fromkeys([*(start.runner for start in starts), *sorted(expected)]))
    faults = [fault for start in starts for fault in _faults(start)]
    for runner in runners:
        own = [start for start in starts if start.runner == runner]
        if not own:
            faults.append(f"The command starts {runner}, but {runner} reported nothing.")
        # One empty start among several is common and honest: a package with no tests, a marker that selects none.
        elif all(map(_ran_nothing, own)):
            faults.append(f"{runner} ran no test.")
    tests = _numbered([test for start in starts for test in start.tests])
    return Report(tuple(runners), tests, tuple(dict.fromkeys(map(valid, faults))))


def _ran_nothing(start: Start) -> bool:
    return start.finished and not start.excused and all(test.status is TestStatus.SKIPPED for test in start.tests)


def _faults(start: Start) -> list[str]:
    where = f" It stopped in {one_line(start.where, 200)}." if start.where else ""
    if not start.finished:
        return [*start.faults, f"{start.runner} started but never finished.{where}"]
    if start.missing:
        return [*start.faults, f"{start.runner} never ran {count(start.missing, 'test')} that it collected.{where}"]
    return start.faults


def _numbered(tests: Sequence[TestResult]) -> tuple[TestResult, ...]:
    taken = {test.id for test in tests}
    seen: Counter[str] = Counter()
    numbered = []
    for test in tests:
        seen[test.id] += 1
        if seen[test.id] > 1:
            while f"{test.id} #{seen[test.id]}" in taken:
                seen[test.id] += 1
            test = replace(test, id=f"{test.id} #{seen[test.id]}")
        numbered.append(test)
    return tuple(numbered)
