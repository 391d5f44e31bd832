"""How a tool call, its result and its changes look in an editor."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from acp import schema as acp

from longstride.errors import StrideError
from longstride.journal.records import Call
from longstride.settings import Mode
from longstride.surfaces.transcript import headline
from longstride.text import clip, fenced, inert, one_line, some, valid
from longstride.tools import registry
from longstride.workspace.snapshots import Snapshots
from longstride.workspace.undo import merged

Content = list[Any]
MOST_DIFFS, LARGEST_DIFF, LONGEST_OUTPUT = 50, 500_000, 20_000
_KINDS: dict[str, acp.ToolKind] = {
    "read": "read",
    "search": "search",
    "recall": "search",
    "edit": "edit",
    "write": "edit",
    "shell": "execute",
    "job": "execute",
    "check": "execute",
    "program": "execute",
    "web_search": "fetch",
    "agent": "think",
    "workflow": "think",
}
_AFAR = re.compile(r"\s*[a-z]+:")


def as_called(call: Call) -> tuple[str, dict[str, Any]]:
    """Nothing, for a call that is of no tool."""
    with suppress(registry.ToolError):
        return registry.parse(call, Mode.AUTO).as_called()
    return "", {}


def started(call: Call, cwd: Path) -> acp.ToolCallStart:
    name, arguments = as_called(call)
    kind, path, locations = _KINDS.get(name, "other"), arguments.get("path"), None
    if kind in ("read", "search", "edit") and path and isinstance(path, str):
        if not _AFAR.match(path):
            line = min(arguments.get("offset") or 0, 2**31) or None
            locations = [acp.ToolCallLocation(path=str(cwd / path), line=line)]
        elif "://" in path:
            kind = "fetch"
    return acp.ToolCallStart(
        tool_call_id=call.id,
        title=titled(headline(call, 200)),
        kind=kind,
        status="pending",
        locations=locations,
        raw_input=arguments or None,
    )


def titled(text: str) -> str:
    """Some editors take a title for Markdown, and others show it as it is."""
    return re.sub(r"\](?=\()|<(?=[a-zA-Z!/])", r"\g<0> ", inert(text))


def subject(task: str) -> str:
    return inert(one_line(task.partition("\n")[0], 80))


def said(markdown: str) -> acp.ContentToolCallContent:
    return acp.ContentToolCallContent(content=acp.TextContentBlock(text=valid(markdown)))


def verbatim(text: str, most: int = LONGEST_OUTPUT) -> Content:
    """Editors take content for Markdown, in which a link or an image could call out."""
    return [said(fenced(inert(clip(text, most).strip("\n"))))] if text.strip() else []


def diffs(snapshots: Snapshots, spans: Sequence[tuple[str, str]], mask: Callable[[str], str]) -> Content:
    """Of each file that changed between these pairs of trees. It blocks."""
    shown: Content = []
    left_out = []
    try:
        for before, after in merged(spans):
            for name, versions in snapshots.changes(before, after).items():
                contents = [] if len(shown) >= MOST_DIFFS else [it and snapshots.read(it)[0] for it in versions]
                if not contents or any(it and (len(it) > LARGEST_DIFF or b"\0" in it) for it in contents):
                    left_out.append(name)
                    continue
                old, new = (None if it is None else mask(it.decode(errors="replace")) for it in contents)
                path = valid(str(snapshots.place.root / name))
                shown.append(acp.FileEditToolCallContent(path=path, old_text=old, new_text=new or ""))
    except (StrideError, OSError):
        return verbatim("The snapshots of this change are no longer kept.")
    more = f"Changed too, but binary, too large or too many to show: {some(left_out, 20)}"
    return shown + verbatim(more * bool(left_out))


def proposed(path: str, patch: str) -> Content:
    """The hunks of the patch that a gate holds, so that what is shown is what is approved."""
    hunks = [it.split("\n") for it in re.split(r"\n@@ [-+\d, ]+ @@\n", patch)[1:]]
    if not 0 < len(hunks) <= MOST_DIFFS or any(line[:1] not in (" ", "-", "+") for it in hunks for line in it):
        return verbatim(patch, len(patch))
    return [
        acp.FileEditToolCallContent(
            path=path,
            old_text="\n".join(line[1:] for line in hunk if line[0] != "+") or None,
            new_text="\n".join(line[1:] for line in hunk if line[0] != "-"),
        )
        for hunk in hunks
    ]
