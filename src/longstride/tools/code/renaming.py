"""From a server's plan for a rename to the new text of each file. Nothing here writes."""

import os
import re
from itertools import pairwise
from pathlib import Path

from longstride.text import valid
from longstride.tools.changes import Change
from longstride.tools.code import lookups
from longstride.tools.code.fleet import LIBRARIES
from longstride.tools.code.lookups import Inquiry, Spot
from longstride.tools.code.protocol import Text, TextEdit, WorkspaceEdit, word
from longstride.tools.registry import Context, ToolError
from longstride.workspace.sandbox.rules import Access

MOST_FILES = 500
MOST_LEFT = 1000
_UNDONE = "Nothing was renamed"


async def plan(context: Context, name: str, to: str, path: str, line: int | None) -> list[Change]:
    old = lookups.last_part(name)
    file, line = await lookups.pinned(context, name, path, line)
    language = lookups.language_of(context, file)
    _vet(context, file)
    others = await lookups.mentioning(context, word(old), lambda it: it.suffix in language.suffixes)
    async with lookups.inquiry(context, language, others) as asking:
        spot, definitions = await asking.meant(name, file, line)
        # Asked where a name is imported, TypeScript would only give it an alias in that one file.
        for defined in definitions[:1]:
            if (text := Text.read(defined.path)) and word(old).match(text.sent, text.offset(defined.position)):
                _vet(context, defined.path)
                spot = defined if language.name == "typescript" else spot
                asking.open(spot.path)
        edits = await _edits(asking, spot, to)
        if unseen := edits.keys() - asking.server.documents.keys():  # its positions must be in the text that we hold
            for other in unseen:
                asking.open(other)
            edits = await _edits(asking, spot, to)
        if not edits.keys() <= asking.server.documents.keys():
            raise ToolError(f"{_UNDONE}: the language server keeps changing its plan. Try again.")
        texts = {path: asking.server.documents[path].text for path in edits}
    changes = [_change(context, path, texts[path], edits[path], to) for path in sorted(edits)]
    if not changes:
        raise ToolError(f"{_UNDONE}: the language server finds nothing there that it can rename.")
    return changes


async def left_over(context: Context, name: str) -> list[str]:
    """Where the old name still stands: in comments, strings and documents, or as something else."""
    pattern, places = word(name), list[str]()
    for path in await lookups.mentioning(context, pattern, lambda _: True):
        if (text := Text.read(path)) and "\0" not in text.raw:
            lines = dict.fromkeys(text.position(found.start()).line + 1 for found in pattern.finditer(text.sent))
            places += (f"{context.workspace.name(path)}:{line}" for line in lines)
        if len(places) >= MOST_LEFT:
            break
    return places[:MOST_LEFT]


def clashes(changes: list[Change], to: str) -> list[str]:
    """Servers do not look whether the new name is free."""
    return [it.name for it in changes if word(to).search(it.old or "")]


async def _edits(asking: Inquiry, spot: Spot, to: str) -> dict[Path, list[TextEdit]]:
    answer = await asking.server.ask("textDocument/rename", spot.params | {"newName": to}, WorkspaceEdit)
    by_uri = list((answer.changes or {}).items()) if answer and not answer.document_changes else []
    for change in (answer.document_changes or []) if answer else []:
        if not change.text_document:
            raise ToolError(f"{_UNDONE}: it would move, create or delete a file. Do that through the shell.")
        by_uri.append((change.text_document.uri, change.edits))
    edits: dict[Path, list[TextEdit]] = {}
    for uri, its in (pair for pair in by_uri if pair[1]):
        if not (path := asking.located(uri)):
            raise ToolError(f"{_UNDONE}: it would change something that is not the project's.")
        _vet(asking.context, path)
        edits[path] = list(dict.fromkeys([*edits.get(path, []), *its]))  # a link and its target are one file
    if len(edits) > MOST_FILES:
        raise ToolError(f"{_UNDONE}: it would change {len(edits):,} files, and {MOST_FILES} is the limit.")
    return edits


def _vet(context: Context, path: Path) -> None:
    workspace, root = context.workspace, context.workspace.place.root
    own = path.is_relative_to(root) and LIBRARIES.isdisjoint(path.relative_to(root).parts)
    if not own or workspace.access(path) is not Access.WRITE:
        raise ToolError(f"{_UNDONE}: it would change {workspace.name(path)}, which is not the project's to change.")


def _change(context: Context, path: Path, text: Text, edits: list[TextEdit], to: str) -> Change:
    name = context.workspace.name(path)
    spans = [(text.offset(it.range.start), text.offset(it.range.end), valid(it.new_text)) for it in edits]
    spans.sort(key=lambda span: span[:2])
    misfit = ToolError(f"{_UNDONE}: the language server's edits do not fit {name}. Use `edit`.")
    if any(start > end for start, end, _ in spans) or any(one[1] > two[0] for one, two in pairwise(spans)):
        raise misfit
    parts, done = [text.mark], 0
    for start, end, new in spans:
        if (kept := _keeping(text.raw[start:end], text.sent[start:end], new)) is None:
            raise misfit
        parts += [text.raw[done:start], kept]
        done = end
    whole = "".join([*parts, text.raw[done:]])
    if whole == text.whole or not word(to).search(whole):
        raise misfit
    return Change(path, name, text.whole, whole)


def _keeping(raw: str, sent: str, new: str) -> str | None:
    """Some servers send a whole file back, with its line ends and odd bytes lost. Only what differs is taken."""
    olds, shown, news = (re.split(r"(\r\n?|\n)", it) for it in (raw, sent, new))
    if len(olds) != len(news):
        return None if raw != sent else new.replace("\r\n", "\n").replace("\n", olds[1] if olds[1:] else "\n")
    for n in range(0, len(olds), 2):
        head = len(os.path.commonprefix([shown[n], news[n]]))  # noqa: RUF071
        tail = len(os.path.commonprefix([shown[n][head:][::-1], news[n][head:][::-1]]))  # noqa: RUF071
        end = len(olds[n]) - tail
        if olds[n][head:end] != shown[n][head:end]:
            return None
        olds[n] = olds[n][:head] + news[n][head : len(news[n]) - tail] + olds[n][end:]
    return "".join(olds)
