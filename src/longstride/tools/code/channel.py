"""A program in a sandbox that speaks JSON behind `Content-Length`, as language servers and debug adapters do.

Its input and output are named pipes in the sandbox's temporary folder. Nothing here ever waits for it to read.
"""

import asyncio
import itertools
import json
import os
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from longstride.text import one_line
from longstride.workspace.shell import Shell

LARGEST_MESSAGE = 16 * 2**20
MOST_UNREAD = 64 * 2**20
LARGEST_LOG = 32 * 2**20
_LONGEST_HEADER = 8192
_LENGTH = re.compile(rb"(?i)content-length: *(\d{1,12})\b")
_NONSENSE = "wrote something that is not the protocol"
_JOBS = itertools.count(-1_000_000, -1)  # those of effects count up from 1

Message = dict[str, Any]
T = TypeVar("T")


class Gone(Exception):
    """The program has ended, or was ended. The text follows its name in a sentence."""


class Declined(Exception):
    """It is alive, and did not do what was asked."""


def understood(value: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind)
    except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
        raise Declined(f"its answer is not the protocol's ({one_line(str(error))})") from error


class Channel:
    def __init__(self, shell: Shell, command: str, cwd: Path, logs: Path, receive: Callable[[Message], None]) -> None:
        self.gone: str | None = None
        self.received = 0
        self.news = asyncio.Event()
        """Set by each message, and at the end."""
        self._receive, self._sandbox, self._loop = receive, shell.sandbox, asyncio.get_running_loop()
        self._inbox, self._outbox = bytearray(), bytearray()
        self._waiting: dict[int, asyncio.Future[Message | None]] = {}
        name = f".channel-{os.urandom(6).hex()}"
        self._pipes = [shell.sandbox.scratch / f"{name}-{end}" for end in ("in", "out")]
        self._to, self._from = map(_opened, self._pipes)
        to, back = (shlex.quote(str(shell.sandbox.tmp / pipe.name)) for pipe in self._pipes)
        self._job = shell.start(next(_JOBS), f"exec <{to} >{back}\n{command}", cwd, logs / name)
        self._job.when_ended(self._ended)
        self._loop.add_reader(self._from, self._read)

    def send(self, message: Message) -> None:
        if self.gone:
            return
        body = json.dumps(message).encode()
        self._outbox += b"Content-Length: %d\r\n\r\n%b" % (len(body), body)
        self._write()
        if len(self._outbox) > MOST_UNREAD:
            self.close("stopped reading")
        elif not self.gone and self._job.log.exists() and self._job.log.stat().st_size > LARGEST_LOG:
            self.close("flooded its log")

    async def ask(self, id: int, message: Message, seconds: float) -> Message:
        """A program that does not answer in time is ended."""
        self.check()
        answer: asyncio.Future[Message | None] = self._loop.create_future()
        self._waiting[id] = answer
        try:
            self.send(message)
            await asyncio.wait([answer], timeout=seconds)
        finally:
            self._waiting.pop(id, None)
        if answer.done() and (found := answer.result()):
            return found
        self.close(f"did not answer in {seconds:g} s")
        raise Gone(self.gone)

    def answered(self, id: object, message: Message) -> None:
        if isinstance(id, int) and (answer := self._waiting.pop(id, None)):
            answer.set_result(message)

    async def until(self, condition: Callable[[], object], seconds: float) -> bool:
        """Whether it came true in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    self.check()
                    self.news.clear()
                    await self.news.wait()
        return bool(condition())

    def check(self) -> None:
        if self.gone:
            raise Gone(self.gone)

    def close(self, why: str = "was stopped") -> None:
        if self.gone:
            return
        self.gone = why
        self._sandbox.kill(self._job.id)
        self._loop.remove_reader(self._from)
        self._loop.remove_writer(self._to)
        os.close(self._from)
        os.close(self._to)
        self._job.close()
        self._inbox, self._outbox = bytearray(), bytearray()
        for file in (*self._pipes, self._job.log):
            with suppress(OSError):
                file.unlink()
        while self._waiting:
            self._waiting.popitem()[1].set_result(None)
        self.news.set()

    async def end(self) -> None:
        self.close()
        await self._job.wait(10)

    def _ended(self) -> None:
        if not self.gone:
            self._read()
        if not self.gone:
            said = one_line(" ".join(self._job.news(2000)[0].strip().splitlines()[-3:]), 300)
            self.close(f"ended with exit {self._job.exit_code}" + f" ({said})" * bool(said))

    def _write(self) -> None:
        with suppress(BlockingIOError):
            del self._outbox[: os.write(self._to, self._outbox[: 2**16])]
        if self._outbox:
            self._loop.add_writer(self._to, self._write)
        else:
            self._loop.remove_writer(self._to)

    def _read(self) -> None:
        with suppress(BlockingIOError):
            self._inbox += os.read(self._from, 2**16)
        try:
            while not self.gone and (body := next_body(self._inbox)) is not None:
                self.received += len(body)
                if not isinstance(message := json.loads(body.decode(errors="replace")), dict):
                    raise ValueError
                with suppress(Declined):
                    self._receive(message)
                self.news.set()
        except Gone as error:
            self.close(str(error))
        except (ValueError, RecursionError):
            self.close(_NONSENSE)


def next_body(inbox: bytearray) -> bytearray | None:
    """Takes it out, once all of it has come."""
    if (end := inbox.find(b"\r\n\r\n", 0, _LONGEST_HEADER)) < 0 and len(inbox) < _LONGEST_HEADER:
        return None
    if end < 0 or not (length := _LENGTH.search(bytes(inbox[:end]))):
        raise Gone(_NONSENSE)
    if (size := int(length[1])) > LARGEST_MESSAGE:
        raise Gone(f"sent a message of more than {LARGEST_MESSAGE >> 20} MB")
    if len(inbox) < end + 4 + size:
        return None
    body = inbox[end + 4 : end + 4 + size]
    del inbox[: end + 4 + size]
    return body


def _opened(pipe: Path) -> int:
    """For both reading and writing, so that neither side's opening waits for the other."""
    os.mkfifo(pipe, 0o600)
    return os.open(pipe, os.O_RDWR | os.O_NONBLOCK | os.O_NOFOLLOW)
