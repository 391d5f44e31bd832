"""Standard input and output, kept for JSON-RPC. What we or a child would print there goes to standard error."""

import asyncio
import os
import re
import threading
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

LONGEST_LINE = 64 * 2**20
_MOST_UNHEARD = 1000
"""Messages that are taken from a client which reads none of ours."""
_ID = rb'"id" *: *(-?[1-9]\d*|0|"[\w .:-]*")'
_FIRST_ID = re.compile(rb' *\{(?: *"(?:jsonrpc|method)" *: *"[^"]*" *,)* *' + _ID)
_LAST_ID = re.compile(_ID + rb"(?: *, *\"jsonrpc\" *: *\"2\.0\")? *\}\s*\Z")
_TOO_LONG = '{"jsonrpc":"2.0","id":%s,"error":{"code":-32600,"message":"A message can have %d MiB. Send less."}}\n'


class Stdio:
    def __init__(self) -> None:
        self._input, self._output = open(os.dup(0), "rb"), os.dup(1)  # noqa: SIM115
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        self._writer = ThreadPoolExecutor(1)

    async def lines(self) -> AsyncIterator[bytes]:
        """Read in a thread, which takes any kind of file, and does not keep the process from ending."""
        loop, lines, room = asyncio.get_running_loop(), asyncio.Queue[bytes](), threading.Semaphore(2)

        def read() -> None:
            with suppress(RuntimeError):  # the loop has ended first
                with suppress(OSError):
                    for number, line in enumerate(iter(self._line, b""), 1):
                        if number % _MOST_UNHEARD == 0:
                            self._writer.submit(self._write, "").result()
                        room.acquire()
                        loop.call_soon_threadsafe(lines.put_nowait, line)
                loop.call_soon_threadsafe(lines.put_nowait, b"")

        threading.Thread(target=read, daemon=True).start()
        while line := await lines.get():
            room.release()
            if line.strip():
                yield line

    async def write(self, text: str) -> None:
        """Whole and in order, even if the caller is cancelled. A client that has gone is noticed by its input's end."""
        await asyncio.shield(asyncio.get_running_loop().run_in_executor(self._writer, self._write, text))

    async def flush(self) -> None:
        """Nothing is held back."""

    def _write(self, text: str) -> None:
        rest = memoryview(text.encode(errors="replace"))
        with suppress(OSError):
            while rest:
                rest = rest[os.write(self._output, rest) :]

    def _line(self) -> bytes:
        """One that is too long is refused here, under its id if that stands at either end, and counts as blank."""
        if len(line := self._input.readline(LONGEST_LINE)) < LONGEST_LINE or line.endswith(b"\n"):
            return line
        first, last = line[:200], line[-200:]
        while not last.endswith(b"\n") and (line := self._input.readline(2**20)):
            last = (last + line)[-200:]
        found = _FIRST_ID.match(first) or _LAST_ID.search(last)
        self._writer.submit(self._write, _TOO_LONG % (found[1].decode() if found else "null", LONGEST_LINE >> 20))
        return b"\n"
