"""What two runs of a check say together. Pure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from longstride.journal.records import TestStatus
from longstride.proof.runners import TestResult

PASSED, FAILED, SKIPPED = TestStatus.PASSED, TestStatus.FAILED, TestStatus.SKIPPED


@dataclass(frozen=True)
class Comparison:
    fixed: list[str]
    broken: list[str]
    """They fail now, and did not at the start."""
    still_failing: list[str]
    lost: list[str]
    """They ran at the start, and are now missing or skipped."""


def compare(before: Sequence[TestResult], now: Sequence[TestResult], unprotected: Callable[[str], bool]) -> Comparison:
    old, new = {test.id: test.status for test in before}, {test.id: test.status for test in now}
    appeared = [test for test in now if test.id not in old and test.status is not SKIPPED]
    fixed, lost, uncovered = [], [], set()
    for test in before:
        status = new.get(test.id)
        if test.status is FAILED and status is PASSED:
            fixed.append(test.id)
        elif test.status is FAILED and status is None and (inside := _tests_within(test, appeared)):
            fixed += [one.id for one in inside if one.status is PASSED]
            uncovered |= {one.id for one in inside}
        elif test.status is not SKIPPED and status in (None, SKIPPED) and not (test.file and unprotected(test.file)):
            lost.append(test.id)
    failing = [test.id for test in now if test.status is FAILED]
    was_failing = {id for id in failing if old.get(id) is FAILED or id in uncovered}
    return Comparison(
        list(dict.fromkeys(fixed)),
        [id for id in failing if id not in was_failing],
        [id for id in failing if id in was_failing],
        lost,
    )


def _tests_within(failure: TestResult, tests: Sequence[TestResult]) -> list[TestResult]:
    """A file or package that would not load is one failure, named without `::`. Once it loads, its tests replace it."""
    if "::" in failure.id:
        return []
    own = [test for test in tests if test.id.startswith(failure.id) or (failure.file and test.file == failure.file)]
    return own or ([] if failure.id == failure.file else list(tests))
