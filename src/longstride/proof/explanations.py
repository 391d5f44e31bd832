"""Why a check did not count, short and to the point. The model reads these, and so does the user."""

import re
from collections.abc import Sequence

from longstride.journal.blobs import Blobs
from longstride.journal.records import CheckRun, TestStatus
from longstride.proof.trials import log_name, tests_of
from longstride.text import count, one_line, some
from longstride.workspace.denials import denial
from longstride.workspace.workspace import OUTPUT

_MOST_TESTS = 10
_TAIL = 2000
_DECORATION = re.compile(r"(?m)^[.FEsxX,u]* *\[ *\d+%\]\n|^(_ )+_?\n|^ *\^+\n|[=_!-]{8,}")


def failure(run: CheckRun, blobs: Blobs, only: Sequence[str] | None = None) -> str:
    """`only` narrows it to some of the failing tests."""
    if run.hidden:
        return "A hidden check fails. Its command and output are not shown: look for what the task implies."
    failing = [test for test in tests_of(run, blobs) if test.status is TestStatus.FAILED]
    if only is not None:
        wanted = set(only)
        failing = [test for test in failing if test.id in wanted]
    exited = f" (exit {run.exit_code})" if run.exit_code else ""
    lines = [f"`{run.command}` fails{exited}.", *run.faults]
    lines += [f"- {test.id}: {test.message}".removesuffix(": ") for test in failing[:_MOST_TESTS]]
    if len(failing) > _MOST_TESTS:
        lines.append(f"- and {len(failing) - _MOST_TESTS:,} more")
    output = _DECORATION.sub("", blobs.get(run.output).decode()).strip()
    tail = output if len(output) <= _TAIL else output[-_TAIL:].partition("\n")[2] or output[-_TAIL:]
    if tail and only is None:
        lines.append(f"Its output{'' if tail == output else ' ends'}:\n{tail}")
    if tail != output or only is not None:
        lines.append(f"All of its output: {OUTPUT}{log_name(run)}")
    if denial(output):
        lines.append("Checks run in a sandbox of their own, with no network; only the user can grant them more.")
    return "\n".join(lines)


def lost(tests: Sequence[str], *, hidden: bool) -> str:
    if hidden:
        return "A hidden check no longer runs all of its tests."
    return f"Missing or skipped now: {count(len(tests), 'test')} that ran at the start: {some(list(tests))}."


def leaning_on(altered: Sequence[str], ignored: Sequence[str]) -> str:
    causes = [f"the original {some(list(altered))}"] * bool(altered)
    causes += [f"without the ignored files that the work made or changed ({some(list(ignored))})"] * bool(ignored)
    return f"The checks pass as the files stand, but not {'with ' * bool(altered)}{' and '.join(causes)}:"


def carried_by(bystanders: Sequence[str]) -> str:
    return f"The checks pass as the files stand, but older tests fail without {some(list(bystanders))}:"


def cannot_start(run: CheckRun, blobs: Blobs) -> str:
    said = one_line(blobs.get(run.output).decode().strip().rpartition("\n")[2], 200)
    return (
        f"The check `{run.command}` cannot start, and could not before the work either: {said}. "
        "That is a fault of the environment. Install what it needs, or give another --check."
    )
