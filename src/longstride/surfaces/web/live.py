"""Waiting for the journal to grow, for any number of clients, and the streams of events that they read."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec

from longstride.errors import StrideError
from longstride.journal import goal_events as ge
from longstride.journal.store import Journal, Kind, Stream
from longstride.surfaces import goal_views
from longstride.surfaces.cli.lines import line_of
from longstride.surfaces.web import standing
from longstride.surfaces.web.replies import Fields, Refusal, opened_journal, shown, with_journal

BEAT = 10
"""The longest silence. A process that dies stores no event, so this is also how soon that shows."""
_CALM, _LINGER, _BATCH = 0.2, 3 * BEAT, 200
Admitted = Callable[[], Awaitable[object]]


class Pulse:
    """One watch on the journal, which is open only while somebody waits."""

    def __init__(self) -> None:
        self.open, self._wanted_until = True, 0.0
        self._loop, self._next, self._wanted = asyncio.get_running_loop(), asyncio.Event(), threading.Event()
        threading.Thread(target=self._watch, name="pulse", daemon=True).start()

    async def beats(self, admitted: Admitted, seconds: float = float("inf")) -> AsyncIterator[None]:
        """At once, and then after each change or silence. It ends when the client's token is revoked."""
        end = time.monotonic() + seconds
        while self.open and await admitted():
            changed, self._wanted_until = self._next, time.monotonic() + _LINGER
            self._wanted.set()
            yield
            if (left := end - time.monotonic()) <= 0:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), min(left, BEAT))

    def close(self) -> None:
        self.open = False
        self._beat()

    def _beat(self) -> None:
        self._next.set()
        self._next = asyncio.Event()

    def _watch(self) -> None:
        while self._wanted.wait() and self.open:
            self._wanted.clear()
            with (
                suppress(StrideError, OSError, RuntimeError),
                opened_journal() as journal,
                journal.watch(None) as watch,
            ):
                self._loop.call_soon_threadsafe(self._beat)  # for what came before the watch began
                while self.open and time.monotonic() < self._wanted_until:
                    if watch.wait(1):
                        self._loop.call_soon_threadsafe(self._beat)
                        time.sleep(_CALM)
            time.sleep(_CALM)


async def changes(pulse: Pulse, admitted: Admitted) -> AsyncIterator[bytes]:
    """For a client that reads again whatever it shows."""
    with suppress(StrideError, OSError):
        async for _ in pulse.beats(admitted):
            yield _event({"type": "change"})


async def events(pulse: Pulse, admitted: Admitted, stream: Stream, after: int) -> AsyncIterator[bytes]:
    """Each has its place in the journal's stream as its id. A `state` follows them whenever that has changed."""
    told: Fields = {}
    with suppress(Refusal, StrideError, OSError):  # the client comes back with its last id
        async for _ in pulse.beats(admitted):
            now = await with_journal(lambda journal: standing.of(journal, standing.find(journal, stream.id)))
            after, lines = await with_journal(partial(lines_after, stream=stream, after=after))
            for start in range(0, len(lines), _BATCH):
                yield b"".join(lines[start : start + _BATCH])
            state = {"type": "state", **{key: now[key] for key in ("state", "outcome", "reason", "gates")}}
            yield b":\n\n" if state == told else _event(told := state)


def lines_after(journal: Journal, stream: Stream, after: int) -> tuple[int, list[bytes]]:
    """And the place up to which the stream has been read."""
    if stream.kind is Kind.GOAL:
        entries = journal.read_goal(stream.id, after=after, sparing=ge.Tallied)
        lines = [(seq, at, goal_views.event_fields(event)) for seq, at, event in entries]
    else:
        numbered = enumerate(journal.read(stream.id, after=after), after + 1)
        lines = [(seq, at, line_of(event)) for seq, (at, event) in numbered]
    told = [_event(shown(line | {"at": at}, stream.root), seq) for seq, at, line in lines if line]
    return lines[-1][0] if lines else after, told


def _event(data: Any, id: int | None = None) -> bytes:
    return (b"id: %d\n" % id if id else b"") + b"data: " + msgspec.json.encode(data) + b"\n\n"
