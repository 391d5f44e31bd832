"""One session's hold on a workspace: its sandboxes, its jobs and its snapshots."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from longstride.errors import UsageError
from longstride.home import Home
from longstride.settings import Backend, Mode, Settings
from longstride.workspace import environment, history
from longstride.workspace.bridges import Connection, local_services
from longstride.workspace.git_guard import GitGuard
from longstride.workspace.jobs import Job
from longstride.workspace.place import Place
from longstride.workspace.relocation import Move, activated
from longstride.workspace.sandbox import backends
from longstride.workspace.sandbox.rules import TMP, Access, Rules, apart_from, base_rules, git_controls
from longstride.workspace.shell import Gateway, Shell
from longstride.workspace.snapshots import Snapshots

if TYPE_CHECKING:
    from longstride.workspace.remote.remote import Remote

T = TypeVar("T")
OUTPUT = "output:"


class Level(Enum):
    """How far a command is trusted. Each level has its own sandbox, started when first needed."""

    CONFINED = auto()
    APPROVED = auto()
    """As confined, but it may change git's hooks and config."""
    OUTSIDE = auto()


class Workspace:
    def __init__(
        self, place: Place, home: Home, session: str, environ: Mapping[str, str], mask: Callable[[bytes], bytes]
    ) -> None:
        self.place, self.home, self.mask = place, home, mask
        self.move = Move(place.project, place.root) if place.origin else None
        self.environ = self.relocated(environ) if place.origin else environ
        self.folder = home.session(session)
        self.outputs = home.session(session, "outputs")
        self.snapshots = Snapshots(place, home.project(place.project), self.folder / "index")
        self.guard = GitGuard(place, self.folder)
        self.jobs: dict[int, Job] = {}
        self.gateway: Gateway | None = None
        self.remote: Remote | None = None
        """The machine that runs the agent's commands and the checks, if it is another. All else here is of this one."""
        self.learn: Callable[[Mapping[str, str]], None] = lambda environ: None
        """Is given that machine's environment, whose secrets are to be masked too."""
        self.notice: Callable[[str], None] = lambda text: None
        self.untouched: Callable[[], bool] = lambda: True
        """Whether the work has changed nothing yet."""
        self._rules = Rules()
        self._apart: tuple[list[str], Rules] | None = None
        self.settings = Settings()
        self._backend: Backend | None = None
        self._shells: dict[Level, Shell] = {}
        self._opening = asyncio.Lock()
        self._git = ThreadPoolExecutor(1)
        self._opened = False
        self._host: Workspace | None = None
        self._for_guests: dict[Mode, Rules] = {}
        """Those who join it differ in nothing else, and there may be a thousand."""

    def join(self, host: "Workspace") -> None:
        """Sessions that work on the same files at once have a sandbox each, but one view of those files."""
        self._host, self.snapshots, self.guard = host, host.snapshots, host.guard

    async def configure(self, settings: Settings) -> None:
        await self.end_commands()
        self.settings, self._apart, self._for_guests = settings, None, {}
        known = self._host._for_guests if self._host else {}
        if settings.mode not in known:
            known[settings.mode] = rules_for(self.place, self.home, self.environ, settings)
        self._rules = known[settings.mode].giving(Access.READ, [self.outputs])
        if self._host:
            self.remote = self._host.remote
        elif settings.remote and not self.remote:
            from longstride.workspace.remote.remote import Remote

            self.remote = Remote(settings.remote, self)

    @property
    def rules(self) -> Rules:
        """A slot's depend on what it was last filled with."""
        if not (origin := self.place.origin):
            return self._rules
        linked = origin.names("linked")
        if not self._apart or self._apart[0] != linked:
            self._apart = linked, apart_from(origin, self._rules)
        return self._apart[1]

    def relocated(self, environ: Mapping[str, str]) -> dict[str, str]:
        """For a program that is to work in this place, though the user's environment names their own workspace."""
        if not (self.move and (origin := self.place.origin)):
            return dict(environ)
        environments = [*activated(environ), *(origin.root / name for name in origin.names("linked"))]
        return self.move.environ(environ, environments) | {"STRIDE_SLOT": str(origin.number)}

    def fits(self, settings: Settings) -> bool:
        """Whether the sandbox is the one that these settings call for."""
        ours, names = self.settings, ("sandbox", "allow_local", "add_dirs", "publish", "lend", "browser_profile")
        same_mode = (ours.mode is Mode.READ_ONLY) == (settings.mode is Mode.READ_ONLY)
        return same_mode and all(getattr(ours, name) == getattr(settings, name) for name in names)

    @property
    def backend(self) -> Backend:
        self._backend = self._backend or backends.choose(self.settings.sandbox, self.place.root)
        return self._backend

    @property
    def unguarded(self) -> bool:
        """No sandbox works here, and the user has not chosen to do without: nothing may run here unasked."""
        return self.backend is Backend.NONE and self.settings.sandbox != Backend.NONE

    @property
    def confines(self) -> bool:
        """Whether the agent's commands run in a sandbox, here or there."""
        return bool(self.remote) or self.backend is not Backend.NONE

    @property
    def package_cache(self) -> Path:
        return self.home.project(self.place.project, "cache", "commands")

    @property
    def idle(self) -> bool:
        if self.remote and not self.remote.idle(self):
            return False
        return all(shell.sandbox.idle or not shell.sandbox.alive for shell in self._shells.values())

    async def shell(self, level: Level = Level.CONFINED) -> Shell:
        async with self._opening:
            if (shell := self._shells.get(level)) and shell.sandbox.alive:
                return shell
            if shell:
                await self._shells.pop(level).close()
            backend = Backend.NONE if level is Level.OUTSIDE else await asyncio.to_thread(lambda: self.backend)
            environ = self.relocated(self.environ)
            if backend is Backend.NONE:
                opening = Shell(environment.unconfined(environ), self.mask, None, self.move).open(backend, Rules())
            else:
                rules = self.rules.giving(Access.WRITE, [self.package_cache])
                if level is Level.APPROVED:
                    controls = git_controls(self.place)
                    rules = replace(rules, paths={path: it for path, it in rules.paths.items() if path not in controls})
                environ = environment.confined(environ, self.package_cache, self.place.root, also_packages=None)
                publish = self.settings.publish if level is Level.CONFINED and not self.remote else ()
                opening = Shell(environ, self.mask, self.gateway, self.move).open(backend, rules, publish)
            shell = self._shells[level] = await opening
            return shell

    async def start(self, id: int, command: str, level: Level, *, takes_input: bool) -> Job:
        shell = await self.shell(level)
        self.jobs[id] = shell.start(id, command, self.place.cwd, self.outputs / str(id), takes_input=takes_input)
        return self.jobs[id]

    async def connect(self, port: int) -> Connection:
        """To a server that the agent has started, on whichever machine."""
        shell = (await self.remote.seat(self)).shell if self.remote else await self.shell()
        return await shell.connect(port)

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """No job runs meanwhile, so none can change the files under a check."""
        async with AsyncExitStack() as stack:
            for shell in list(self._shells.values()):
                if not shell.sandbox.idle:
                    await stack.enter_async_context(shell.sandbox.paused())
            if self.remote:
                await stack.enter_async_context(self.remote.paused(self))
            yield

    async def with_snapshots(self, work: Callable[[Snapshots], T]) -> T:
        """Git works on one thread, in order, so a cancelled caller leaves nothing half done for the next."""
        if self._host:
            return await self._host.with_snapshots(work)

        def opened() -> T:
            if not self._opened:
                self.snapshots.open()
                self._opened = True
            return work(self.snapshots)

        return await asyncio.get_running_loop().run_in_executor(self._git, opened)

    async def snapshot(self, also: Collection[str] = ()) -> str:
        return await self.with_snapshots(lambda snapshots: snapshots.take(also))

    async def glance(self, also: Collection[str] = ()) -> str:
        return await self.with_snapshots(lambda snapshots: snapshots.glance(also))

    async def keep_history(self) -> dict[str, str]:
        if self.place.origin or self._host:  # a slot's is the user's, which no command there can harm
            return {}
        await asyncio.to_thread(history.keep, self.place, self.home.project(self.place.root, "history"))
        return await asyncio.to_thread(history.refs, self.place)

    def locate(self, name: str) -> Path:
        """The real path of what a command would mean by `name`, with every link resolved."""
        if name.startswith(OUTPUT):
            return self.outputs / (Path(name.removeprefix(OUTPUT).strip()).name.strip(".") or "?")
        user = self.environ.get("HOME") or str(Path.home())
        path = self.place.cwd / (user + name[1:] if name == "~" or name.startswith("~/") else name)
        real = Path(os.path.realpath(path))
        if self.move and real.is_relative_to(self.move.source):
            real = Path(os.path.realpath(self.move.path(real)))
        if (shell := self._shells.get(Level.CONFINED)) and shell.sandbox.own_network:  # noqa: SIM102
            if real.is_relative_to(TMP) and not self.rules.stated(real):
                private = Path(os.path.realpath(shell.sandbox.scratch / real.relative_to(TMP)))
                if os.path.exists(private) or not os.path.exists(real):
                    return private
        return real

    def access(self, path: Path) -> Access:
        """What the file tools may do with a located path. They run outside the sandbox, so they ask here."""
        if any(path.is_relative_to(top) for top in ("/proc", "/sys", "/dev")) and not self.rules.stated(path):
            return Access.HIDDEN
        if self.is_scratch(path):
            return Access.WRITE
        access = self.rules.access(path)
        return Access.READ if access is Access.WRITE and ".git" in map(str.lower, path.parts) else access

    def is_scratch(self, path: Path) -> bool:
        return any(path.is_relative_to(shell.sandbox.scratch) for shell in self._shells.values())

    def is_near(self, path: Path) -> bool:
        """In the workspace, an added folder, or the session's own files."""
        return self.is_scratch(path) or any(map(path.is_relative_to, [*self.roots, self.outputs]))

    @property
    def roots(self) -> list[Path]:
        return [self.place.root, *_added(self.place, self.settings)]

    def name(self, path: Path) -> str:
        """The way back from `locate`."""
        if path.parent == self.outputs:
            return OUTPUT + path.name
        return self.place.name(self.inside(path))

    def inside(self, path: Path) -> Path:
        """A located path as commands know it."""
        if (shell := self._shells.get(Level.CONFINED)) and path.is_relative_to(shell.sandbox.scratch):
            return shell.sandbox.tmp / path.relative_to(shell.sandbox.scratch)
        return path

    def forget(self, job: Job, *, keep_log: bool) -> None:
        self.jobs.pop(job.id, None)
        job.close()
        if not keep_log:
            job.log.unlink(missing_ok=True)

    async def end_commands(self) -> None:
        async with self._opening:
            while self._shells:
                await self._shells.popitem()[1].close()
        if self.remote:
            await self.remote.end_commands(self)
        for job in self.jobs.values():
            job.close()
        self.jobs.clear()

    async def close(self) -> None:
        try:
            await self.end_commands()
        finally:
            if self.remote and not self._host:
                await self.remote.close()
                await asyncio.to_thread(self._git.shutdown)  # a transfer that was cut short needs the loop, to end
        self._git.shutdown()
        if not self._host:
            self.snapshots.close()


def _added(place: Place, settings: Settings) -> list[Path]:
    """A slot has its own copy of a folder that is in the user's workspace."""
    folders = [Path(folder).resolve() for folder in settings.add_dirs]
    return [folder for folder in folders if not (place.origin and folder.is_relative_to(place.project))]


def rules_for(place: Place, home: Home, environ: Mapping[str, str], settings: Settings) -> Rules:
    """Raises if the settings ask for something that is not there, or would put our own state in reach."""
    writable = settings.mode is not Mode.READ_ONLY
    folders = _added(place, settings)
    for folder in folders:
        if not folder.is_dir():
            raise UsageError(f"--add-dir: {folder} is not a folder. Make it first, or name another.")
    user = Path(environ.get("HOME") or Path.home()).resolve()
    for folder in [place.project, *folders] * writable:
        if user.is_relative_to(folder):
            raise UsageError(
                f"{folder} holds your whole home folder, which the agent would be free to change. "
                "Work in a project's folder (-C DIR), or pass --mode read-only."
            )
        if home.state.is_relative_to(folder) or home.config.is_relative_to(folder):
            raise UsageError(f"Longstride's own state is inside {folder}. Set STRIDE_HOME to a folder outside it.")
    rules = base_rules(place, home, environ, writable=writable)
    rules = rules.giving(Access.WRITE if writable else Access.READ, folders)
    if settings.browser_profile:
        profile = Path(os.path.realpath(user / settings.browser_profile.removeprefix("~/")))
        if any(profile.is_relative_to(it) or it.is_relative_to(profile) for it in [place.project, *folders]):
            raise UsageError(f"`browser_profile` ({profile}) overlaps the workspace or an added folder. Name another.")
        profile.mkdir(mode=0o700, parents=True, exist_ok=True)  # only what exists can be hidden
        rules = replace(rules.giving(Access.HIDDEN, [profile]), browser_profile=profile)
    ports, sockets = local_services(settings.allow_local)
    return replace(rules, ports=ports, sockets=sockets)
