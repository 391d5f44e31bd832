"""A workspace's other machine, from one connection to the next. Sessions that share the files share this."""

import asyncio
import math
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from longstride.errors import StrideError, UsageError
from longstride.home import project_id
from longstride.settings import Mode, Settings
from longstride.text import valid
from longstride.workspace.ignored import Period, Survey
from longstride.workspace.relocation import Move
from longstride.workspace.remote import bundle, contents
from longstride.workspace.remote.commands import Answer, RemoteJob, RemoteShell, Stage, relayed, terms
from longstride.workspace.remote.machine import Lost, Machine
from longstride.workspace.remote.sync import Listing, Sync
from longstride.workspace.sandbox.lookup import path_outside
from longstride.workspace.setup import JOB, SetupFailed, finish
from longstride.workspace.snapshots import Snapshots

if TYPE_CHECKING:
    from longstride.workspace.workspace import Workspace

T = TypeVar("T")
_RETRIES = (1, 3)
# Set-up that precedes the work is marked as begun at time 0, so what it made is older than any work.
_AFTER_SETUP = 10**6


class _Due(msgspec.Struct):
    line: str | None
    worked: bool


class _Names(msgspec.Struct):
    names: list[str]


@dataclass
class Seat:
    """One session's sandbox there."""

    shell: RemoteShell
    stage: Stage
    sync: Sync


class Remote:
    def __init__(self, address: str, workspace: "Workspace") -> None:
        self.address, self._workspace = address, workspace
        self._holder = os.urandom(8).hex()
        self._sync: Sync | None = None
        self._loop = asyncio.get_running_loop()
        self._connecting, self._installing, self._seating = asyncio.Lock(), asyncio.Lock(), asyncio.Lock()
        self._seats: dict[Workspace, Seat] = {}
        self._prepared: Machine | None = None
        self._worked_in = False
        self.notes: list[str] = []
        """For the model, with the next result."""
        self.setup_fault: SetupFailed | None = None
        self.ever_set_up = False

    async def connected(self) -> Sync:
        async with self._connecting:
            if self._sync and self._sync.machine.alive:
                return self._sync
            if self._sync:
                await self._sync.machine.close()
            for pause in _RETRIES if self._sync else ():
                try:
                    return await self._connect()
                except UsageError:
                    raise
                except StrideError:
                    await asyncio.sleep(pause)
            return await self._connect()

    async def _connect(self) -> Sync:
        workspace, place = self._workspace, self._workspace.place
        name = project_id(Path(f"{socket.gethostname()} {workspace.home.state} {place.root}"))
        payload = bundle.payload(name, self._holder, workspace.settings.remote_lease)
        excludes = await workspace.with_snapshots(Snapshots.excludes)
        greeting = {"name": place.root.name or "workspace", "excludes": f"{contents.SECRET_FILES}{excludes}"}
        environ = {**workspace.environ, "PATH": path_outside([place.project, *workspace.roots], workspace.environ)}
        machine = await Machine(self.address).open(environ, payload, **greeting)
        sync = Sync(machine, workspace, self._tell)
        try:
            relayed(machine, workspace.settings.allow_local)
            sync.take_stock(await machine.ask(Listing, do="list"))
        except BaseException:
            await machine.close()
            raise
        workspace.learn(machine.facts.environ)
        if self._sync:
            self._tell(f"Connected to {self.address} again. Nothing that ran there before is running now.")
        self._sync = sync
        return sync

    def _tell(self, note: str) -> None:
        self.notes.append(note)
        self._loop.call_soon_threadsafe(self._workspace.notice, note)

    async def _again(self, prepare: Callable[[Sync], Awaitable[T]]) -> T:
        """For what comes before a command. It is there that we learn of a connection which has died meanwhile."""
        sync = await self.connected()
        try:
            return await prepare(sync)
        except Lost:
            await sync.machine.close()
            return await prepare(await self.connected())

    async def push(self, sync: Sync) -> None:
        def exchange(snapshots: Snapshots) -> None:
            if busy:
                sync.pull(snapshots)
            sync.push(snapshots)

        busy = not all(seat.shell.idle for seat in self._seats.values())
        try:
            await self._workspace.with_snapshots(exchange)
        except asyncio.CancelledError:
            if not busy:  # nothing is lost with it, and the user need not wait for a long transfer
                sync.machine.lost()
            raise

    async def pull(self, sync: Sync) -> None:
        await self._workspace.with_snapshots(sync.pull)

    def there(self, machine: Machine, command: str) -> str:
        place, move, root = self._workspace.place, self._workspace.move, Path(machine.facts.root)
        return Move(place.root, root).command(move.command(command) if move else command)

    def here(self, root: str, output: bytes) -> bytes:
        """So that a path in a traceback is one that the file tools know."""
        return output.replace(os.fsencode(root), bytes(self._workspace.place.root))

    async def stage(self, machine: Machine, id: int, settings: Settings, cache: str, **more: object) -> Stage:
        place = self._workspace.place
        order = {"cwd": str(place.cwd.relative_to(place.root)), "cache": cache, "command": ""} | more
        return await machine.ask(Stage, do="set", stage=id, **terms(settings, self._workspace.environ), **order)

    @asynccontextmanager
    async def building(self, machine: Machine, *, copy: bool) -> AsyncIterator[tuple[int, Listing]]:
        id = next(machine.stages)
        try:
            yield id, await machine.ask(Listing, do="build", stage=id, copy=copy)
        finally:
            with suppress(StrideError):
                await machine.ask(Answer, do="strike", stage=id)

    async def ready(self, tree: str | None) -> Sync:
        """For a check: set up, and with the mirror equal to `tree`, or else to the workspace."""

        async def prepare(sync: Sync) -> Sync:
            if self._prepared is not sync.machine:
                await self._prepare(sync)
            await self.pull(sync)
            await self._workspace.with_snapshots(lambda snapshots: sync.push(snapshots, tree))
            return sync

        return await self._again(prepare)

    async def seat(self, workspace: "Workspace") -> Seat:
        """With the files in step, and set-up done."""

        async def prepare(sync: Sync) -> Seat:
            if (seat := self._seats.get(workspace)) and not seat.shell.alive:
                await self.end_commands(workspace)
            if self._prepared is not sync.machine:
                await self._prepare(sync)
            await self.push(sync)
            if workspace not in self._seats:
                machine, settings = sync.machine, workspace.settings
                await machine.ask(Listing, do="build", stage=(id := next(machine.stages)), copy=False)
                stage = await self.stage(machine, id, settings, "commands")
                shell = await RemoteShell(machine, id, workspace.gateway).open(settings.allow_local, settings.publish)
                self._seats[workspace] = Seat(shell, stage, sync)
            return self._seats[workspace]

        async with self._seating:
            return await self._again(prepare)

    async def start(
        self, workspace: "Workspace", id: int, command: str, *, takes_input: bool, looks: bool
    ) -> RemoteJob:
        """No snapshot follows a command that only `looks`, so nothing may come back from it."""
        seat = await self.seat(workspace)

        def mask(output: bytes) -> bytes:
            return workspace.mask(self.here(seat.stage.root, output))

        job = RemoteJob(seat.shell, id, command, log=workspace.outputs / str(id), mask=mask, takes_input=takes_input)
        job.push, job.pull = partial(self.push, seat.sync), None if looks else partial(self.pull, seat.sync)
        workspace.jobs[id], self._worked_in = job, self._worked_in or not looks
        await seat.shell.start(job, self.there(seat.shell.machine, command), seat.stage.cwd, seat.stage.environ)
        return job

    def idle(self, workspace: "Workspace") -> bool:
        return not (seat := self._seats.get(workspace)) or seat.shell.idle

    @asynccontextmanager
    async def paused(self, workspace: "Workspace") -> AsyncIterator[None]:
        if self.idle(workspace):
            yield
            return
        async with (seat := self._seats[workspace]).shell.paused():
            with suppress(Lost):
                await self.pull(seat.sync)
            yield

    async def end_commands(self, workspace: "Workspace") -> None:
        if seat := self._seats.pop(workspace, None):
            idle = seat.shell.idle
            await seat.shell.close()
            with suppress(Lost):
                if not idle:
                    await self.pull(seat.sync)

    async def prepare(self) -> None:
        """Set up, if that is due. A failure is told, and fails the checks, but the work may be what mends it."""
        await self._again(self._prepare)

    async def _prepare(self, sync: Sync) -> None:
        workspace, self._prepared = self._workspace, sync.machine
        if not workspace.place.origin and not workspace.settings.setup:
            return
        try:
            await self._set_up(sync, None if workspace.place.origin else workspace.settings.setup, tidy=False)
        except SetupFailed as fault:
            if not workspace.place.origin or self.ever_set_up:  # otherwise it was a guess
                self.setup_fault = fault
            self._tell(str(fault))

    async def set_up(self, command: str | None, *, tidy: bool) -> None:
        """For a slot. Raises if it fails."""
        await self._again(partial(self._set_up, command=command, tidy=tidy))

    async def _set_up(self, sync: Sync, command: str | None, *, tidy: bool) -> None:
        workspace, machine, slot = self._workspace, sync.machine, bool(self._workspace.place.origin)
        async with self._installing:
            self._prepared, self.setup_fault = machine, None
            await self.push(sync)
            due = await machine.ask(_Due, do="due", command=command, guess=slot, tidy=tidy)
            self.ever_set_up = due.worked
            if not due.line:
                return
            line, succeeded = valid(due.line), False
            workspace.notice(f"Setting up on {self.address}: {line}")
            settings = msgspec.structs.replace(workspace.settings, mode=Mode.AUTO)
            async with self.building(machine, copy=False) as (id, _):
                stage = await self.stage(machine, id, settings, "commands")
                shell = await RemoteShell(machine, id, workspace.gateway).open(settings.allow_local)
                try:
                    job = RemoteJob(shell, JOB, line, log=workspace.outputs / "setup", mask=workspace.mask)
                    at = 0 if slot or (workspace.untouched() and not self._worked_in) else -1
                    await shell.start(job, self.there(machine, line), stage.root, stage.environ, at)
                    await finish(job, f"on {self.address}")
                    succeeded = self.ever_set_up = True
                finally:
                    await shell.close()
                    with suppress(Lost):
                        sync.take_stock(await machine.ask(Listing, do="installed", succeeded=succeeded))

    def survey(
        self,
        snapshots: Snapshots,
        working: Sequence[Period] | None,
        checking: Sequence[Period],
        suspect: Collection[str],
    ) -> Survey:
        """Of the ignored files there; it blocks. Where nobody watched the `working`, all but set-up counts as work."""
        assert self._sync
        self._sync.push(snapshots)
        periods = {"working": [(_AFTER_SETUP, math.inf)] if working is None else working, "checking": checking}
        found = self._sync.machine.call(Survey, do="survey", suspect=list(suspect), **periods)
        found.entries = [name for name in found.entries if name in found.sizes]
        return found

    def programs(self) -> Collection[str]:
        """Those on its PATH, and the interpreters of the project's own environments; it blocks."""
        assert self._sync
        return self._sync.machine.facts.programs | set(self._sync.machine.call(_Names, do="interpreters").names)

    def withheld(self, snapshots: Snapshots, tree: str) -> list[str]:
        return self._sync.withheld(snapshots, tree) if self._sync else []

    async def close(self) -> None:
        if self._sync:
            await self._sync.machine.close()
