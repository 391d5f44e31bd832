"""Programs that the user chose, such as hooks and tool servers. They run outside the sandbox, but under the same
supervisor as commands, so none outlives this process, however it dies."""

import asyncio
import itertools
import os
import shlex
import tempfile
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from longstride.settings import Backend
from longstride.text import plain
from longstride.workspace import environment
from longstride.workspace.sandbox.process import Sandbox
from longstride.workspace.sandbox.rules import Rules

_KEPT_ERRORS = 16_000


class Tail:
    """The end of what comes through a pipe. The rest is dropped, so a writer never blocks and costs no memory."""

    def __init__(self, pipe: int, most: int) -> None:
        self._pipe, self._most, self._kept = pipe, most, bytearray()
        os.set_blocking(pipe, False)
        asyncio.get_running_loop().add_reader(pipe, self._pump)

    def text(self) -> str:
        for _ in range(32):
            if not self._pump():
                break
        return plain(bytes(self._kept))

    def close(self) -> None:
        if self._pipe >= 0:
            asyncio.get_running_loop().remove_reader(self._pipe)
            os.close(self._pipe)
            self._pipe = -1

    def _pump(self) -> bool:
        try:
            chunk = os.read(self._pipe, 65536) if self._pipe >= 0 else b""
        except BlockingIOError:
            return False
        if not chunk:
            self.close()
        self._kept += chunk
        del self._kept[: -self._most]
        return bool(chunk)


@dataclass(frozen=True)
class Program:
    ended: asyncio.Future[int]
    """Its exit code."""
    errors: Tail
    _supervisor: Sandbox
    _id: int

    async def wait(self, seconds: float) -> int | None:
        await asyncio.wait([self.ended], timeout=seconds)
        return self.ended.result() if self.ended.done() else None

    def kill(self) -> None:
        """With all that it started."""
        self._supervisor.kill(self._id)


@dataclass(frozen=True)
class Finished:
    exit_code: int | None
    """`None` if it ran out of time."""
    output: str
    errors: str


class Programs:
    def __init__(self, environ: Mapping[str, str], cwd: Path) -> None:
        self._environ, self._cwd = environment.unconfined(environ), cwd
        self._supervisor: Sandbox | None = None
        self._ids = itertools.count(1)

    async def start(self, command: str, variables: Mapping[str, str], *, stdin: int, output: int) -> Program:
        if self._supervisor and not self._supervisor.alive:
            await self.close()
        supervisor = self._supervisor = self._supervisor or Sandbox(Backend.NONE, Rules())
        await supervisor.ready()
        # The supervisor joins a command's two outputs, so errors leave by a named pipe.
        pipe = supervisor.scratch / str(id := next(self._ids))
        os.mkfifo(pipe, 0o600)
        errors = Tail(os.open(pipe, os.O_RDWR), _KEPT_ERRORS)
        command = f"exec 2>{shlex.quote(str(pipe))}\n{command}"
        ended = supervisor.start(id, command, self._cwd, {**self._environ, **variables}, stdin=stdin, output=output)
        return Program(ended, errors, supervisor, id)

    async def run(
        self,
        command: str,
        variables: Mapping[str, str],
        *,
        seconds: float,
        input: bytes | BinaryIO = b"",
        most_output: int = 2**16,
    ) -> Finished:
        """Waits for the command itself, not for a child that it leaves in the background."""
        ours, theirs = os.pipe()
        with closing(Tail(ours, most_output)) as output:
            with tempfile.TemporaryFile() as stdin, open(theirs, "wb"):
                if isinstance(input, bytes):
                    stdin.write(input)
                    stdin.seek(0)
                given = stdin if isinstance(input, bytes) else input
                program = await self.start(command, variables, stdin=given.fileno(), output=theirs)
            with closing(program.errors):
                try:
                    return Finished(await program.wait(seconds), output.text(), program.errors.text())
                finally:
                    if not program.ended.done():
                        program.kill()
                        await program.wait(5)

    async def close(self) -> None:
        supervisor, self._supervisor = self._supervisor, None
        if supervisor:
            await supervisor.close()
