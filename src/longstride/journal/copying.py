"""Copying one journal's streams into another, with their times, hashes and blobs.

A stream is only ever extended, a page at a time and blobs first. So a copy can be stopped and run again.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from longstride.journal.blobs import Missing
from longstride.journal.database import Head, Row
from longstride.journal.store import Conflict, Journal, Stream, hashes_in

_ROWS, _CHARACTERS = 200, 2**22


@dataclass
class Copied:
    streams: int = 0
    """Those that were added or extended."""
    unchanged: int = 0
    events: int = 0
    blobs: int = 0
    skipped: dict[str, str] = field(default_factory=dict)
    """Each stream that is not whole in the target, and why."""


def copy(source: Journal, target: Journal, progress: Callable[[int, int], None] = lambda *_: None) -> Copied:
    target.blobs.reach()
    result, streams = Copied(), source.streams()[::-1]
    for number, stream in enumerate(streams):
        progress(number, len(streams))
        try:
            fault = _copy(stream, source, target, result)
        except Conflict:
            fault = "another process is writing to it in the target"
        if fault:
            result.skipped[stream.id] = fault
    return result


def _copy(stream: Stream, source: Journal, target: Journal, result: Copied) -> str | None:
    end, head = source.head(stream.id), target.head(stream.id)
    if broken := source.break_in(stream.id):
        return f"in the source, {broken.removeprefix(f'{stream.id}: ')}"
    common = min(end.length, head.length)
    if source.head(stream.id, at=common) != target.head(stream.id, at=common):
        return "the two journals hold different histories of it"
    theirs, ours = source.blobs_of(stream.root), target.blobs_of(stream.root)
    seen, lost, before = set[str](), [], head
    for page in _pages(source.rows(stream.id), end.length):
        new = [row for row in page if row.seq > head.length]
        # What the target has already is put again for new events, which keeps its `gc` away.
        fresh = hashes_in(row.body for row in new)
        for name in hashes_in(row.body for row in page) - seen:
            if len(name) == 64 and theirs.size_of([name]) is not None:
                seen.add(name)
                try:
                    if name in fresh or not ours.keeps(name):
                        ours.put(theirs.checked(name))
                        result.blobs += 1
                except Missing as error:
                    lost.append(str(error))
        if new:
            target.graft(stream, head, new)
            head = Head(new[-1].seq, new[-1].hash)
            result.events += len(new)
    if head == before:
        result.unchanged += 1
    else:
        result.streams += 1
    if broken := target.break_in(stream.id):
        return f"in the target, {broken.removeprefix(f'{stream.id}: ')}"
    if head.length < end.length:
        return "it was removed from the source meanwhile"
    return f"its events are copied, but not all its blobs. {lost[0].rstrip('.')}" if lost else None


def _pages(rows: Iterable[Row], length: int) -> Iterator[list[Row]]:
    page, size = list[Row](), 0
    for row in rows:
        if row.seq > length:
            break
        # Events of one append have one time, and stay together.
        if (len(page) >= _ROWS or size >= _CHARACTERS) and row.at != page[-1].at:
            yield page
            page, size = [], 0
        page.append(row)
        size += len(row.body)
    yield page
