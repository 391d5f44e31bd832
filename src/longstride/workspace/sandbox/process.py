"""Our end of one running sandbox. Commands share it, so a server that one starts answers the next."""

import asyncio
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from longstride.errors import StrideError, UsageError
from longstride.settings import Backend
from longstride.workspace.files import remove
from longstride.workspace.sandbox import backends
from longstride.workspace.sandbox.inside import frames
from longstride.workspace.sandbox.lookup import system_program
from longstride.workspace.sandbox.rules import PACKAGE, TMP, Rules

_LAUNCH = "import sys; sys.path.append(sys.argv[2]); import longstride.workspace.sandbox.inside.launch as it; it.main()"
KILLED = 128 + signal.SIGKILL


class SandboxError(StrideError):
    pass


class Sandbox:
    def __init__(self, backend: Backend, rules: Rules) -> None:
        """Launches it. `ready` says when it takes commands."""
        self.backend, self.rules, self.alive = backend, rules, True
        self.idle = True
        """Known to hold no process, not even a detached one."""
        if not (shell := system_program("bash") or shutil.which("bash")):
            raise UsageError("Commands run in bash, which is not on PATH. Install it and try again.")
        # Below macOS's own temporary folder, the path of a command's Unix socket would be too long.
        self.scratch = Path(tempfile.mkdtemp(prefix="stride-", dir=TMP if sys.platform == "darwin" else None)).resolve()
        self.tmp = TMP if self.own_network else self.scratch
        """The temporary folder as commands know it."""
        self._loop = asyncio.get_running_loop()
        self._ends: dict[int, asyncio.Future[int]] = {}
        self._ready: asyncio.Future[list[int] | None] = self._loop.create_future()
        self._answers = deque([self._ready])
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._channel, theirs = socket.socketpair()
        python = [os.path.realpath(sys.executable), "-I", "-S", "-c", _LAUNCH]
        with theirs:
            self._process = subprocess.Popen(
                [
                    *backends.wrapper(backend, rules, self.scratch),
                    *python,
                    str(theirs.fileno()),
                    PACKAGE.parent,
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=self._errors,
                pass_fds=[theirs.fileno()],
                env={name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ},
                cwd="/",
                start_new_session=True,
            )
        self._loop.add_reader(self._channel, self._receive)
        self._send(
            {
                "shell": os.path.realpath(shell),
                # Never from within a mount namespace, where the workspace itself may be mounted below /tmp.
                "scratch": not self.own_network and str(self.scratch),
                "supervise": sys.platform == "linux" and not self.own_network,
                "landlock": backend is Backend.LANDLOCK and backends.landlock_plan(rules, self.scratch),
            }
        )

    @property
    def own_network(self) -> bool:
        """Whether it has namespaces: its own network, processes and temporary folder."""
        return self.backend is Backend.BUBBLEWRAP

    async def ready(self) -> None:
        if await asyncio.shield(self._ready) is None:
            self._errors.seek(0)
            cause = self._errors.read(4000).decode(errors="replace").strip().rpartition("\n")[2]
            raise SandboxError(f"The {self.backend} sandbox did not start: {cause}. Run `stride doctor`.")

    def start(
        self, job: int, command: str, cwd: Path, environ: Mapping[str, str], *, stdin: int, output: int
    ) -> asyncio.Future[int]:
        """The future is the exit code."""
        self.idle = False
        ended = self._ends[job] = self._loop.create_future()
        order = {"do": "start", "job": job, "command": command, "cwd": str(cwd), "environ": dict(environ)}
        self._send(order, (stdin, output))
        return ended

    def kill(self, job: int) -> None:
        self._send({"do": "kill", "job": job})

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        await self._ask({"do": "signal", "number": signal.SIGSTOP})
        try:
            yield
        finally:
            await self._ask({"do": "signal", "number": signal.SIGCONT})

    async def socket(self, family: int = socket.AF_INET) -> socket.socket:
        """A new TCP socket in the sandbox's network."""
        if not (files := await self._ask({"do": "socket", "family": family})):
            raise ConnectionError("the sandbox has ended")
        made = socket.socket(fileno=files[0])
        made.setblocking(False)
        return made

    async def close(self) -> None:
        """When this returns, no process of the sandbox is left."""
        self._lose()
        for _ in range(2500):
            if self._process.poll() is not None:
                break
            await asyncio.sleep(0.002)
        else:
            self._process.kill()
        self._errors.close()
        remove(self.scratch)

    async def _ask(self, order: dict[str, object]) -> list[int] | None:
        answer: asyncio.Future[list[int] | None] = self._loop.create_future()
        self._answers.append(answer)
        self._send(order)
        return await asyncio.shield(answer)

    def _send(self, order: dict[str, object], files: tuple[int, ...] = ()) -> None:
        try:
            frames.send(self._channel, order, files)
        except OSError:
            self._lose()

    def _receive(self) -> None:
        body, files = frames.receive(self._channel)
        if not body:
            return self._lose()
        message = json.loads(body)
        if message["event"] == "ended":
            self._ends.pop(message["job"]).set_result(message["code"])
            self.idle = message.get("idle", False) and not self._ends
        else:
            self._answers.popleft().set_result(files)
        return None

    def _lose(self) -> None:
        if self.alive:
            self.alive = False
            self._loop.remove_reader(self._channel)
            with suppress(OSError):
                self._channel.shutdown(socket.SHUT_RDWR)
            self._channel.close()
        while self._ends:
            self._ends.popitem()[1].set_result(KILLED)
        while self._answers:
            self._answers.pop().set_result(None)
