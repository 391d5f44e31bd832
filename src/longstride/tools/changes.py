"""What the tools that change files share: each only says what a file's new text is."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from msgspec import Struct, structs

from longstride.journal.blobs import digest
from longstride.journal.records import FileIntent, Observation, Status
from longstride.policy.permissions import Action, Writing
from longstride.text import clip, valid
from longstride.tools import paths
from longstride.tools.registry import Context, Tool, ToolError
from longstride.workspace.files import open_file, replace_file
from longstride.workspace.git import git
from longstride.workspace.sandbox.rules import Access
from longstride.workspace.snapshots import Snapshots

LARGEST_EDITED = 16 * 2**20
LONGEST_DIFF = 200_000


class Target(Struct, frozen=True):
    """A file as it is now."""

    path: Path
    name: str
    old: str | None
    """Read with `surrogateescape`, so that bytes of any encoding survive. `None` if there is no file."""

    @staticmethod
    def at(path: Path, name: str) -> "Target":
        if not os.path.lexists(path):
            return Target(path, name, None)
        with open_file(path) as file:
            if os.fstat(file.fileno()).st_size > LARGEST_EDITED:
                raise ToolError(f"{name} has more than {LARGEST_EDITED:,} bytes. Change it through the shell.")
            return Target(path, name, file.read().decode(errors="surrogateescape"))

    def is_stale(self, context: Context) -> bool:
        """Whether it has changed since the model saw it."""
        return self.old is not None and context.seen.get(str(self.path)) not in (None, _hash(self.old))

    def admit(self, size: int) -> None:
        """For a new text, at best before it is built."""
        if size > LARGEST_EDITED:
            raise ToolError(f"{self.name} would have more than {LARGEST_EDITED:,} bytes. Write it through the shell.")

    def becoming(self, new: str, summary: str) -> "Change":
        self.admit(len(_bytes(new)))
        return Change(self.path, self.name, self.old, new, summary)


class Change(Target, frozen=True):
    new: str
    summary: str = ""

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
        """By git, with no repository and no settings. `difflib` takes minutes over a long file with many changes."""
        from tempfile import TemporaryDirectory

        bare = dict.fromkeys(("GIT_DIR", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"), os.devnull)
        with TemporaryDirectory() as folder:
            for name, text in (("old", self.old or ""), ("new", self.new)):
                Path(folder, name).write_bytes(_bytes(text + "\n"))  # so a last line end shows as a line, not a remark
            patch = git("diff", "--no-index", "--text", "old", "new", cwd=Path(folder), env=bare, ok=(0, 1))
        hunks = patch.partition(b"\n+++ b/new\n")[2].decode(errors="replace").removesuffix("\n")
        hunks = re.sub(r"(?m)^(@@ [^@]* @@).*", r"\1", hunks)  # without the name of the function
        return hunks and clip(valid(f"--- {self.name}\n+++ {self.name}\n{hunks}"), LONGEST_DIFF)


class FileTool(Tool):
    """Each stage works the change out anew, since the file may change while a gate is open."""

    path: str
    replaces_all: ClassVar[bool] = False

    def change(self, context: Context, target: Target) -> Change:
        raise NotImplementedError

    def action(self, context: Context) -> Action:
        path = paths.locate(context, self.path)
        if (access := context.workspace.access(path)) is Access.HIDDEN:
            return Writing(path, access, lambda: "")
        return self._planned(context).action(context)

    def intent(self, context: Context) -> FileIntent:
        return self._planned(context).intent()

    async def run(self, context: Context) -> Observation:
        change = self._planned(context)
        replace_file(change.path, _bytes(change.new))
        # An edit tells the model nothing of what someone else changed in the rest of the file.
        known = self.replaces_all or not change.is_stale(context)
        return Observation(Status.OK, change.summary, seen=(str(change.path), _hash(change.new)) if known else None)

    def _planned(self, context: Context) -> Change:
        path, masks_in = paths.locate(context, self.path), context.secrets.masks_in
        change = self.change(context, Target.at(path, context.workspace.name(path)))
        if masks := set(masks_in(change.new)) - set(masks_in(change.old or "")):
            raise ToolError(f"{min(masks)} is a mask, not the value. Use `edit` on the text around it.")
        return change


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
