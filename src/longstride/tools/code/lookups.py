"""From a name, and perhaps a file and a line, to what a server knows of it. A model is never asked for a column."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import structs

from longstride.journal.records import Observation
from longstride.settings import Mode
from longstride.text import count, one_line, some, valid
from longstride.tools import output, paths
from longstride.tools.code import languages
from longstride.tools.code.channel import understood
from longstride.tools.code.fleet import Fleet
from longstride.tools.code.languages import Language
from longstride.tools.code.protocol import (
    KINDS,
    LARGEST_FILE,
    Location,
    Position,
    Symbol,
    Text,
    content_of,
    path_of,
    word,
)
from longstride.tools.code.server import Server
from longstride.tools.registry import Context, ToolError
from longstride.workspace.sandbox.rules import Access

MOST_OPENED = 200
"""A server may know only the files that it is shown, so it is shown those in which the name stands."""
MOST_OUTLINED = 50
MOST_FOUND = 10_000
MOST_TRIED = 20
_BODIES = ("function", "method", "constructor")
_SOME = f" in the likeliest {MOST_OUTLINED} files; for the rest, give a `path` or more of the name"


@dataclass(frozen=True, order=True)
class Spot:
    path: Path
    position: Position

    @property
    def params(self) -> dict[str, Any]:
        return {"textDocument": {"uri": self.path.as_uri()}, "position": self.position}


@dataclass(frozen=True)
class Declared:
    name: str
    """With those of the classes and functions around it."""
    kind: str
    spot: Spot
    last_line: int

    def is_called(self, name: str) -> bool:
        return f".{self.name}".endswith(f".{name}")


class Inquiry:
    """One tool's turn with one server."""

    def __init__(self, context: Context, server: Server) -> None:
        self.context, self.server = context, server

    def open(self, path: Path) -> Text:
        if not (text := Text.read(path)):
            name = self.context.workspace.name(path)
            raise ToolError(f"{name} is not a regular file of at most {LARGEST_FILE >> 20} MB. Use `search`.")
        self.server.show(path, text)
        return text

    def located(self, uri: str) -> Path | None:
        """A server can name any file, also one that the sandbox hides."""
        if not (named := path_of(uri)):
            return None
        path = paths.locate(self.context, str(named))
        return None if self.context.workspace.access(path) is Access.HIDDEN else path

    async def places(self, method: str, spot: Spot, **more: object) -> list[Spot]:
        found = await self.server.ask(f"textDocument/{method}", spot.params | more, object) or []
        locations = understood(found if isinstance(found, list) else [found], list[Location])
        if len(locations) > MOST_FOUND:
            raise ToolError(f"There are more than {MOST_FOUND:,}. Use `search` on a part of the project.")
        files = {uri: self.located(uri) for uri in {it.uri for it in locations}}
        return sorted({Spot(path, it.range.start) for it in locations if (path := files[it.uri])})

    async def outline(self, path: Path) -> list[Declared]:
        text, params = self.open(path), {"textDocument": {"uri": path.as_uri()}}
        symbols = await self.server.ask("textDocument/documentSymbol", params, list[Symbol])
        return sorted(_flattened(path, text, symbols or [], "", local=False), key=lambda it: it.spot)

    async def meant(self, name: str, path: Path, line: int | None) -> tuple[Spot, list[Spot]]:
        """Where the name stands, and its definitions. If it stands for several things, nothing is guessed."""
        text, shown, last = self.open(path), self.context.workspace.name(path), last_part(name)
        spots = _occurrences(path, text, last)
        if not spots:
            raise ToolError(f"`{last}` is not in {shown}. Leave `path` out to look in the whole project.")
        if line:
            lines = sorted({it.position.line + 1 for it in spots}, key=lambda it: abs(it - line))
            if line not in lines:
                raise ToolError(f"`{last}` is not on line {line} of {shown}, but on {some(list(map(str, lines)))}.")
            spots = [it for it in spots if it.position.line + 1 == line]
        else:
            spots = [it.spot for it in await self.outline(path) if it.is_called(name)] or spots
        spots = sorted({*spots} & {*_occurrences(path, text, name)}) or spots
        meanings: dict[Spot, list[Spot]] = {}
        for spot in spots[:MOST_TRIED]:
            definitions = await self.places("definition", spot)
            if definitions and all({spot, *definitions}.isdisjoint([it, *meanings[it]]) for it in meanings):
                meanings[spot] = definitions
        if len(meanings) > 1:
            places = some([self.name(it[0]) for it in meanings.values()])
            how = f"Give what stands before it too, as in `self.{last}`, or another line" if line else "Give its `line`"
            raise ToolError(f"`{name}` there stands for several things, defined at {places}. {how}.")
        return next(iter(meanings.items()), (spots[0], []))

    def name(self, spot: Spot) -> str:
        return f"{self.context.workspace.name(spot.path)}:{spot.position.line + 1}"


def last_part(name: str) -> str:
    return re.split(r"\.|::|->", name)[-1] or name


def _occurrences(path: Path, text: Text, name: str) -> list[Spot]:
    back = len(last_part(name))
    return [Spot(path, text.position(found.end() - back)) for found in word(name).finditer(text.sent)]


def _kind(symbol: Symbol) -> str:
    return KINDS[symbol.kind] if 0 <= symbol.kind < len(KINDS) else KINDS[0]


def _flattened(path: Path, text: Text, symbols: list[Symbol], above: str, *, local: bool) -> Iterator[Declared]:
    for symbol in symbols:
        kind = _kind(symbol)
        whole = symbol.range or (symbol.location.range if symbol.location else None)
        if not whole or (local and kind not in (*_BODIES, "class")):
            continue
        own = re.sub(r"^\(\*?(.*)\)\.", r"\1.", symbol.name)  # Go's `(*T).Method`
        name = ".".join(filter(None, [above or symbol.container_name, own]))
        start = text.offset((symbol.selection_range or whole).start)
        found = word(last_part(own)).search(text.sent, start, text.offset(whole.end))
        yield Declared(name, kind, Spot(path, text.position(found.start() if found else start)), whole.end.line + 1)
        yield from _flattened(path, text, symbol.children or [], name, local=kind in _BODIES)


@asynccontextmanager
async def inquiry(context: Context, language: Language, shown: Iterable[Path] = ()) -> AsyncIterator[Inquiry]:
    async with Fleet.of(context).using(context, language, await context.workspace.snapshot()) as server:
        for path in list(shown)[:MOST_OPENED]:
            server.show(path, Text.read(path))
        await server.settle(list(server.documents.values()))
        yield Inquiry(context, server)


def language_of(context: Context, path: Path) -> Language:
    if why := languages.unavailable(context):
        raise ToolError(f"{why} Use `search`.")
    if not path.exists():
        raise paths.missing(context, path)
    if not (language := languages.of(context, path)):
        raise ToolError(f"No language server is known for {context.workspace.name(path)}. Use `search`.")
    return language


async def mentioning(context: Context, pattern: re.Pattern[str], wanted: Callable[[Path], object]) -> list[Path]:
    """Among the files that git does not ignore."""
    root = context.workspace.place.root
    names = await context.workspace.with_snapshots(lambda snapshots: snapshots.files(snapshots.take()))

    def has_it(path: Path) -> bool:
        return bool(wanted(path) and pattern.search((content_of(path) or b"").decode(errors="replace")))

    return await asyncio.to_thread(lambda: list(filter(has_it, (root / name for name in names))))


async def declarations(context: Context, query: str, *, exact: bool, under: Path | None) -> tuple[list[Declared], bool]:
    """In every language that has a server; and whether those are all."""
    if why := languages.unavailable(context):
        raise ToolError(f"{why} Use `search`.")
    last, top = last_part(query), under or context.workspace.place.root
    pattern = word(last) if exact else re.compile(re.escape(last), re.IGNORECASE)
    parts = re.compile("(?s)\\A" + "".join(f"(?=.*?{re.escape(it)})" for it in query.split(".")), pattern.flags)
    files: dict[str, list[Path]] = {}
    for path in await mentioning(context, parts, lambda it: languages.of(context, it) and it.is_relative_to(top)):
        if language := languages.of(context, path):
            files.setdefault(language.name, []).append(path)
    served = [name for name in files if Fleet.of(context).choice(context, languages.named(name))]
    found: dict[Declared, list[Spot]] = {}
    whole = True
    for name in served or files:  # with no server at all, the first to be missed says what to install
        async with inquiry(context, languages.named(name), files[name][:MOST_OUTLINED]) as asking:
            likely = await _likely(asking, last, pattern, files[name])
            whole &= len(likely) <= MOST_OUTLINED
            for path in likely[:MOST_OUTLINED]:
                for it in await asking.outline(path):
                    if it.is_called(query) if exact else _is_like(it, query, pattern):
                        found[it] = await asking.places("definition", it.spot)
    return _originals(found), whole


def _originals(definitions: dict[Declared, list[Spot]]) -> list[Declared]:
    """Some servers list imports among a file's symbols. In C a body leads to its prototype, and is the one to keep."""
    by_spot, copies = {it.spot: it for it in definitions}, set()
    for it, spots in definitions.items():
        if spots and all(spot.path != it.spot.path for spot in spots):
            other = by_spot.get(spots[0])
            copies.add(other if other and other.spot.path.suffix.startswith(".h") else it)
    return [it for it in definitions if it not in copies]


def _is_like(declared: Declared, query: str, last: re.Pattern[str]) -> bool:
    return query.lower() in declared.name.lower() and bool(last.search(last_part(declared.name)))


async def _likely(asking: Inquiry, name: str, pattern: re.Pattern[str], files: list[Path]) -> list[Path]:
    if len(files) <= MOST_OUTLINED or not asking.server.offers("workspaceSymbolProvider"):
        return files
    symbols = await asking.server.ask("workspace/symbol", {"query": name}, list[Symbol]) or []
    symbols = [it for it in symbols[:MOST_FOUND] if pattern.search(it.name)]
    symbols.sort(key=lambda it: (_kind(it) == "variable", len(it.name)))  # most variables are locals
    named = map(asking.located, dict.fromkeys(it.location.uri for it in symbols if it.location))
    return [path for path in dict.fromkeys(named) if path and path in files]


async def pinned(context: Context, name: str, path: str, line: int | None) -> tuple[Path, int | None]:
    """With no file, the one place where the project declares the name."""
    if (file := paths.locate(context, path) if path else None) and not file.is_dir():
        return file, line
    found, whole = await declarations(context, name, exact=True, under=file)
    if not whole:
        raise ToolError(f"Many files declare a `{name}`. Give the `path` and `line` of a place where it stands.")
    if len({(it.spot.path, it.name) for it in found}) != 1:  # overloads are one thing
        places = [f"{it.name} at {context.workspace.name(it.spot.path)}:{it.spot.position.line + 1}" for it in found]
        problem = f"Several things are called `{name}`: {some(places)}" if found else f"No `{name}` is declared"
        raise ToolError(f"{problem}. Give the `path` and `line` of a place where it stands.")
    return found[0].spot.path, found[0].spot.position.line + 1


async def definition(context: Context, name: str, path: str, line: int | None) -> Observation:
    file, whole = paths.locate(context, path) if path else None, True
    if file and not file.is_dir():
        async with inquiry(context, language_of(context, file)) as asking:
            _, spots = await asking.meant(name, file, line)
    else:
        found, whole = await declarations(context, name, exact=True, under=file)
        spots = [it.spot for it in found]
    advice = "" if spots or line else "; for a library's or a local name, give a `path` and `line` where it is used"
    return _listed(context, f"found {count(len(spots), 'definition')}{advice}{_SOME * (not whole)}", spots)


async def references(context: Context, name: str, path: str, line: int | None) -> Observation:
    file, line = await pinned(context, name, path, line)
    language = language_of(context, file)
    others = await mentioning(context, word(last_part(name)), lambda it: it.suffix in language.suffixes)
    async with inquiry(context, language, others) as asking:
        spot, _ = await asking.meant(name, file, line)
        spots = await asking.places("references", spot, context={"includeDeclaration": True})
    summary = f"{count(len(spots), 'reference')} in {count(len({it.path for it in spots}), 'file')}"
    return _listed(context, summary, spots)


async def symbols(context: Context, path: str, query: str) -> Observation:
    file, whole = paths.locate(context, path) if path else None, True
    if file and not file.is_dir():
        async with inquiry(context, language_of(context, file)) as asking:
            found = [it for it in await asking.outline(file) if query.lower() in it.name.lower()]
    elif query:
        found, whole = await declarations(context, query, exact=False, under=file)
    else:
        raise ToolError("Give the `path` of a file for its outline, or a `query` to find names.")
    rows = [
        _row(context, it.spot) | {"end_line": it.last_line, "kind": it.kind, "name": _safe(context, it.name)}
        for it in found
    ]
    return _result(context, count(len(rows), "symbol") + _SOME * (not whole), rows, "{line}-{end_line}\t{kind} {name}")


def _listed(context: Context, summary: str, spots: list[Spot]) -> Observation:
    workspace, texts = context.workspace, {}
    for path in {it.path for it in spots}:
        if context.mode is not Mode.ASK or workspace.is_near(path):  # in `ask`, to read any other is a gate
            context.secrets.learn(path)
            texts[path] = Text.read(path)
    lines = {(it.path, it.position.line): it for it in spots}
    rows = [
        _row(context, it) | {"text": _safe(context, text.line(line)) if (text := texts.get(path)) else ""}
        for (path, line), it in lines.items()
    ]
    return _result(context, summary, rows, "{line}\t{text}")


def _row(context: Context, spot: Spot) -> dict[str, Any]:
    return {"path": context.workspace.name(spot.path), "line": spot.position.line + 1}


def _safe(context: Context, text: str) -> str:
    return one_line(valid(context.secrets.mask(text)).strip(), 240)


def _result(context: Context, summary: str, rows: list[dict[str, Any]], form: str) -> Observation:
    """Laid out as `search` does it."""
    if context.for_program and summary.endswith(_SOME):
        raise ToolError(f"More than {MOST_OUTLINED} files declare such a name. Give a `path`, or more of the name.")
    lines, current = [], None
    for row in () if context.for_program else rows:
        lines += [row["path"]] * (row["path"] != current) + [form.format(**row)]
        current = row["path"]
    value = context.keep(rows) if context.for_program else None
    return structs.replace(output.within_bounds(context, "\n".join(lines)), summary=summary, value=value)
