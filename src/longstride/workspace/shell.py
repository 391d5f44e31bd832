"""A sandbox made ready for commands: with their environment, and the ways in and out that were granted."""

import asyncio
import socket
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol, Self

from longstride.settings import Backend
from longstride.workspace.bridges import Bridges, Connection, listening
from longstride.workspace.jobs import Job, LocalJob
from longstride.workspace.relocation import Move
from longstride.workspace.sandbox.process import Sandbox, SandboxError
from longstride.workspace.sandbox.rules import Rules


class Gateway(Protocol):
    """The proxy through which commands reach the hosts that were granted."""

    def files(self) -> Mapping[str, bytes]:
        """What commands need in their temporary folder."""

    def environ(self, port: int, tmp: Path) -> Mapping[str, str]: ...

    async def serve(self, client: Connection) -> None: ...


class Shell:
    def __init__(
        self,
        environ: Mapping[str, str],
        mask: Callable[[bytes], bytes],
        gateway: Gateway | None,
        move: Move | None = None,
    ) -> None:
        """`move` leads from the user's workspace to the slot that the commands are meant for."""
        self._environ, self._mask, self._gateway, self._move = environ, mask, gateway, move
        self._bridges = Bridges()
        self.port = 0
        """The proxy's."""
        self.sandbox: Sandbox

    async def open(self, backend: Backend, rules: Rules, publish: tuple[int, ...] = ()) -> Self:
        if backend is Backend.BUBBLEWRAP:
            door = None
        else:  # Landlock must know the proxy's port before it starts
            door = listening(socket.socket())
            rules = replace(rules, ports=(*rules.ports, door.getsockname()[1]))
        self.sandbox = sandbox = Sandbox(backend, rules)
        try:
            try:
                await sandbox.ready()
            except SandboxError:  # a socket that it was to cover may have vanished while it started
                await sandbox.close()
                self.sandbox = sandbox = Sandbox(backend, rules)
                await sandbox.ready()
            if sandbox.own_network:
                for port in rules.ports:
                    service = partial(asyncio.open_connection, "localhost", port)
                    await self._bridges.relay(listening(await sandbox.socket(), port), service)
                for port in publish:
                    await self._bridges.relay(listening(socket.socket(), port), partial(self.connect, port))
            if self._gateway:
                door = door or listening(await sandbox.socket())
                self.port = door.getsockname()[1]
                for name, content in self._gateway.files().items():
                    (sandbox.scratch / name).write_bytes(content)
                await self._bridges.serve(door, self._gateway.serve)
            elif door:
                door.close()
        except BaseException:
            await self.close()
            raise
        return self

    def start(self, id: int, command: str, cwd: Path, log: Path, *, takes_input: bool = False) -> Job:
        environ = dict(self._environ)
        if self._move:
            command, environ = self._move.both(command, environ, mirrored=self.sandbox.own_network)
        if self.sandbox.backend is not Backend.NONE:
            environ["TMPDIR"] = str(self.sandbox.tmp)
        if self._gateway:
            environ |= self._gateway.environ(self.port, self.sandbox.tmp)
        return LocalJob(self.sandbox, id, command, cwd, environ, log=log, mask=self._mask, takes_input=takes_input)

    async def close(self) -> None:
        await self.sandbox.close()
        await self._bridges.close()

    async def connect(self, port: int) -> Connection:
        """A server that listens on `localhost` may have either address."""
        for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
            inside = await self.sandbox.socket(family)
            try:
                await asyncio.get_running_loop().sock_connect(inside, (address, port))
                return await asyncio.open_connection(sock=inside)
            except OSError:
                inside.close()
        raise ConnectionRefusedError
