"""The language servers of one set of files: started when needed, kept up to date with the disk, and given up on.

They have a sandbox of their own, with the session's rules but nothing to write except a cache. So a server can change
no file under a proof or behind the policy's back, and the commands' sandbox still knows when it is idle.
"""

import asyncio
import os
import shlex
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from longstride.errors import StrideError
from longstride.settings import Backend
from longstride.tools.code import languages
from longstride.tools.code.channel import Declined, Gone
from longstride.tools.code.languages import Choice, Language
from longstride.tools.code.protocol import CHANGED, CREATED, DELETED, Text
from longstride.tools.code.server import Server
from longstride.tools.registry import Context, Gear, ToolError
from longstride.workspace import environment
from longstride.workspace.sandbox.rules import Access, Rules
from longstride.workspace.shell import Shell
from longstride.workspace.snapshots import Snapshots

MOST_FAILURES = 3
MOST_OPEN = 40
MOST_IGNORED = 5000
LIBRARIES = frozenset({"node_modules", "site-packages", "dist-packages", ".venv", "venv"})
_NOT_SOURCE = LIBRARIES | {"__pycache__", "target"}
Held = Callable[[], Mapping[Path, Text | None]]


@dataclass(frozen=True)
class Disk:
    tree: str
    ignored: Mapping[Path, tuple[int, int]]
    """The time and size of source files that are in no snapshot, such as generated ones."""
    installed: list[int]


@dataclass
class _Running:
    server: Server
    disk: Disk
    """As the server knows it."""


class Fleet(Gear):
    def __init__(self, context: Context) -> None:
        self._workspace, self._notice = context.workspace, context.notice
        self._shell: Shell | None = None
        self._opening = asyncio.Lock()
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._running: dict[Choice, _Running] = {}
        self._failures = Counter[Choice]()
        self._faults: dict[str, str] = {}
        self._closed = False

    @classmethod
    def of(cls, context: Context) -> "Fleet":
        return context.kit.shared.get(cls, lambda: cls(context))

    def choice(self, context: Context, language: Language) -> Choice | None:
        return next((it for it in languages.choices(context, language) if self._failures[it] < MOST_FAILURES), None)

    @asynccontextmanager
    async def using(self, context: Context, language: Language, tree: str, held: Held = dict) -> AsyncIterator[Server]:
        """One user at a time has the server, which knows the files as they are on disk, but for those `held` back.

        `tree` is a recent snapshot. None is taken here: in the background that could fall inside a command or a merge.
        """
        async with self._turns[language.name]:
            choice = await self._ready(context, language, tree)
            running = self._running[choice]
            try:
                await self._catch_up(running, await self._look(language, tree), held)
                yield running.server
            except Gone as error:
                raise ToolError(self._failed(choice, str(error))) from error
            except Declined as error:
                raise ToolError(f"The {language.name} language server declined: {error}") from error
            finally:
                for path in list(running.server.documents)[:-MOST_OPEN]:
                    running.server.show(path, None)

    async def close(self) -> None:
        self._closed = True
        for running in self._running.values():
            running.server.channel.close()
        async with self._opening:
            if self._shell:
                await self._shell.close()

    async def _ready(self, context: Context, language: Language, tree: str) -> Choice:
        while choice := self.choice(context, language):
            for other in [it for it in self._running if it.language == language.name]:
                running = self._running[other]
                if running.server.channel.gone:
                    self._failed(other, running.server.channel.gone)
                elif other != choice or running.disk.installed != languages.installed(self._workspace):
                    self._running.pop(other).server.channel.close()
            if choice in self._running:
                return choice
            if self._failures[choice] < MOST_FAILURES:
                try:
                    await self._start(choice, language, tree)
                    return choice
                except (Gone, Declined, StrideError, OSError) as error:
                    self._failures[choice] = MOST_FAILURES  # it would fail to start in the same way again
                    self._failed(
                        choice, f"did not start: it {error}" if isinstance(error, Gone) else f"failed: {error}"
                    )
        if fault := self._faults.get(language.name):
            raise ToolError(fault)
        usual = " or ".join(f"`{command.split()[0]}`" for command in language.commands)
        raise ToolError(f"No {language.name} language server ({usual}) is installed and switched on. Use `search`.")

    async def _start(self, choice: Choice, language: Language, tree: str) -> None:
        workspace, disk, shell = self._workspace, await self._look(language, tree), await self._sandbox()
        command = f"PATH={shlex.quote(languages.own_programs(workspace))}:$PATH\n{choice.command}"
        server = Server(shell, command, language, workspace.place.root, workspace.folder, languages.python(workspace))
        self._running[choice] = _Running(server, disk)
        try:
            await server.start()
        except asyncio.CancelledError:
            self._running.pop(choice).server.channel.close()
            raise

    def _failed(self, choice: Choice, why: str) -> str:
        if running := self._running.pop(choice, None):
            running.server.channel.close()
        self._failures[choice] += 1
        fault = f"The {choice.language} language server `{choice.command}` {why}."
        if self._failures[choice] < MOST_FAILURES:
            return f"{fault} The next call starts it again."
        if not self._closed:
            self._notice(f"{fault} It stays off for this run. The setting `language_servers` can name another.")
        self._faults[choice.language] = f"{fault} It stays off. Use `search`."
        return self._faults[choice.language]

    async def _sandbox(self) -> Shell:
        workspace = self._workspace
        async with self._opening:
            if self._closed:
                raise ToolError("The run has ended.")
            if self._shell and self._shell.sandbox.alive:
                return self._shell
            if self._shell:
                await self._shell.close()
            environ, rules = environment.unconfined(workspace.environ), Rules()
            if workspace.backend is not Backend.NONE:
                cache = workspace.home.project(workspace.place.project, "cache", "language-servers")
                rules = workspace.rules.giving(Access.READ, workspace.rules.having(Access.WRITE))
                rules = replace(rules, ports=(), sockets=()).giving(Access.WRITE, [cache])
                rules = rules.giving(Access.READ, [workspace.package_cache])
                environ = await asyncio.to_thread(
                    environment.confined, environ, cache, workspace.place.root, also_packages=workspace.package_cache
                )
                environ["CARGO_TARGET_DIR"] = str(cache / "target")
            self._shell = await Shell(environ, workspace.mask, None, workspace.move).open(workspace.backend, rules)
            return self._shell

    async def _look(self, language: Language, tree: str) -> Disk:
        root = self._workspace.place.root

        def look(snapshots: Snapshots) -> Disk:
            ignored = {}
            for path in islice((it for name in snapshots.ignored() for it in _below(root / name)), MOST_IGNORED):
                with suppress(OSError):
                    if path.suffix in language.suffixes:
                        ignored[path] = (path.stat().st_mtime_ns, path.stat().st_size)
            return Disk(tree, ignored, languages.installed(self._workspace))

        return await self._workspace.with_snapshots(look)

    async def _catch_up(self, running: _Running, new: Disk, held: Held) -> None:
        server, old = running.server, running.disk
        changes = await self._workspace.with_snapshots(lambda snapshots: snapshots.changes(old.tree, new.tree))
        pairs: dict[Path, tuple[object, object]] = {self._workspace.place.root / n: it for n, it in changes.items()}
        pairs |= {path: (old.ignored.get(path), new.ignored.get(path)) for path in {*old.ignored, *new.ignored}}
        running.disk, kept = replace(new, installed=old.installed), held()
        for path in list(server.documents):
            server.show(path, kept[path] if path in kept else Text.read(path))
        server.touched(
            {
                path: DELETED if not os.path.lexists(path) else CHANGED if before and after else CREATED
                for path, (before, after) in pairs.items()
                if before != after and path not in server.documents and path not in kept
            }
        )


def _below(top: Path) -> Iterator[Path]:
    if top.name in _NOT_SOURCE or top.name.startswith("."):
        return
    yield top
    for folder, below, names in os.walk(top):
        below[:] = sorted(name for name in below if name not in _NOT_SOURCE and not name.startswith("."))
        yield from (Path(folder, name) for name in sorted(names))
