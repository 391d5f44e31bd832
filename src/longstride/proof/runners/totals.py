"""The last resort for a runner that our code could not reach: the totals that it printed."""

import re
from collections.abc import Iterable

from longstride.journal.records import TestStatus
from longstride.proof.runners.calls import resolve
from longstride.proof.runners.results import Start

# For each runner: a line of totals, what in it says that tests ran, and what says that some failed.
_TOTALS = {
    "pytest": (r"=* ?(?:\d+ \w|no tests ran).* in [\d.]+ ?s", r"\d passed", r"\b\d+ (?:failed|errors?)"),
    "unittest": (r"Ran \d+ tests? in |FAILED \(\w+", r"Ran [1-9]", r"FAILED"),
    "jest": (r"(?:Tests|Test Suites): .*\d total", r"Tests:.* passed", r"\d failed"),
    "vitest": (r" +(?:Tests|Test Files|Errors)  +(?:\d+ \w+|no tests)", r"Tests .*passed", r"\d (?:failed|error)"),
    "node --test": (r"[#ℹ] (?:pass|fail|cancelled) \d+$", r"pass [1-9]", r"(?:fail|cancelled) [1-9]"),
    "go test": (r'(?:\{.*"Output":")?(?:ok  |FAIL|\?   )(?:\t|\\t)', r"ok  (?!.*\[no tests to run)", r"FAIL(?:\t|\\t)"),
}
_LONGEST_TOTALS = 1000
_PYTEST_RESULT = re.compile(r"(PASSED|FAILED|ERROR|XFAIL|XPASS) (\S+\.\w+(?:::.+?)?)(?: - (.*))?")
_PYTEST_STATUS = {"PASSED": TestStatus.PASSED, "XFAIL": TestStatus.SKIPPED, "XPASS": TestStatus.SKIPPED}


def read(runner: str, lines: Iterable[str], *, cwd: str) -> list[Start]:
    totals, ran, failed = map(re.compile, _TOTALS[runner])
    start, failure, listing = Start(runner), "", False
    for line in lines:
        if len(line) <= _LONGEST_TOTALS and totals.match(line):
            start.finished, listing = True, False
            start.excused |= bool(ran.search(line))
            failure = line.strip("= ") if failed.search(line) else failure
            if runner == "go test" and "(cached)" in line:
                start.faults = ["go test answered from its cache of results. Pass -count=1."]
        elif runner == "pytest":
            listing |= "= short test summary info =" in line
            if listing and (found := _PYTEST_RESULT.fullmatch(line)):
                status = _PYTEST_STATUS.get(found[1], TestStatus.FAILED)
                path, separator, name = found[2].partition("::")
                file = resolve(cwd, path)
                start.add(f"{file or path}{separator}{name}", file, status, found[3] or "")
    if failure and all(test.status is not TestStatus.FAILED for test in start.tests):
        start.add(runner, None, TestStatus.FAILED, failure)
    return [start] if start.finished else []
