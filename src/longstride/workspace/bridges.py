"""Carrying connections across the edge of a sandbox."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from longstride.errors import UsageError

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Bridges:
    """Listening sockets and the connections that they accepted, closed together."""

    def __init__(self) -> None:
        self._servers: list[asyncio.Server] = []
        self._tasks: set[asyncio.Task[None]] = set()

    async def serve(self, listener: socket.socket, handle: Callable[[Connection], Awaitable[None]]) -> None:
        async def attend(connection: Connection) -> None:
            try:
                with suppress(OSError):
                    await handle(connection)
            finally:
                connection[1].close()

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._tasks.add(task := asyncio.create_task(attend((reader, writer))))
            task.add_done_callback(self._tasks.discard)

        self._servers.append(await asyncio.start_server(accept, sock=listener))

    async def relay(self, listener: socket.socket, connect: Callable[[], Awaitable[Connection]]) -> None:
        async def handle(connection: Connection) -> None:
            await splice(connection, await connect())

        await self.serve(listener, handle)

    async def close(self) -> None:
        for server in self._servers:
            server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


def listening(listener: socket.socket, port: int = 0) -> socket.socket:
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(("127.0.0.1", port))
    except OSError as error:
        listener.close()
        raise UsageError(f"Cannot listen on port {port}: {error.strerror}. Free it or choose another.") from error
    listener.listen(128)
    return listener


async def splice(near: Connection, far: Connection) -> None:
    """Copy both ways until the far end has said all that it will."""
    outward = asyncio.create_task(_copy(near[0], far[1]))
    try:
        await _copy(far[0], near[1])
    finally:
        outward.cancel()
        far[1].close()


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while chunk := await source.read(65536):
            sink.write(chunk)
            await sink.drain()
        if sink.can_write_eof():
            sink.write_eof()


def local_services(names: tuple[str, ...]) -> tuple[tuple[int, ...], tuple[Path, ...]]:
    """The ports and the Unix sockets among the values of `--allow-local`."""
    ports, sockets = [], []
    for name in dict.fromkeys(names):
        number = name.removeprefix("localhost:").removeprefix("127.0.0.1:")
        if number.isdecimal() and 0 < int(number) < 65536:
            ports.append(int(number))
        elif Path(name).is_socket():
            sockets.append(Path(name).resolve())
        else:
            raise UsageError(f"--allow-local takes a port or a Unix socket, and {name!r} is neither. Is it running?")
    return tuple(dict.fromkeys(ports)), tuple(sockets)
