"""Reads what our plug-ins for Python and Node write: one file of JSON lines for each start of a runner."""

from collections.abc import Iterator

import msgspec

from longstride.journal.records import TestStatus
from longstride.proof.runners.results import Start
from longstride.proof.runners.run import Run
from longstride.text import one_line

_RUNNERS = {"pytest", "unittest", "jest", "vitest", "node --test"}


class _Event(msgspec.Struct):
    event: str
    name: str = ""
    file: str = ""
    status: TestStatus = TestStatus.FAILED
    message: str = ""
    count: int = 0


def read(run: Run) -> Iterator[Start]:
    for lines in run.evidence(".jsonl"):
        if start := _fold(lines, run):
            yield start


def _fold(lines: Iterator[str], run: Run) -> Start | None:
    decode = msgspec.json.Decoder(_Event).decode
    start = None
    for line in lines:
        try:
            event = decode(line)
        except (msgspec.MsgspecError, RecursionError):
            event = _Event("damaged")
        if start is None:
            if event.event != "start" or event.name not in _RUNNERS:
                return None
            start = Start(event.name)
            continue
        file = run.relative(event.file) if event.file else None
        id = "::".join(filter(None, [file, run.portable(event.name)])) or event.file or start.runner
        match event.event:
            case "missing":
                start.missing = event.count
            case "begin":
                start.where = id
            case "test":
                start.add(id, file or None, event.status, run.portable(event.message))
            case "tampered":
                start.faults.append(f"{start.runner} was tampered with: {one_line(run.portable(event.message), 200)}.")
            case "finish":
                start.finished = True
            case "idle":
                start.finished = start.excused = True
            case _:
                start.faults.append(f"The record of {start.runner}'s run is damaged.")
                break
    return start
