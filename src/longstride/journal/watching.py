"""Waiting for a stream to grow."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from asyncio import Future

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
        import asyncio  # which the commands that only read start without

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


class Notified:
    """Another thread calls `notify`."""

    def __init__(self) -> None:
        self._grown = threading.Event()
        self._waiting: set[Future[None]] = set()

    def notify(self) -> None:
        self._grown.set()
        for future in self._waiting.copy():
            with suppress(RuntimeError):  # its loop has closed
                future.get_loop().call_soon_threadsafe(future.cancel)

    async def changed(self, timeout: float) -> bool:
        import asyncio

        self._waiting.add(future := asyncio.get_running_loop().create_future())
        try:
            await asyncio.wait([future], timeout=0 if self._grown.is_set() else timeout)
        finally:
            self._waiting.remove(future)
        return self.wait(0)

    def wait(self, timeout: float) -> bool:
        if grown := self._grown.wait(min(timeout, threading.TIMEOUT_MAX)):
            self._grown.clear()
        return grown
