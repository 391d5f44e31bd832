"""What the tools that change files share: each only says what a file's new text is."""

import difflib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from longstride.journal.blobs import digest
from longstride.journal.records import FileIntent, Observation, Status
from longstride.policy.permissions import Action, Writing
from longstride.text import clip, valid
from longstride.tools import paths
from longstride.tools.registry import Context, Tool, ToolError
from longstride.workspace.files import open_file, replace_file
from longstride.workspace.sandbox.rules import Access
from longstride.workspace.snapshots import Snapshots

LARGEST_EDITED = 16 * 2**20
LONGEST_DIFF = 200_000


@dataclass(frozen=True)
class Target:
    path: Path
    name: str
    text: str | None
    """Read with `surrogateescape`, so that bytes of any encoding survive. `None` if there is no file."""
    known: bool
    """The model has seen it as it is."""


@dataclass(frozen=True)
class Change:
    path: Path
    name: str
    old: str | None
    new: str

    @property
    def lines(self) -> tuple[str, str]:
        """From the first that differs to the last, as `edit` would be given them."""
        old, new = (self.old or "").split("\n"), self.new.split("\n")
        head = len(os.path.commonprefix([old, new]))  # noqa: RUF071
        tail = len(os.path.commonprefix([old[head:][::-1], new[head:][::-1]]))  # noqa: RUF071
        return valid("\n".join(old[head : len(old) - tail])), valid("\n".join(new[head : len(new) - tail]))

    def action(self, context: Context) -> Writing:
        return Writing(self.path, context.workspace.access(self.path), self._diff)

    def intent(self) -> FileIntent:
        if valid(str(self.path)) != str(self.path):
            raise ToolError("That path is not valid UTF-8. Use the shell.")
        return FileIntent(str(self.path), None if self.old is None else _hash(self.old), _hash(self.new))

    def _diff(self) -> str:
        old, new = (self.old or "").split("\n"), self.new.split("\n")
        return clip(valid("\n".join(difflib.unified_diff(old, new, self.name, self.name, lineterm=""))), LONGEST_DIFF)


class FileTool(Tool):
    path: str

    def changed(self, context: Context, target: Target) -> tuple[str, str]:
        """The new text, and a summary."""
        raise NotImplementedError

    def action(self, context: Context) -> Action:
        path = paths.locate(context, self.path)
        if (access := context.workspace.access(path)) is Access.HIDDEN:
            return Writing(path, access, lambda: "")
        return self._change(context).action(context)

    def intent(self, context: Context) -> FileIntent:
        return self._change(context).intent()

    async def run(self, context: Context) -> Observation:
        target, new, summary = self._plan(context)
        replace_file(target.path, _bytes(new))
        # An edit tells the model nothing of what someone else changed in the rest of the file.
        known = target.known or target.text is None or str(target.path) not in context.seen or self.replaces_all
        return Observation(Status.OK, summary, seen=(str(target.path), _hash(new)) if known else None)

    @property
    def replaces_all(self) -> bool:
        return False

    def _change(self, context: Context) -> Change:
        target, new, _ = self._plan(context)
        return Change(target.path, target.name, target.text, new)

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


def intent_of(changes: Sequence[Change]) -> FileIntent:
    first, *others = (change.intent() for change in changes)
    return structs.replace(first, others=tuple(others))


def make_all(changes: Sequence[Change]) -> None:
    """Or none. They are changes to files that exist, planned some time ago."""
    for change in changes:
        if content_hash(change.path) != change.intent().before:
            raise ToolError(f"{change.name} has changed meanwhile, so nothing was written. Try again.")
    for number, change in enumerate(changes):
        try:
            replace_file(change.path, _bytes(change.new))
        except OSError as error:
            for made in changes[:number]:
                replace_file(made.path, _bytes(made.old or ""))
            raise OSError(error.errno, f"{change.name}: {error.strerror}. Nothing was changed.") from error


def settled(intent: FileIntent, tree: str | None, snapshots: Snapshots) -> bool | None:
    """After a crash: whether the change was made, or `None` if that is unknown. One that is half made is taken back.

    `tree` is the snapshot from before it.
    """
    now = {it: content_hash(Path(it.path)) for it in intent.files}
    made = [it for it in now if it.before != now[it] == it.after]
    if len(made) == len(now):
        return True
    if made and tree and any(now[it] == it.before for it in now):
        versions = {str(snapshots.place.root / name): it for name, it in snapshots.files(tree).items()}
        for it, content in zip(made, snapshots.read(*(versions[it.path] for it in made)), strict=True):
            replace_file(Path(it.path), content)
    return False if all(now[it] in (it.before, it.after) for it in now) else None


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
