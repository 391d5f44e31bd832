"""Our end of the driver. Its sandbox is not the agent's: commands cannot reach the browser or its profile, and the
browser can write nothing else and has no network but the door."""

import asyncio
import fcntl
import os
import shlex
import socket
import sys
import tempfile
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from longstride.errors import StrideError
from longstride.settings import Backend
from longstride.text import plain
from longstride.tools.browser import installed
from longstride.tools.browser.door import Door
from longstride.tools.browser.forms import Form
from longstride.tools.browser.outline import Seen
from longstride.tools.quoting import failure
from longstride.tools.registry import Context, ToolError
from longstride.workspace.bridges import Bridges, Connection, listening
from longstride.workspace.sandbox.lookup import path_outside
from longstride.workspace.sandbox.process import Sandbox
from longstride.workspace.sandbox.rules import PACKAGE, TMP, Access, Rules

LONGEST_START = 200
LONGEST_ANSWER = 2**25
_PASSED_ON = ("LANG", "LC_ALL", "TZ", "LD_LIBRARY_PATH", "FONTCONFIG_FILE", "PLAYWRIGHT_NODEJS_PATH")


class Answer(Struct):
    events: list[str]
    """Dialogs, pop-ups and downloads."""
    held: list[Form]
    errors: int
    fault: str = ""
    said: str = ""
    """A failure in Playwright's words, which may quote the page."""
    page: Seen | None = None
    status: int | None = None
    loading: int = 0
    log: list[tuple[str, str, int]] = []
    image: bytes = b""
    height: int = 0
    shown: int = 0


def needed(context: Context) -> tuple[Path, Path]:
    """Playwright's folder, and the browser."""
    workspace = context.workspace
    if workspace.remote:
        raise ToolError("The browser is not available while commands run on another machine. Use `curl` there.")
    try:
        return installed.playwright(), installed.chromium(context.settings, workspace.environ, workspace.roots)
    except StrideError as error:
        raise ToolError(f"{error} Only the user can do that.") from error


class Process:
    def __init__(self, context: Context, door: Door) -> None:
        self.door, self.profile = door, context.workspace.rules.browser_profile
        self._stack = AsyncExitStack()
        self._channel: Connection
        self._ended: asyncio.Future[int] | None = None
        self._output = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115

    @property
    def alive(self) -> bool:
        return bool(self._ended and not self._ended.done())

    async def start(self, context: Context) -> Self:
        try:
            await self._start(context)
        except BaseException as error:
            await self.kill()
            if isinstance(error, StrideError):
                raise ToolError(str(error)) from error
            raise
        return self

    async def ask(self, context: Context, do: str, *, within: float, **order: object) -> Answer:
        """If no answer comes, the browser is ended, so that a step never happens after its result was given."""
        try:
            async with asyncio.timeout(within):
                self._channel[1].write(msgspec.json.encode({"do": do, **order}) + b"\n")
                return msgspec.json.decode(await self._channel[0].readline(), type=Answer)
        except asyncio.CancelledError:
            await self.kill()
            raise
        except (OSError, ValueError, RecursionError) as error:
            said = plain(os.pread(self._output.fileno(), 600, max(0, self._output.seek(0, os.SEEK_END) - 600)))
            await self.kill()
            what = "did not respond, and was ended" if isinstance(error, TimeoutError) else "crashed"
            unknown = " Whether this step took effect is unknown." * (do in ("act", "submit"))
            raise failure(context, f"The browser {what}.{unknown} `browser_open` starts a new one.", said) from error

    async def close(self) -> None:
        try:
            if self.profile and self._ended and self.alive:  # it saves the cookies as it leaves
                with suppress(OSError):
                    self._channel[1].write_eof()
                    await asyncio.wait([self._ended], timeout=10)
        finally:
            await self.kill()

    async def kill(self) -> None:
        await self._stack.aclose()

    async def _start(self, context: Context) -> None:
        workspace, (library, program) = context.workspace, needed(context)
        # Chromium does not run under our Seatbelt profile. There it has its own, and the door by its flags alone.
        backend = Backend.NONE if workspace.backend is Backend.SEATBELT else workspace.backend
        programs = [Path(sys.prefix), Path(sys.base_prefix), library, PACKAGE, program, program.resolve().parent]
        rules = Rules().giving(Access.HIDDEN, workspace.rules.having(Access.HIDDEN))
        rules = rules.giving(Access.READ, {it.resolve() for it in [*programs, program.parent]} - {TMP})
        if self.profile:
            if any(map(program.resolve().is_relative_to, workspace.roots)):
                raise ToolError("A `browser` in the workspace is not given the user's profile.")
            self._take(self.profile)
            rules = rules.giving(Access.WRITE, [self.profile])
        door = None if backend is Backend.BUBBLEWRAP else self._stack.enter_context(listening(socket.socket()))
        self._stack.push_async_callback((bridges := Bridges()).close)
        sandbox = Sandbox(backend, Rules(rules.paths, ports=(door.getsockname()[1],) if door else ()))
        self._stack.push_async_callback(sandbox.close)
        await sandbox.ready()
        door = door or listening(await sandbox.socket())
        port = door.getsockname()[1]
        await bridges.serve(door, self.door.serve)

        environ = {name: workspace.environ[name] for name in _PASSED_ON if name in workspace.environ}
        environ |= {"HOME": str(sandbox.tmp), "TMPDIR": str(sandbox.tmp), "PYTHONPATH": str(library)}
        environ["PATH"] = path_outside(workspace.roots, workspace.environ)
        command = "exec " + shlex.join([sys.executable, "-P", "-s", str(Path(__file__).with_name("driver.py"))])
        ours, theirs = socket.socketpair()
        with theirs:
            output = self._output.fileno()
            self._ended = sandbox.start(1, command, Path("/"), environ, stdin=theirs.fileno(), output=output)
        self._channel = await asyncio.open_connection(sock=ours, limit=LONGEST_ANSWER)
        self._stack.callback(self._channel[1].close)
        answer = await self.ask(
            context,
            "start",
            within=LONGEST_START,
            program=str(program),
            profile=str(self.profile or ""),
            port=port,
            password=self.door.password,
            confined=os.geteuid() != 0 and backend is not Backend.LANDLOCK,
        )
        if answer.said:
            raise failure(context, f"{program} did not start.", answer.said)

    def _take(self, profile: Path) -> None:
        """Chromium's own lock goes by process ids, which mean nothing from one sandbox to another."""
        self._stack.callback(os.close, folder := os.open(profile, os.O_RDONLY))
        busy = ToolError("The user's browser profile is in use, by their own browser or by another agent.")
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise busy from error
        with socket.socket(socket.AF_UNIX) as other, suppress(OSError):
            other.settimeout(1)
            other.connect(os.path.realpath(profile / "SingletonSocket"))
            raise busy
        (profile / "SingletonLock").unlink(missing_ok=True)
