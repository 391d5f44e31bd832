"""Sandboxes and commands on the other machine. Each lasts as long as the client holds its stream open."""

import asyncio
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from longstride.settings import Backend
from longstride.workspace.bridges import Bridges, Connection, listening, splice
from longstride.workspace.files import parent_of
from longstride.workspace.jobs import quiet_terminal
from longstride.workspace.remote.link import CHUNK, Link, Order, parsed, record
from longstride.workspace.sandbox.rules import Rules
from longstride.workspace.shell import Shell


class _Gateway:
    """The proxy is the client's, so its grants decide, and what it lends never comes here."""

    def __init__(self, files: Mapping[str, str], dial: Callable[[], "asyncio.Future[Connection]"]) -> None:
        self._files, self._dial = files, dial

    def files(self) -> Mapping[str, bytes]:
        return {name: os.fsencode(text) for name, text in self._files.items()}

    def environ(self, port: int, tmp: Path) -> Mapping[str, str]:
        return {}

    async def serve(self, client: Connection) -> None:
        await splice(client, await self._dial())


async def hold(
    link: Link, backend: Backend, rules: Rules, order: Order, client: Connection, shells: dict[int, Shell]
) -> None:
    def dial(port: int) -> "asyncio.Future[Connection]":
        return asyncio.ensure_future(asyncio.open_connection(sock=link.open({"stage": order["stage"], "port": port})))

    shell = await Shell({}, bytes, _Gateway(order["files"], partial(dial, 0))).open(backend, rules)
    bridges, shells[order["stage"]] = Bridges(), shell
    try:
        for port in order["ports"]:
            await bridges.relay(listening(await shell.sandbox.socket(), port), partial(dial, port))
        client[1].write(record(port=shell.port, tmp=str(shell.sandbox.tmp)))
        await client[0].read()
    finally:
        del shells[order["stage"]]
        await shell.close()
        await bridges.close()


async def pause(shell: Shell, client: Connection) -> None:
    async with shell.sandbox.paused():
        client[1].write(record())
        await client[0].read()


async def run(shell: Shell, order: Order, client: Connection) -> None:
    """Its output, its end and the end of its output are told in the order in which they came."""
    loop, sandbox, (listener, teller), cwd = asyncio.get_running_loop(), shell.sandbox, client, Path(order["cwd"])
    with suppress(OSError), parent_of(cwd / "any", create=True):
        pass  # an empty folder is not sent
    keys, stdin = quiet_terminal() if order["takes_input"] else (None, os.open(os.devnull, os.O_RDONLY))
    output, theirs = os.pipe()
    os.set_blocking(output, False)
    ended = sandbox.start(order["job"], order["command"], cwd, order["environ"], stdin=stdin, output=theirs)
    os.close(stdin)
    os.close(theirs)
    typing, woken = asyncio.ensure_future(_type(listener, keys)), asyncio.Event()
    for future in (ended, typing):
        future.add_done_callback(lambda _: woken.set())
    told = silent = False
    try:
        while not (typing.done() or (told and silent)):
            if not silent:
                loop.add_reader(output, woken.set)
            await woken.wait()
            loop.remove_reader(output)
            woken.clear()
            over = ended.done()
            with suppress(BlockingIOError):
                for _ in range(0 if silent else 32):
                    teller.write(record(size=len(chunk := os.read(output, CHUNK))) + chunk)
                    if silent := not chunk:
                        break
                    await teller.drain()
            if over and not told:
                told = True
                teller.write(record(code=ended.result(), idle=sandbox.idle, alive=sandbox.alive))
    finally:
        typing.cancel()
        loop.remove_reader(output)
        os.close(output)
        if keys is not None:
            os.close(keys)


async def _type(listener: asyncio.StreamReader, keys: int | None) -> None:
    with suppress(ConnectionError):
        while typed := parsed(await listener.readline())["typed"].encode():
            while typed and keys is not None:
                try:
                    typed = typed[os.write(keys, typed) :]
                except BlockingIOError:
                    await asyncio.sleep(0.05)
                except OSError:
                    break
