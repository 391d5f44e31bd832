"""Driving a run from the command line, to its exit code."""

import asyncio
import ctypes
import gc
import signal
import sys
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from longstride import workflows  # noqa: F401  (for its tool)
from longstride.agent.observer import Observer
from longstride.agent.result import Result
from longstride.surfaces.cli.lines import Lines
from longstride.surfaces.cli.progress import Progress

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def view(as_json: bool) -> Observer:
    return Lines() if as_json else Progress()


def finish(work: Coroutine[Any, Any, Result | int]) -> NoReturn:
    sys.exit(interruptibly(work))


def interruptibly(work: Coroutine[Any, Any, Result | int]) -> int:
    """The first signal ends the run in good order. A second kills it, which a session survives too."""

    async def interruptible() -> int:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(work)
        numbers = [it for it in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(it) != signal.SIG_IGN]

        def cancel() -> None:
            task.cancel()
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            for number in numbers:
                loop.add_signal_handler(number, lambda: None)

        for number in (signal.SIGINT, *numbers):
            loop.add_signal_handler(number, cancel)
        loop.call_later(5, stay_small)
        try:
            return result if isinstance(result := await task, int) else result.exit_code
        except asyncio.CancelledError:
            return 130

    gc.freeze()  # the modules: to search them for garbage would hold up the first request
    gc.enable()
    return asyncio.run(interruptible())


def stay_small() -> None:
    """Once start-up is over. Each session that ends is cyclic garbage, which a long run must not pile up."""
    gc.set_threshold(700, 5, 5)
    # Left to itself, glibc comes to serve large blocks from each thread's own heap, where they stay once freed.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_MMAP_THRESHOLD, 1 << 20)
        mallopt(_TRIM_THRESHOLD, 2 << 20)


def hide_arguments(hidden_checks: Sequence[str]) -> None:
    """Without a process namespace, a command could read the hidden checks from our command line."""
    if hidden_checks:
        with suppress(OSError):
            start, end = map(int, Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[45:47])
            ctypes.memmove(start, b"stride".ljust(end - start, b"\0"), end - start)
