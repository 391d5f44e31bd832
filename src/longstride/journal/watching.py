"""Waiting for a stream to grow."""

import asyncio
import time
from collections.abc import Callable, Iterator
from typing import Protocol

_POLL = 0.05


class Watch(Protocol):
    async def changed(self, timeout: float) -> bool:
        """Returns soon after any process has appended since the watch opened or last returned, and may return early.
        Gives false if the time ran out."""

    def wait(self, timeout: float) -> bool:
        """The same, for a caller with no event loop."""


class Polled:
    def __init__(self, mark: Callable[[], object]) -> None:
        self._mark, self._seen = mark, mark()

    async def changed(self, timeout: float) -> bool:
        for pause in self._pauses(timeout):
            await asyncio.sleep(pause)
            if self._moved():
                return True
        return False

    def wait(self, timeout: float) -> bool:
        for pause in self._pauses(timeout):
            time.sleep(pause)
            if self._moved():
                return True
        return False

    def _pauses(self, timeout: float) -> Iterator[float]:
        end = time.monotonic() + timeout
        yield 0
        while (left := end - time.monotonic()) > 0:
            yield min(left, _POLL)

    def _moved(self) -> bool:
        seen, self._seen = self._seen, self._mark()
        return seen != self._seen
