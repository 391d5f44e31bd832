"""One connection to another machine. Nothing that it says is taken on trust."""

import asyncio
import itertools
import os
import re
import signal
import socket
import subprocess
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import IO, Annotated, Any, Self, TypeVar

import msgspec

from longstride.errors import StrideError
from longstride.settings import Backend
from longstride.text import one_line, valid
from longstride.workspace import environment
from longstride.workspace.bridges import Connection
from longstride.workspace.programs import Tail
from longstride.workspace.remote import bundle, transports
from longstride.workspace.remote.link import GREETING, Link, Order, Talk, parsed

T = TypeVar("T")
# No name of a file decodes to these surrogates.
Folder = Annotated[str, msgspec.Meta(pattern=r"^(/[^/\0\ud800-\udc7f\udd00-\udfff]+){3,}\Z", max_length=4096)]
_START_SECONDS = 60
_LEAVING_SECONDS = 10
_LONGEST_BANNER = 2**16
_STEPS = {
    r"host key|IDENTIFICATION HAS CHANGED": "Log in once with `ssh`, and check its host key",
    r"permission denied \(|authentication fail": "Set up a login that needs no prompt: a key, in your agent if locked",
    r"python3.*(not found|no such)|not found.*python3|it has Python": "Use Linux with `python3` 3.10 or later",
    r"XDG_CACHE_HOME|Traceback": "Mend that there",
}


class Lost(StrideError):
    """The connection is gone, and with it every process there."""


class Facts(msgspec.Struct):
    root: Folder
    backend: Backend
    gaps: list[str]
    environ: dict[str, str]
    programs: frozenset[str]


class Machine:
    def __init__(self, address: str) -> None:
        self.address = address
        self.doors: dict[tuple[int, int], Callable[[Connection], Awaitable[None]]] = {}
        """All that the other side may connect to, by stage and port."""
        self.stages = itertools.count(1)
        self._held = ExitStack()
        self._tasks: set[asyncio.Task[None]] = set()
        self._link: Link | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self._loop = asyncio.get_running_loop()
        self._errors: Tail
        self.facts: Facts

    @property
    def alive(self) -> bool:
        return bool(self._link and not self._link.lost.is_set())

    async def open(self, environ: Mapping[str, str], payload: bytes, **greeting: object) -> Self:
        ours, theirs = os.pipe()
        self._errors = Tail(ours, 4000)
        try:
            with open(theirs, "wb") as errors:
                process = await self._launch(environ, errors)
            assert process.stdin and process.stdout
            with suppress(TimeoutError, ConnectionError, Lost):
                async with asyncio.timeout(_START_SECONDS):
                    await asyncio.to_thread(_handshake, process.stdin, process.stdout, payload)
                    self._link = Link(process.stdout.fileno(), process.stdin.fileno(), self._attend, first=1)
                    self.facts = await self.ask(Facts, do="greet", **greeting)
                    return self
            await self._hang_up()
            raise self._unreachable(self._errors.text())
        except BaseException:
            await self.close()
            raise

    async def _launch(self, environ: Mapping[str, str], errors: IO[bytes]) -> subprocess.Popen[bytes]:
        transport = transports.find(self.address)
        entering = asyncio.create_task(
            asyncio.to_thread(lambda: self._held.enter_context(transport(self.address, list(bundle.COMMAND))))
        )
        try:
            # In a session of its own it has no terminal to ask at, and Ctrl-C does not reach it.
            self._process = subprocess.Popen(
                list(await asyncio.shield(entering)),
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=environment.unconfined(environ),
                start_new_session=True,
            )
        except asyncio.CancelledError:
            await asyncio.wait([entering])  # what the back end has begun to make, it must be told to remove
            raise
        except StrideError:
            raise
        except Exception as error:
            raise self._unreachable(repr(error)) from error
        return self._process

    def _unreachable(self, said: str) -> StrideError:
        lines = [line for line in said.splitlines() if line.strip()]
        cause = one_line(" ".join(lines[-1:] if "Traceback" in said else lines[-2:]), 400).rstrip(".") or "no answer"
        cause = cause.removeprefix("AssertionError: ")
        usual = "Check the address, and that the machine is up and lets you in"
        step = next((step for sign, step in _STEPS.items() if re.search(sign, said, re.I)), usual)
        return StrideError(f"Cannot use {self.address}: {cause}. {step}, then try again.")

    @contextmanager
    def talk(self, **order: object) -> Iterator[Talk]:
        """For a thread. A talk that is cut short leaves the two sides at odds, so it ends the connection."""
        assert self._link
        try:
            with closing(Talk(self._link.open(order))) as talk:
                try:
                    yield talk
                except BrokenPipeError:
                    self.checked(talk.hear())
                    raise
        except BaseException as error:
            self._loop.call_soon_threadsafe(self._link.close)
            if isinstance(error, ConnectionError | msgspec.ValidationError | UnicodeEncodeError):
                raise self.lost() from error
            raise

    def call(self, kind: type[T], **order: object) -> T:
        with self.talk(**order) as talk:
            return msgspec.convert(self.checked(talk.hear()), kind)

    async def ask(self, kind: type[T], **order: object) -> T:
        return await asyncio.to_thread(lambda: self.call(kind, **order))

    async def stream(self, **order: object) -> Connection:
        assert self._link
        return await asyncio.open_connection(sock=self._link.open(order))

    async def hear(self, stream: Connection, kind: type[T]) -> T:
        try:
            return msgspec.convert(self.checked(parsed(await stream[0].readline())), kind)
        except (ConnectionError, ValueError) as error:
            raise self.lost() from error

    def checked(self, answer: dict[str, Any]) -> dict[str, Any]:
        if "error" in answer:
            raise StrideError(f"On {self.address}: {valid(one_line(str(answer['error']), 600)).rstrip('.')}.")
        return answer

    def lost(self) -> Lost:
        if self._link:
            self._loop.call_soon_threadsafe(self._link.close)
        return Lost(f"The connection to {self.address} was lost. Check it, then try again.")

    def _attend(self, order: Order, end: socket.socket) -> None:
        async def serve(door: Callable[[Connection], Awaitable[None]]) -> None:
            # As accepted, so that the proxy is the server if it begins TLS.
            accepted: asyncio.Future[Connection] = self._loop.create_future()
            protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader(), lambda *ends: accepted.set_result(ends))
            await self._loop.connect_accepted_socket(lambda: protocol, end)
            connection = await accepted
            with closing(connection[1]), suppress(OSError):
                await door(connection)

        wanted = (order.get("stage"), order.get("port"))
        if not (door := next((door for key, door in self.doors.items() if key == wanted), None)):
            return end.close()
        self._tasks.add(task := asyncio.create_task(serve(door)))
        return task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        """If the other side can still hear, its processes have ended and its folder is free when this returns."""
        for task in self._tasks:
            task.cancel()
        with closing(self._errors):
            await self._hang_up()
        with suppress(Exception):  # a back end that fails to tidy up must not cost the run its outcome
            await asyncio.to_thread(self._held.close)

    async def _hang_up(self) -> None:
        patience, process, self._process = _LEAVING_SECONDS if self.alive else 0.2, self._process, None
        if self._link:
            self._link.close()
        if process and process.stdin and process.stdout:
            process.stdin.close()
            try:
                with suppress(subprocess.TimeoutExpired):
                    await asyncio.to_thread(process.wait, patience)
            finally:
                if process.poll() is None:
                    with suppress(OSError):
                        os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
                process.stdout.close()


def _handshake(to: IO[bytes], of: IO[bytes], payload: bytes) -> None:
    """A login may print anything first."""
    with suppress(ValueError):  # we have hung up
        while payload:
            payload = payload[to.write(payload) :]
        heard = b""
        while len(heard) < _LONGEST_BANNER and (byte := of.read(1)):
            if (heard := heard + byte).endswith(GREETING):
                return
    raise ConnectionError
