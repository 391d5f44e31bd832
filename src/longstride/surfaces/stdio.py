"""Standard input and output, kept for a protocol. What we or a child would print there goes to standard error."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

LONGEST_LINE = 64 * 2**20
_TOO_LONG = b"too long\n"
"""No JSON, so that the SDK answers with a parse error."""


class Stdio:
    def __init__(self) -> None:
        self._input, self._output = open(os.dup(0), "rb"), os.dup(1)  # noqa: SIM115
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        self._writer = ThreadPoolExecutor(1)

    async def lines(self) -> AsyncIterator[bytes]:
        """Read in a thread, which takes any kind of file, and does not keep the process from ending."""
        loop, lines = asyncio.get_running_loop(), asyncio.Queue[bytes]()

        def read() -> None:
            with suppress(RuntimeError):  # the loop has ended first
                with suppress(OSError):
                    while line := self._line():
                        loop.call_soon_threadsafe(lines.put_nowait, line)
                loop.call_soon_threadsafe(lines.put_nowait, b"")

        threading.Thread(target=read, daemon=True).start()
        while line := await lines.get():
            if line.strip():
                yield line

    async def write(self, text: str) -> None:
        """Whole and in order, even if the caller is cancelled. A client that has gone is noticed by its input's end."""

        def write() -> None:
            rest = memoryview(text.encode(errors="replace"))
            with suppress(OSError):
                while rest:
                    rest = rest[os.write(self._output, rest) :]

        await asyncio.shield(asyncio.get_running_loop().run_in_executor(self._writer, write))

    async def flush(self) -> None:
        """Nothing is held back."""

    def _line(self) -> bytes:
        line = rest = self._input.readline(LONGEST_LINE)
        while len(rest) == LONGEST_LINE and not rest.endswith(b"\n"):
            line, rest = _TOO_LONG, self._input.readline(LONGEST_LINE)
        return line
