"""Isolated checkouts: a snapshot's files, with the workspace's ignored ones laid in, for commands to run on.

With overlays the checkout is mounted at the workspace's own path, so absolute paths and editable installs lead into
it. Without, it stands elsewhere, imports are pointed at it, and the workspace is hidden: a command that would have
tested the wrong tree fails.
"""

import os
import shutil
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from longstride.workspace.copies import relocate
from longstride.workspace.ignored import Survey
from longstride.workspace.place import Place
from longstride.workspace.relocation import Move, activated, named_in
from longstride.workspace.sandbox.rules import Access, Mount, Rules
from longstride.workspace.snapshots import Snapshots

_LARGEST_COPY = 64 * 2**20
_MOST_MOUNTS = 200


@dataclass(frozen=True)
class Checkout:
    place: Place
    folder: Path
    mounted: bool
    borrowed: tuple[str, ...]
    """Ignored files and folders that are the workspace's own, not copies."""
    ignored: tuple[str, ...]
    """The topmost ignored files and folders, among which are the project's Python environments."""

    @property
    def root(self) -> Path:
        """As commands see it."""
        return self.place.root if self.mounted else self.folder

    @property
    def cwd(self) -> Path:
        return self.root / self.place.cwd.relative_to(self.place.root)

    def rules(self, rules: Rules) -> Rules:
        originals = [self.place.root / name for name in self.borrowed]
        if not self.mounted:
            rules = rules.giving(Access.HIDDEN, [self.place.root]).giving(Access.READ, originals)
            return rules.giving(Access.WRITE, [self.folder])
        mounts = [Mount(path, path, Access.READ, overlay=path.is_dir()) for path in originals]
        return replace(rules, mounts=(*rules.mounts, Mount(self.folder, self.root, Access.WRITE), *mounts))

    def command(self, command: str) -> str:
        return command if self.mounted else Move(self.place.root, self.root).command(command)

    def environ(self, environ: Mapping[str, str], command: str) -> dict[str, str]:
        if self.mounted:
            return dict(environ)
        environments = [*activated(environ), *named_in(command), *(self.place.root / name for name in self.ignored)]
        return Move(self.place.root, self.root).environ(environ, environments)


def lay_out(
    snapshots: Snapshots, tree: str, folder: Path, ignored: Survey, *, without: Collection[str], overlays: bool
) -> Checkout:
    """`without` names ignored files to leave out."""
    folder.mkdir(parents=True)
    snapshots.write_out(tree, folder)
    return lay_in(snapshots.place, folder, ignored, without=without, overlays=overlays)


def lay_in(place: Place, folder: Path, ignored: Survey, *, without: Collection[str], overlays: bool) -> Checkout:
    """Adds the ignored files to a folder that has the others."""
    split = {str(above) for name in without for above in Path(name).parents}
    # The programs of a Python environment name it in their first line, and must now name the one without those files.
    split |= {f"{name}/bin" for name in split if os.path.exists(place.root / name / "pyvenv.cfg")}
    borrowed: list[str] = []
    copied: list[str] = []

    def lay(name: str, *, copy: bool) -> None:
        source, target = place.root / name, folder / name
        if name in without or os.path.lexists(target) or target.parent.resolve() != target.parent:
            return
        package = "node_modules" in source.parts or os.path.exists(source / "pyvenv.cfg")
        # Packages of a monorepo are relative links in node_modules, and those must lead into the checkout.
        holds_links = not overlays and (source.name == "node_modules" or source.name[0] == "@")
        if source.is_dir() and not source.is_symlink():
            if name in split or holds_links or (copy and not package and not overlays):
                for below in os.listdir(source):
                    lay(f"{name}/{below}", copy=copy and not package)
                return
        elif source.is_symlink() or source.stat().st_size <= _LARGEST_COPY:
            target.parent.mkdir(parents=True, exist_ok=True)
            with suppress(OSError):  # a socket, a pipe, or not ours to read
                shutil.copy2(source, target, follow_symlinks=False)
                copied.append(name)
            return
        borrowed.append(name)

    for entry in ignored.entries:
        with suppress(FileNotFoundError, NotADirectoryError, FileExistsError):
            lay(entry, copy=ignored.sizes[entry] <= _LARGEST_COPY)
    mounted = overlays and len(borrowed) <= _MOST_MOUNTS
    if not mounted:
        for name in borrowed:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).symlink_to(place.root / name)
        for name in copied:
            relocate(name, Move(place.root, folder), folder / name)
        if place.git_dir:
            (folder / ".git").write_text(f"gitdir: {place.git_dir}\n")
    (folder / place.cwd.relative_to(place.root)).mkdir(parents=True, exist_ok=True)
    return Checkout(place, folder, mounted, tuple(borrowed), tuple(ignored.entries))
