"""Our end of a sandbox on another machine, and of the commands in it."""

import asyncio
import os
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec

from longstride.errors import StrideError, UsageError
from longstride.home import user_folder
from longstride.settings import Backend, Mode, Settings
from longstride.workspace.bridges import Bridges, Connection, listening, local_services, splice
from longstride.workspace.jobs import Job
from longstride.workspace.remote.link import CHUNK, record
from longstride.workspace.remote.machine import Folder, Lost, Machine
from longstride.workspace.sandbox.process import KILLED
from longstride.workspace.shell import Gateway

Answer = dict[str, Any]
_MOST_UNSENT_INPUT = 2**16


class Stage(msgspec.Struct):
    """Where commands run there, in that machine's own paths."""

    command: str
    environ: dict[str, str]
    root: Folder
    cwd: Folder
    report: Folder
    cache: Folder


class _Doors(msgspec.Struct):
    port: int
    tmp: str


class _News(msgspec.Struct):
    size: Annotated[int, msgspec.Meta(ge=0, le=CHUNK)] | None = None
    code: Annotated[int, msgspec.Meta(ge=0, le=255)] | None = None
    idle: bool = False
    alive: bool = True


def terms(settings: Settings, environ: Mapping[str, str]) -> dict[str, object]:
    """An added folder in the user's home means the same one in their home there."""
    user = user_folder(environ).resolve()
    folders = [Path(name).resolve() for name in settings.add_dirs]
    names = [str(it.relative_to(user) if it.is_relative_to(user) else it) for it in folders]
    return {"writable": settings.mode is not Mode.READ_ONLY, "add_dirs": names}


def relayed(machine: Machine, allow_local: tuple[str, ...]) -> tuple[int, ...]:
    ports, sockets = local_services(allow_local)
    if sockets:
        raise UsageError(f"--allow-local cannot carry the socket {sockets[0]} to {machine.address}. Name a port.")
    if ports and machine.facts.backend is not Backend.BUBBLEWRAP:
        raise UsageError(
            f"--allow-local needs bubblewrap on {machine.address}: without it, all who are logged in there could "
            "reach your service. Install the `bubblewrap` package there."
        )
    return ports


class RemoteShell:
    def __init__(self, machine: Machine, id: int, gateway: Gateway | None) -> None:
        self.machine, self.id, self._gateway = machine, id, gateway
        self._bridges = Bridges()
        self._held: Connection | None = None
        self.running: set[int] = set()
        self.empty = self.standing = True

    @property
    def alive(self) -> bool:
        return self.standing and self.machine.alive

    @property
    def idle(self) -> bool:
        return (self.empty and not self.running) or not self.alive

    async def open(self, allow_local: tuple[str, ...], publish: tuple[int, ...] = ()) -> Self:
        machine, gateway, ports = self.machine, self._gateway, relayed(self.machine, allow_local)
        machine.doors |= {(self.id, port): partial(_to_service, port) for port in ports}
        machine.doors |= {(self.id, 0): gateway.serve} if gateway else {}
        files = {name: os.fsdecode(content) for name, content in (gateway.files() if gateway else {}).items()}
        try:
            self._held = await machine.stream(do="hold", stage=self.id, files=files, ports=ports)
            self._doors = await machine.hear(self._held, _Doors)
            for port in publish:
                await self._bridges.relay(listening(socket.socket(), port), partial(self.connect, port))
        except BaseException:
            await self.close()
            raise
        return self

    async def connect(self, port: int) -> Connection:
        stream = await self.machine.stream(do="dial", stage=self.id, port=port)
        if await stream[0].read(1):
            return stream
        stream[1].close()
        raise ConnectionRefusedError

    async def start(self, job: "RemoteJob", command: str, cwd: str, environ: Mapping[str, str], at: float = -1) -> None:
        """What it changes counts as changed from `at` on, by default from now."""
        environ = {**environ, "TMPDIR": self._doors.tmp}
        if self._gateway:
            environ |= self._gateway.environ(self._doors.port, Path(self._doors.tmp))
        self.running.add(job.id)
        order = {"job": job.id, "command": command, "cwd": cwd, "environ": environ, "takes_input": job.takes_input}
        job.follow(await self.machine.stream(do="run", stage=self.id, at=time.time() if at < 0 else at, **order))

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        stream = await self.machine.stream(do="pause", stage=self.id)
        with closing(stream[1]):
            with suppress(Lost):
                await self.machine.hear(stream, Answer)
            yield

    async def close(self) -> None:
        """When this returns, no process of the sandbox is left, or else the connection is gone."""
        held, self._held, self.standing = self._held, None, False
        self.machine.doors = {key: door for key, door in self.machine.doors.items() if key[0] != self.id}
        await self._bridges.close()
        if held:
            with closing(held[1]), suppress(OSError):
                held[1].write_eof()
                while await held[0].read(CHUNK):
                    pass


async def _to_service(port: int, client: Connection) -> None:
    await splice(client, await asyncio.open_connection("localhost", port))


class RemoteJob(Job):
    def __init__(
        self,
        shell: RemoteShell,
        id: int,
        command: str,
        *,
        log: Path,
        mask: Callable[[bytes], bytes],
        takes_input: bool = False,
    ) -> None:
        super().__init__(id, command, log, mask)
        self._shell, self.takes_input = shell, takes_input
        self._ended = self._loop.create_future()
        self._stream: Connection | None = None
        self._following: asyncio.Task[None] | None = None
        self._silent = self._waited = False
        self._typed = b""
        self.push: Callable[[], Awaitable[None]] | None = None
        """Before each later wait, so that it sees the edits since."""
        self.pull: Callable[[], Awaitable[None]] | None = None
        """After each wait, so that the snapshot which follows holds its changes."""

    @property
    def silent(self) -> bool:
        return self._silent

    def follow(self, stream: Connection) -> None:
        self._stream, self._following = stream, asyncio.create_task(self._follow(stream))

    async def wait(self, seconds: float) -> None:
        with suppress(Lost):
            if self._waited and self.push and not self._ended.done():
                await self.push()
        self._waited = True
        if self._typed and self._stream and not self._ended.done():
            self._stream[1].write(record(typed=self._typed.decode()))
        self._typed = b""
        await asyncio.wait([self._ended], timeout=seconds)
        try:
            if self.pull and not self.unknown:
                await self.pull()
                if self._ended.done() and self._silent and self._shell.idle:
                    self.pull = None
        except Lost:
            self._lose()

    async def kill(self) -> None:
        (await self._shell.machine.stream(do="kill", stage=self._shell.id, job=self.id))[1].close()
        self._waited = False
        await self.wait(10)

    def close(self) -> None:
        if self._following and self._stream:
            self._following.cancel()
            self._stream[1].close()
        if not self._ended.done():
            self._ended.set_result(KILLED)
        if not self._silent:
            self._keep(b"")
        self._silent = True
        super().close()

    def _type(self, typed: bytes) -> int:
        if not self.takes_input:
            raise ValueError(self.CLOSED)
        if self._ended.done() or not self._stream or self._stream[1].transport.get_write_buffer_size():
            return 0
        self._typed += (taken := typed if len(typed) <= _MOST_UNSENT_INPUT else b"")
        return len(taken)

    async def _follow(self, stream: Connection) -> None:
        shell = self._shell
        try:
            while not (self._silent and self._ended.done()):
                news = await shell.machine.hear(stream, _News)
                if news.size is not None:
                    self._keep(await stream[0].readexactly(news.size))
                    self._silent = not news.size
                elif news.code is not None and not self._ended.done():
                    shell.running.discard(self.id)
                    shell.empty, shell.standing = news.idle, shell.standing and news.alive
                    self._ended.set_result(news.code)
        except (StrideError, OSError, EOFError):
            shell.machine.lost()
            self._keep(b"")
            self._silent = True
            if not self._ended.done():
                self._lose()

    def _lose(self) -> None:
        self.unknown = (
            f"The connection to {self._shell.machine.address} was lost, so the result is unknown. Its processes are "
            "ended, and its latest changes to the workspace are dropped; other effects may have happened."
        )
        if not self._ended.done():
            self._ended.set_result(KILLED)
