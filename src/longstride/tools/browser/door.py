"""The browser's only way out of its sandbox: to the agent's own servers, to files, and to the network policy."""

import asyncio
import itertools
import mimetypes
import os
import socket
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from longstride.policy import hosts
from longstride.policy.proxy import LOOPBACK, Denied
from longstride.settings import Backend
from longstride.text import one_line, some
from longstride.tools import paths
from longstride.tools.registry import Context, ToolError
from longstride.workspace.bridges import Connection
from longstride.workspace.files import open_file
from longstride.workspace.sandbox.rules import Access
from longstride.workspace.shell import Shell

FILES = "files.localhost"
"""Stands for `file://`, which the browser is never given: it would read with its own rights."""
LARGEST_FILE = 50 * 2**20
MOST_DENIED = 50
_PROBES = itertools.count(-(2**20), -1)  # jobs that are no effect


def is_inside(host: str) -> bool:
    return host in (*LOOPBACK, "0.0.0.0") or host.endswith(".localhost")


def file_url(context: Context, name: str) -> str:
    return f"http://{FILES}{quote(os.fsencode(context.workspace.inside(_file(context, name))))}"


class Door:
    def __init__(self, context: Context, shell: Shell) -> None:
        self.password = os.urandom(12).hex()
        self._context, self._shell, self._proxy = context, shell, context.proxy(())
        self._permitted: set[int] = set()
        self._journaled: set[str] = set()
        self._turned: dict[str, Exception] = {}
        self._outward: dict[asyncio.Task[object], str] = {}
        self._serving: set[asyncio.Task[None]] = set()

    def follow(self, context: Context, shell: Shell, also: list[str] | None = None) -> None:
        """Before each step. `also` are the hosts that were allowed for a new page, in place of the last one's."""
        if shell is not self._shell:
            self._permitted.clear()
        self._context, self._shell = context, shell
        if also is not None:
            self._proxy = context.proxy(also)
            self._turned.clear()
        for task in [task for task, name in self._outward.items() if not self._proxy.covers(name)]:
            task.cancel()

    def notes(self) -> list[str]:
        """What was turned away since the last call."""
        turned, self._turned = self._turned, {}
        denied = [name for name, why in turned.items() if isinstance(why, Denied) and not self._proxy.covers(name)]
        notes = [f"It denied {some([one_line(it) for it in denied])}. To ask the user, use `hosts` of `browser_open`."]
        notes *= bool(denied)
        for name, why in [it for it in turned.items() if it[0] not in denied][:3]:
            host, port = hosts.split_port(name)
            if isinstance(why, Denied):
                notes.append(one_line(f"{why}.", 300))
            elif is_inside(host):
                notes.append(
                    f"Nothing listens on port {port} in the sandbox. Start your server with `shell`; "
                    f"one of the user's own needs `--allow-local {port}`."
                )
            else:
                notes.append(f"{one_line(name)} is allowed but does not answer.")
        return [f"[sandbox] {note}" for note in notes]

    async def serve(self, client: Connection) -> None:
        await self._proxy.serve(client, self)

    async def own(self, host: str, port: int) -> Connection | None:
        name = hosts.joined(host, port)
        if host == FILES:
            return await self._to_files()
        if is_inside(host):
            try:
                return await self._to_server(port)
            except OSError:
                if not self._proxy.covers(name):
                    raise
        # A page must not fill the journal with its tries.
        if (name in self._journaled or len(self._journaled) >= MOST_DENIED) and not self._proxy.covers(name):
            raise Denied(name)
        if task := asyncio.current_task():
            self._outward[task] = name
            task.add_done_callback(self._outward.pop)
        return None

    def turned(self, name: str, why: Exception) -> None:
        if len(self._turned) < MOST_DENIED:
            self._turned[name] = why
        if isinstance(why, Denied):
            self._journaled.add(name)
            told = self._context.denied_hosts  # or the next command's result would claim it
            told[:] = [note for note in told if not note.startswith(f"{name} (")]

    async def _to_server(self, port: int) -> Connection:
        """Landlock binds the commands and not us, so one of them shows first that it may reach the port."""
        sandbox = self._shell.sandbox
        if sandbox.backend is Backend.LANDLOCK and port not in self._permitted:
            command = f": </dev/tcp/127.0.0.1/{port} || : </dev/tcp/::1/{port}"
            with open(os.devnull, "r+b") as nothing:
                tried = sandbox.start(
                    next(_PROBES), command, Path("/"), {}, stdin=nothing.fileno(), output=nothing.fileno()
                )
            if await asyncio.shield(tried):
                raise ConnectionRefusedError
            self._permitted.add(port)
        return await self._shell.connect(port)

    async def _to_files(self) -> Connection:
        ours, theirs = socket.socketpair()
        self._serving.add(task := asyncio.create_task(self._send_file(await asyncio.open_connection(sock=ours))))
        task.add_done_callback(self._serving.discard)
        return await asyncio.open_connection(sock=theirs)

    async def _send_file(self, client: Connection) -> None:
        """Pages from elsewhere can neither embed it nor read it."""
        with closing(client[1]), suppress(OSError, EOFError, IndexError, ValueError, asyncio.LimitOverrunError):
            target = (await asyncio.wait_for(client[0].readuntil(b"\r\n\r\n"), 10)).decode("latin-1").split(" ")[1]
            try:
                path = _file(self._context, unquote(urlsplit(target).path, errors="surrogateescape"))
                self._context.secrets.learn(path)
                content = await asyncio.to_thread(self._content, path)
                status, kind = "200 OK", mimetypes.guess_type(path)[0] or "text/plain"
            except (ToolError, OSError) as error:
                status, kind, content = "404 Not Found", "text/plain", str(error).encode(errors="replace")
            with suppress(UnicodeError):
                kind += "; charset=utf-8" * bool(content.decode())
            client[1].write(
                f"HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {len(content)}\r\nConnection: close\r\n"
                "Cache-Control: no-store\r\nCross-Origin-Resource-Policy: same-origin\r\n"
                "X-Frame-Options: SAMEORIGIN\r\n\r\n".encode()
                + content
            )
            await client[1].drain()

    def _content(self, path: Path) -> bytes:
        with open_file(path) as file:
            if os.fstat(file.fileno()).st_size > LARGEST_FILE:
                raise ToolError(f"It has more than {LARGEST_FILE:,} bytes.")
            return self._context.secrets.mask_bytes(file.read(LARGEST_FILE))


def _file(context: Context, name: str) -> Path:
    """One that `read` gives in every mode, with no gate."""
    reading = paths.reading(context, name)
    if os.path.isdir(reading.path):
        reading = paths.reading(context, f"{name}/index.html")
    if reading.access is Access.HIDDEN or not reading.near:
        raise ToolError("The browser opens only files in the workspace, an added folder or $TMPDIR.")
    if not os.path.exists(reading.path):
        raise paths.missing(context, reading.path)
    return reading.path
