"""What two runs of a check say together. Pure."""

from bisect import bisect_left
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
    appeared = _Appeared([test for test in now if test.id not in old and test.status is not SKIPPED])
    fixed, lost, uncovered = [], [], set()
    for test in before:
        status = new.get(test.id)
        if test.status is FAILED and status is PASSED:
            fixed.append(test.id)
        elif test.status is FAILED and status is None and (inside := appeared.replacing(test)) is not None:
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


class _Appeared:
    """The tests that run now and did not before."""

    def __init__(self, tests: Sequence[TestResult]) -> None:
        self._unclaimed = self._tests = tests
        self._ids = sorted((test.id, place) for place, test in enumerate(tests))
        self._by_file: dict[str | None, list[int]] = {}
        for place, test in enumerate(tests):
            self._by_file.setdefault(test.file or None, []).append(place)

    def replacing(self, failure: TestResult) -> Sequence[TestResult] | None:
        """A file or package that would not load is one failure, named without `::`. Once it loads, its tests replace
        it. If which they are cannot be told, all do, and these are given only once."""
        if "::" in failure.id:
            return None
        first, last = (bisect_left(self._ids, (failure.id + end,)) for end in ("", "\U0010ffff"))
        own = {place for _, place in self._ids[first:last]}.union(self._by_file.get(failure.file or "", ()))
        if own or failure.id == failure.file or not self._tests:
            return [self._tests[place] for place in sorted(own)] or None
        everything, self._unclaimed = self._unclaimed, ()
        return everything
