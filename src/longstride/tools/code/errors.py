"""The errors that a session's edits have caused, and that it has not been told of.

Servers work in the background. An edit waits a moment for them, and what comes later goes with a later result.
"""

import asyncio
import math
import re
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from longstride.errors import StrideError
from longstride.text import count, one_line
from longstride.tools.code import languages
from longstride.tools.code.fleet import Fleet
from longstride.tools.code.languages import Language
from longstride.tools.code.protocol import CHANGED, CREATED, Text
from longstride.tools.code.server import Document, Server
from longstride.tools.registry import Context, Gear, ToolError

PATIENCE = 2.0
MOST_SHOWN = 10
MOST_COMPARED = 2000
MOST_EDITED, LONGEST_ROUND = 30, 10
"""Files that are checked after one batch of edits; and the seconds, from the first, after which no more are taken."""
MOST_BESIDE = 8
"""Other files that are checked with them: the last that were read or edited."""
_PLACE = re.compile(r"(?i)(?<=line )\d+|(?<=\w):\d+(:\d+)?")


@dataclass(frozen=True)
class Error:
    line: int
    message: str
    around: tuple[str, str, str]
    """Its line's text, between those of its neighbours."""


def beyond(errors: Iterable[Error], old: Iterable[Error]) -> list[Error]:
    """Each old error excuses one with its message: first where the lines are the same, then wherever it has gone."""
    now, before = list(errors), list(old)
    likenesses: list[Callable[[Error], Hashable]] = [lambda it: it.around, lambda it: it.around[1], lambda _: None]
    for likeness in likenesses:
        now, before = _unmatched(now, before, likeness), _unmatched(before, now, likeness)
    return now


def _unmatched(errors: list[Error], others: list[Error], likeness: Callable[[Error], Hashable]) -> list[Error]:
    excuses, left = Counter((_PLACE.sub("", it.message), likeness(it)) for it in others), []
    for error in errors:
        excuses[key := (_PLACE.sub("", error.message), likeness(error))] -= 1
        left += [error] * (excuses[key] < 0)
    return left


def _errors_of(document: Document) -> list[Error]:
    found, line = [], cache(lambda number: document.text.line(number).strip())  # all may be on one huge line
    for it in document.errors[:MOST_COMPARED]:
        above, own, below = (line(it.range.start.line + n) for n in (-1, 0, 1))
        found.append(Error(it.range.start.line + 1, it.message[:2000], (above, own, below)))
    return found


class _Watch:
    """Of one language. Edits that come while the server works are checked together in the next round."""

    def __init__(self, language: Language) -> None:
        self.language = language
        self.task: asyncio.Task[None] | None = None
        self.slow = False
        """It has let an edit down, and none waits for it until it has been quick again."""
        self.untold: dict[Path, list[Error]] = {}
        self.unchecked = 0
        self.edits: dict[Path, tuple[Text | None, Text | None]] = {}
        self._recent: dict[Path, None] = {}
        self._old: dict[Path, list[Error]] = {}
        """What a file had before the last round's edits, and what has been told since."""
        self._answering: tuple[Server, int] | None = None
        self._wanted: str | None = None
        """The latest snapshot, if another round is due."""

    def add(self, context: Context, path: Path, tree: str) -> None:
        self._recent.pop(path, None)
        self._recent = dict.fromkeys([path, *self._recent][:MOST_BESIDE])
        self._wanted = tree
        if not self.task or self.task.done():
            self.task = asyncio.create_task(self._work(context))

    def take(self) -> dict[Path, list[Error]]:
        """Nothing while an edit is still to be checked, since it may have mended them."""
        self._collect()
        taken = {}
        for path in [] if self.edits else list(self.untold):
            errors = self.untold.pop(path)
            self._old[path] = [*self._old.get(path, []), *errors]
            if text := Text.read(path):  # a command may have mended it since
                taken[path] = [it for it in errors if it.around[1] in text.sent]
        return taken

    def _collect(self) -> None:
        if self._answering and (server := self._answering[0]).epoch == self._answering[1]:
            for path, old in self._old.items():
                if (document := server.documents.get(path)) and document.checked == server.epoch:
                    self.untold.pop(path, None)
                    if new := beyond(_errors_of(document), old):
                        self.untold[path] = new

    async def _work(self, context: Context) -> None:
        while tree := self._wanted:
            self._wanted = None
            try:
                self._collect()
                async with Fleet.of(context).using(context, self.language, tree, self._held) as server:
                    await self._round(server)
            except (ToolError, StrideError, OSError):  # the fleet tells the user of a server that it gives up
                self.edits.clear()

    def _held(self) -> dict[Path, Text | None]:
        return {path: before for path, (before, _) in self.edits.items()}

    async def _round(self, server: Server) -> None:
        edits = dict(list(self.edits.items())[::-1])
        wanted = list(dict.fromkeys([*list(edits)[:MOST_EDITED], *self.untold, *self._recent]))
        for path in dict.fromkeys([*edits, *wanted]):
            server.show(path, edits[path][0] if path in edits else Text.read(path))
        paths, deadline = [], math.inf
        for path in wanted:
            if path in server.documents:
                if time.monotonic() > deadline and path not in self.untold:
                    continue
                await server.check(path)
                deadline = min(deadline, time.monotonic() + LONGEST_ROUND)
            paths.append(path)
        if not edits:
            return
        self.unchecked += len(edits.keys() - set(paths))
        began = time.monotonic()
        before = {path: _errors_of(it) if (it := server.documents.get(path)) else [] for path in paths}
        self._old = {path: beyond(errors, self.untold.pop(path, [])) for path, errors in before.items()}
        for path, (_, after) in edits.items():
            server.show(path, after if path in paths else None)
            if (latest := self.edits.pop(path)[1]) is not after:
                self.edits[path] = (after, latest)
        server.touched({path: CHANGED if old else CREATED for path, (old, _) in edits.items()})
        self._answering = server, server.epoch
        for path in filter(server.documents.__contains__, paths):
            await server.check(path)
        self._collect()
        self.slow &= time.monotonic() - began > PATIENCE


class Errors(Gear):
    def __init__(self) -> None:
        self._watches: dict[str, _Watch] = {}
        self._awaited: set[_Watch] = set()

    def read(self, context: Context, path: Path, tree: str) -> None:
        """The server starts now, to be ready for an edit."""
        if watch := self._watch(context, path):
            watch.add(context, path, tree)

    @contextmanager
    def editing(self, context: Context, paths: Iterable[Path], tree: str) -> Iterator[None]:
        watches = {path: watch for path in paths if (watch := self._watch(context, path))}
        before = {path: Text.read(path) for path in watches}
        yield
        for path, watch in watches.items():
            if (new := Text.read(path)) and not ((old := before[path]) and old.whole == new.whole):
                watch.edits[path] = (watch.edits.pop(path, (before[path],))[0], new)
                watch.add(context, path, tree)
                self._awaited.add(watch)

    async def wait(self) -> None:
        awaited = {watch: watch.task for watch in self._awaited if watch.task and not watch.slow}
        self._awaited.clear()
        if awaited:
            await asyncio.wait(awaited.values(), timeout=PATIENCE)
        for watch, task in awaited.items():
            watch.slow = not task.done()

    def news(self, name: Callable[[Path], str], mask: Callable[[str], str]) -> str:
        found = [(path, it) for watch in self._watches.values() for path, some in watch.take().items() for it in some]
        lines = [f"{name(path)}:{it.line}: {one_line(mask(it.message), 300)}" for path, it in found[:MOST_SHOWN]]
        more = f"; the first {MOST_SHOWN}" * (len(found) > MOST_SHOWN)
        lines[:0] = [f"[errors] The language server finds {count(len(found), 'new error')}{more}:"] * bool(found)
        for watch in (it for it in self._watches.values() if it.unchecked):
            lines.append(f"[cut] {count(watch.unchecked, 'changed file')} went unchecked for errors.")
            watch.unchecked = 0
        return "\n".join(lines)

    async def close(self) -> None:
        for task in filter(None, (watch.task for watch in self._watches.values())):
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    def _watch(self, context: Context, path: Path) -> _Watch | None:
        if not (language := languages.served(context, path)) or not Fleet.of(context).choice(context, language):
            return None
        return self._watches.setdefault(language.name, _Watch(language))
