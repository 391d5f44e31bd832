"""Many streams over one pair of pipes. Both machines run this.

A stream begins with an order, and each end of it is a plain socket. Each has a window of its own, so one that nobody
reads holds up no other, and costs bounded memory.
"""

import asyncio
import itertools
import json
import os
import socket
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import IntEnum
from typing import Any

GREETING = b"\0longstride is here\n"
CHUNK = 2**17
LONGEST_RECORD = 2**26
SILENCE = 60
"""After so many beats with nothing heard, the other side counts as gone."""
BEAT = 1.0
_WINDOW = 2**22
_MOST_STREAMS = 1024
_MOST_UNSENT = 2 * LONGEST_RECORD
_HEADER = struct.Struct("!BII")

Order = dict[str, Any]


class _Kind(IntEnum):
    OPEN = 1
    DATA = 2
    TAKEN = 3
    END = 4
    DEAF = 5
    BEAT = 6


class _Stream:
    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        self.end, self.credit, self.inbox, self.ended = end, _WINDOW, bytearray(), False
        self.news = asyncio.Event()


class Link:
    def __init__(self, input: int, output: int, attend: Callable[[Order, socket.socket], None], *, first: int) -> None:
        """`attend` is given the streams that the other side opens. One side's `first` is odd, the other's even."""
        self._input, self._output, self._attend = input, output, attend
        self._loop = asyncio.get_running_loop()
        self._ids, self._parity = itertools.count(first, 2), first % 2
        self._streams: dict[int, _Stream] = {}
        self._heard, self._unsent = bytearray(), bytearray()
        self._quiet, self._room = 0, asyncio.Event()
        self._tasks = {self._loop.create_task(self._beat())}
        self.lost = asyncio.Event()
        os.set_blocking(input, False)
        os.set_blocking(output, False)
        self._loop.add_reader(input, self._read)

    def open(self, order: Mapping[str, object]) -> socket.socket:
        """From any thread. If the link is lost, the socket just ends."""
        ours, theirs = socket.socketpair()

        def begin() -> None:
            if self.lost.is_set():
                return ours.close()
            self._send(_Kind.OPEN, id := next(self._ids), json.dumps(order).encode())
            return self._carry(id, ours)

        self._loop.call_soon_threadsafe(begin)
        return theirs

    def close(self) -> None:
        if not self.lost.is_set():
            self.lost.set()
            self._loop.remove_reader(self._input)
            self._loop.remove_writer(self._output)
            for task in self._tasks:
                task.cancel()

    def _carry(self, id: int, end: socket.socket) -> None:
        stream = self._streams[id] = _Stream(end)

        async def both_ways() -> None:
            await asyncio.gather(self._outward(id, stream), self._inward(id, stream), return_exceptions=True)

        def done(task: "asyncio.Task[None]") -> None:
            self._tasks.discard(task)
            self._streams.pop(id).end.close()

        self._tasks.add(task := self._loop.create_task(both_ways()))
        task.add_done_callback(done)

    async def _outward(self, id: int, stream: _Stream) -> None:
        with suppress(OSError):
            while chunk := await self._loop.sock_recv(stream.end, CHUNK):
                await _until(stream.news, lambda: stream.credit >= len(chunk))
                await _until(self._room, lambda: len(self._unsent) < _WINDOW)
                stream.credit -= len(chunk)
                self._send(_Kind.DATA, id, chunk)
        self._send(_Kind.END, id)

    async def _inward(self, id: int, stream: _Stream) -> None:
        while await _until(stream.news, lambda: stream.inbox or stream.ended) and (chunk := stream.inbox[:CHUNK]):
            try:
                await self._loop.sock_sendall(stream.end, chunk)
            except OSError:
                self._send(_Kind.DEAF, id)
            del stream.inbox[: len(chunk)]
            self._send(_Kind.TAKEN, id, len(chunk).to_bytes(4, "big"))
        with suppress(OSError):
            stream.end.shutdown(socket.SHUT_WR)

    async def _beat(self) -> None:
        """It counts beats and not seconds, so that time for which this process was stopped is held against nobody."""
        while self._quiet < SILENCE:
            await asyncio.sleep(BEAT)
            self._quiet += 1
            self._send(_Kind.BEAT, 0)
        self.close()

    def _send(self, kind: _Kind, id: int, body: bytes = b"") -> None:
        if not self.lost.is_set():
            if not self._unsent:
                self._loop.add_writer(self._output, self._write)
            self._unsent += _HEADER.pack(kind, id, len(body)) + body
            if len(self._unsent) > _MOST_UNSENT:  # it asks, and reads no answer
                self.close()

    def _write(self) -> None:
        try:
            del self._unsent[: os.write(self._output, self._unsent)]
        except BlockingIOError:
            return
        except OSError:
            self.close()
        if len(self._unsent) < _WINDOW:
            self._room.set()
        if not self._unsent:
            self._loop.remove_writer(self._output)

    def _read(self) -> None:
        try:
            if not (chunk := os.read(self._input, CHUNK)):
                raise ConnectionError
            self._quiet = 0
            self._heard += chunk
            while len(self._heard) >= _HEADER.size and not self.lost.is_set():
                kind, id, size = _HEADER.unpack_from(self._heard)
                if size > LONGEST_RECORD:
                    raise ConnectionError
                if len(self._heard) < (end := _HEADER.size + size):
                    break
                body = bytes(self._heard[_HEADER.size : end])
                del self._heard[:end]
                self._take(_Kind(kind), id, body)
        except BlockingIOError:
            return
        except (OSError, ValueError, RecursionError):
            self.close()

    def _take(self, kind: _Kind, id: int, body: bytes) -> None:
        if kind is _Kind.OPEN:
            if id in self._streams or id % 2 == self._parity or not isinstance(order := json.loads(body), dict):
                raise ConnectionError
            if len(self._streams) >= _MOST_STREAMS:
                return self._send(_Kind.END, id)
            ours, theirs = socket.socketpair()
            self._carry(id, ours)
            return self._attend(order, theirs)
        if not (stream := self._streams.get(id)):
            return None
        if kind is _Kind.DATA:
            stream.inbox += body
            if len(stream.inbox) > _WINDOW:
                raise ConnectionError
        elif kind is _Kind.END:
            stream.ended = True
        elif kind is _Kind.TAKEN:
            stream.credit += int.from_bytes(body[:4], "big")
        elif kind is _Kind.DEAF:
            with suppress(OSError):
                stream.end.shutdown(socket.SHUT_RD)
        return stream.news.set()


async def _until(news: asyncio.Event, condition: Callable[[], object]) -> bool:
    while not condition():
        news.clear()
        await news.wait()
    return True


def record(**fields: object) -> bytes:
    return json.dumps(fields).encode() + b"\n"


def parsed(line: bytes) -> Order:
    """Raises `ConnectionError` unless it is a whole record."""
    with suppress(ValueError, RecursionError):
        if line.endswith(b"\n") and isinstance(fields := json.loads(line), dict):
            return fields
    raise ConnectionError


class Talk:
    """One end of a stream, for a thread: records, and contents of any size. It raises `ConnectionError` once cut."""

    def __init__(self, end: socket.socket) -> None:
        self._end, self._input, self._output = end, end.makefile("rb", CHUNK), end.makefile("wb", CHUNK)

    def say(self, **fields: object) -> None:
        self._output.write(record(**fields))

    def hear(self) -> Order:
        with suppress(ConnectionError):  # the other end may have said why it no longer listens
            self._output.flush()
        return parsed(self._input.readline(LONGEST_RECORD))

    def send(self, chunks: Iterable[bytes]) -> None:
        for chunk in filter(None, chunks):
            self._output.write(len(chunk).to_bytes(4, "big") + chunk)
        self._output.write(bytes(4))

    def receive(self) -> Iterator[bytes]:
        while size := int.from_bytes(self._exactly(4), "big"):
            yield self._exactly(size)

    def close(self) -> None:
        for part in (self._output, self._input, self._end):
            with suppress(OSError):
                part.close()

    def _exactly(self, size: int) -> bytes:
        if size > CHUNK or len(chunk := self._input.read(size)) < size:
            raise ConnectionError
        return chunk
