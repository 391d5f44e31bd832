"""What `edit` and `write` share: each only says what a file's new text is."""

import difflib
import os
from dataclasses import dataclass
from pathlib import Path

from longstride.journal.blobs import digest
from longstride.journal.records import FileIntent, Observation, Status
from longstride.policy.permissions import Action, Writing
from longstride.text import clip, valid
from longstride.tools import paths
from longstride.tools.registry import Context, Tool, ToolError
from longstride.workspace.files import open_file, replace_file
from longstride.workspace.sandbox.rules import Access

LARGEST_EDITED = 16 * 2**20


@dataclass(frozen=True)
class Target:
    path: Path
    name: str
    text: str | None
    """Read with `surrogateescape`, so that bytes of any encoding survive. `None` if there is no file."""
    known: bool
    """The model has seen it as it is."""


class FileTool(Tool):
    path: str

    def changed(self, context: Context, target: Target) -> tuple[str, str]:
        """The new text, and a summary."""
        raise NotImplementedError

    def action(self, context: Context) -> Action:
        path = paths.locate(context, self.path)
        if (access := context.workspace.access(path)) is Access.HIDDEN:
            return Writing(path, access, lambda: "")
        target, new, _ = self._plan(context)
        return Writing(path, access, lambda: _diff(target, new))

    def intent(self, context: Context) -> FileIntent:
        target, new, _ = self._plan(context)
        if valid(str(target.path)) != str(target.path):
            raise ToolError("That path is not valid UTF-8. Use the shell.")
        return FileIntent(str(target.path), None if target.text is None else _hash(target.text), _hash(new))

    async def run(self, context: Context) -> Observation:
        target, new, summary = self._plan(context)
        replace_file(target.path, _bytes(new))
        # An edit tells the model nothing of what someone else changed in the rest of the file.
        known = target.known or target.text is None or str(target.path) not in context.seen or self.replaces_all
        return Observation(Status.OK, summary, seen=(str(target.path), _hash(new)) if known else None)

    @property
    def replaces_all(self) -> bool:
        return False

    def _plan(self, context: Context) -> tuple[Target, str, str]:
        path = paths.locate(context, self.path)
        name, text = context.workspace.name(path), None
        if os.path.lexists(path):
            with open_file(path) as file:
                content = file.read(LARGEST_EDITED + 1)
            if len(content) > LARGEST_EDITED:
                raise ToolError(f"{name} has more than {LARGEST_EDITED:,} bytes. Change it through the shell.")
            text = content.decode(errors="surrogateescape")
        target = Target(path, name, text, text is not None and context.seen.get(str(path)) == _hash(text))
        new, summary = self.changed(context, target)
        if masks := set(context.secrets.masks_in(new)) - set(context.secrets.masks_in(text or "")):
            raise ToolError(f"{min(masks)} is a mask, not the value. Use `edit` on the text around it.")
        return target, new, summary


def content_hash(path: Path) -> str | None:
    try:
        with open_file(path) as file:
            return digest(file.read(LARGEST_EDITED * 4))
    except OSError:
        return None


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _hash(text: str) -> str:
    return digest(_bytes(text))


def _diff(target: Target, new: str) -> str:
    lines = difflib.unified_diff(
        (target.text or "").split("\n"), new.split("\n"), target.name, target.name, lineterm=""
    )
    return clip(valid("\n".join(lines)), 200_000)
