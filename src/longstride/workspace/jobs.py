"""A command and its output. The output goes to a file as it comes, so its size costs no memory."""

import asyncio
import os
import termios
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path

from longstride.text import plain
from longstride.workspace.sandbox.process import Sandbox

LARGEST_LOG = 256 * 2**20
LONGEST_INPUT_LINE = 1000  # a terminal's own limit on macOS is 1,024 bytes
_KEPT_TAIL = 64 * 1024
_LONGEST_SECRET = 8192


class Job(ABC):
    CLOSED = "its input is closed; start it with `wait` of 5 or less to keep the input open"

    def __init__(self, id: int, command: str, log: Path, mask: Callable[[bytes], bytes]) -> None:
        self.id, self.command, self.log, self._mask = id, command, log, mask
        self.unknown: str | None = None
        """Why its exit code says nothing, if that is so."""
        self._loop = asyncio.get_running_loop()
        self._file = open(log, "w+b", buffering=0)  # noqa: SIM115
        self._shown = self._dropped = 0
        self._tail = self._unfinished = b""
        self._ended: asyncio.Future[int]

    @property
    def exit_code(self) -> int | None:
        return self._ended.result() if self._ended.done() else None

    @property
    @abstractmethod
    def silent(self) -> bool:
        """Whether no process is left that could add to the output."""

    def when_ended(self, action: Callable[[], None]) -> None:
        self._ended.add_done_callback(lambda _: action())

    @abstractmethod
    async def wait(self, seconds: float) -> None:
        """For the command itself, not for a background child that still holds its output."""

    @abstractmethod
    async def kill(self) -> None: ...

    def feed(self, text: str) -> None:
        """Type lines, or with no text the end of the input."""
        typed = (text.removesuffix("\n") + "\n").encode() if text else b"\x04"
        if max(map(len, typed.split(b"\n"))) > LONGEST_INPUT_LINE:
            raise ValueError(f"a line of input can have {LONGEST_INPUT_LINE} bytes; write longer input to a file")
        if (taken := self._type(typed)) < len(typed):
            raise ValueError(f"it took only the first {taken} bytes, and is not reading more")

    def news(self, limit: int) -> tuple[str, bool]:
        """What it has printed since the last call, at most about `limit` bytes of it, and whether that is all."""
        self._keep(b"")
        start, end = self._shown, self._file.tell()
        tail, dropped = self._tail, self._dropped
        self._shown, self._tail, self._dropped = end, b"", 0
        size = end - start + dropped
        if size <= limit:
            return plain(os.pread(self._file.fileno(), end - start, start) + tail), True
        first = os.pread(self._file.fileno(), limit // 4, start)
        rest = limit - limit // 4
        last = (os.pread(self._file.fileno(), rest, max(start, end - rest)) + tail)[-rest:]
        first, last = first.rpartition(b"\n")[0] or first, last.partition(b"\n")[2] or last
        return f"{plain(first)}\n[… {size - len(first) - len(last):,} bytes cut …]\n{plain(last)}", False

    def close(self) -> None:
        self._file.close()

    @abstractmethod
    def _type(self, typed: bytes) -> int:
        """How much of it was taken."""

    def _keep(self, chunk: bytes) -> None:
        """An unfinished line waits for the next chunk, which may hold the rest of a secret. An empty one ends that."""
        text = self._mask(self._unfinished + chunk)
        end = max(text.rfind(b"\n") + 1, len(text) - _LONGEST_SECRET) if chunk else len(text)
        chunk, self._unfinished = text[:end], text[end:]
        try:
            if self._file.tell() < LARGEST_LOG:
                self._file.write(chunk)
                return
        except OSError:  # the disk is full, which is no reason to lose the end of the output
            pass
        self._tail = (self._tail + chunk)[-_KEPT_TAIL:]
        self._dropped += len(chunk)


class LocalJob(Job):
    def __init__(
        self,
        sandbox: Sandbox,
        id: int,
        command: str,
        cwd: Path,
        environ: Mapping[str, str],
        *,
        log: Path,
        mask: Callable[[bytes], bytes],
        takes_input: bool = False,
    ) -> None:
        super().__init__(id, command, log, mask)
        self._sandbox = sandbox
        # Input is a terminal, not a pipe: a REPL then answers line by line, and `rg` does not search it.
        self._input: int | None
        self._input, stdin = quiet_terminal() if takes_input else (None, os.open(os.devnull, os.O_RDONLY))
        self._output: int | None
        self._output, output = os.pipe()
        os.set_blocking(self._output, False)
        self._ended = sandbox.start(id, command, cwd, environ, stdin=stdin, output=output)
        os.close(stdin)
        os.close(output)
        self._loop.add_reader(self._output, self._pump)

    @property
    def silent(self) -> bool:
        return self._output is None

    async def wait(self, seconds: float) -> None:
        await asyncio.wait([self._ended], timeout=seconds)
        for _ in range(32):
            if not self._pump():
                break

    async def kill(self) -> None:
        self._sandbox.kill(self.id)
        await self.wait(10)

    def close(self) -> None:
        self._close_output()
        if self._input is not None:
            os.close(self._input)
            self._input = None
        super().close()

    def _type(self, typed: bytes) -> int:
        if self._input is None:
            raise ValueError(self.CLOSED)
        try:
            return os.write(self._input, typed)
        except BlockingIOError:
            return 0

    def _pump(self) -> bool:
        try:
            chunk = b"" if self._output is None else os.read(self._output, 65536)
        except BlockingIOError:
            return False
        if not chunk:
            self._close_output()
            return False
        self._keep(chunk)
        return True

    def _close_output(self) -> None:
        if self._output is not None:
            self._keep(b"")
            self._loop.remove_reader(self._output)
            os.close(self._output)
            self._output = None


def quiet_terminal() -> tuple[int, int]:
    ours, theirs = os.openpty()
    modes = termios.tcgetattr(theirs)
    modes[3] &= ~termios.ECHO
    termios.tcsetattr(theirs, termios.TCSANOW, modes)
    os.set_blocking(ours, False)
    return ours, theirs
