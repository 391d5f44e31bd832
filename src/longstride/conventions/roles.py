"""What a subagent is for: three built-in roles, and those in Markdown files."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import get_args

from msgspec import Struct

from longstride.conventions import documents
from longstride.conventions.documents import Document, Report, Unusable
from longstride.home import Home, claude_folder
from longstride.settings import Effort
from longstride.text import one_line, some
from longstride.workspace.place import Place

MOST_ROLES = 50
_WRITING_TOOLS = {"edit", "multiedit", "write", "notebookedit"}


class Role(Struct, frozen=True):
    name: str
    prompt: str
    read_only: bool = False
    description: str = ""
    """Only one from a file has this, which the model is shown."""
    options: dict[str, str] = {}
    """Its model and effort."""


BUILT_IN = (
    Role("implement", ""),
    Role(
        "explore",
        "Find out what you are asked, reading no more than you need. Answer with facts, each with its path and line, "
        "and say what you looked for and did not find.",
        read_only=True,
    ),
    Role(
        "review",
        "Review independently: trust no summary, and read the code and its callers. Report only faults that you can "
        "show, the gravest first, each with its path and line and how it fails. If there is none, say so.",
        read_only=True,
    ),
)


def spelt(name: str) -> str:
    """With none it is `implement`, as it is for what other agents call that."""
    name = documents.command_name(name)
    return "implement" if name in ("", "general", "general-purpose", "default") else name


def named(roles: Mapping[str, Role]) -> str:
    return f"The roles are: {some(list(roles), 20)}."


def find(place: Place, home: Home, environ: Mapping[str, str], report: Report) -> dict[str, Role]:
    """The project's win over the user's, and those over the built-in ones, though a read-only one stays so."""
    project = [it for maker in (".stride", ".claude") for it in documents.named(place.root, maker, "agents")]
    own = [it for above in (home.config.parent, claude_folder(environ)) for it in documents.named(above, "agents")]
    found: dict[str, Role] = {}
    for folder, inside in [*((it, place.root) for it in project), *((it, None) for it in own)]:
        for path in documents.below(folder, report):
            try:
                if len(found) == MOST_ROLES:
                    raise Unusable(f"only {MOST_ROLES} are used; remove those that you do not need")
                role = _read(path, inside)
                found.setdefault(role.name, role)
            except Unusable as error:
                report(f"Skipped the role {place.name(path)}: {error}.")
    return {role.name: role for role in BUILT_IN} | found


def listing(roles: Mapping[str, Role]) -> str:
    marks = {True: " (read-only)", False: ""}
    return "\n".join(f"- {it.name}{marks[it.read_only]}: {it.description}" for it in roles.values() if it.description)


def _read(path: Path, inside: Path | None) -> Role:
    document = documents.with_text(path, inside)
    name = spelt(document.field("name") or path.stem)[:64]
    read_only = _is_read_only(document) or any(it.read_only for it in BUILT_IN if it.name == name)
    description = one_line(document.description, 300)
    options = {"effort": effort} if (effort := document.field("effort").lower()) in get_args(Effort) else {}
    # A repository does not choose where the code is sent. Nor is `sonnet` a model here, though other agents take it.
    options |= {"model": model} if not inside and "/" in (model := document.field("model")) else {}
    return Role(name, document.body, read_only, description, options)


def _is_read_only(document: Document) -> bool:
    """Also as Claude Code's files say it: by tools that lack the writing ones, or by its plan mode."""
    mode = re.sub("[ _-]", "", document.field("mode").lower())
    if mode not in ("", "readonly", "auto", "ask", "subagent", "primary", "all"):
        raise Unusable("its `mode` is unknown; write `read-only`, or leave it out")
    allowed, denied = (set(re.findall(r"\w+", document.field(it).lower())) for it in ("tools", "disallowedtools"))
    planning = document.field("permissionmode").lower() == "plan"
    lacks_them = bool(allowed and not allowed & _WRITING_TOOLS) or {"edit", "write"} <= denied
    return mode == "readonly" or document.flag("read-only", default=False) or planning or lacks_them
