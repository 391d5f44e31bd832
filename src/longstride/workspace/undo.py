"""Taking changes back, or carrying them over, without touching anyone else's."""

import os
import re
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from longstride.workspace.files import parent_of, replace_file
from longstride.workspace.git import git
from longstride.workspace.snapshots import Changes, Snapshots
from longstride.workspace.trees import EXECUTABLE, LINK, Version

Span = tuple[str, str]
_MARKER = re.compile(rb"(?m)^(<{7} yours|>{7} landed)")


def merged(spans: Sequence[Span]) -> list[Span]:
    """Spans of (tree before, tree after), joined wherever nobody else changed a file in between."""
    result: list[Span] = []
    for before, after in spans:
        if result and result[-1][1] == before:
            before = result.pop()[0]
        result.append((before, after))
    return result


def net_changes(snapshots: Snapshots, spans: Sequence[Span]) -> Changes:
    """Each file that the spans changed: how the first found it and the last left it."""
    net: Changes = {}
    for before, after in merged(spans):
        for path, (old, new) in snapshots.changes(before, after).items():
            net[path] = (net[path][0] if path in net else old, new)
    return {path: versions for path, versions in sorted(net.items()) if versions[0] != versions[1]}


def taken_back(snapshots: Snapshots, spans: Sequence[Span], tree: str) -> tuple[str, list[str]]:
    """`tree` without what the spans did, and the files in which that would destroy someone else's edit."""
    files: dict[str, Version | None] = dict(snapshots.files(tree))
    edits: dict[str, Version | None] = {}
    conflicts = set()
    for before, after in reversed(merged(spans)):
        for path, (old, new) in snapshots.changes(before, after).items():
            now = files.get(path)
            if now in (old, new):
                files[path] = edits[path] = old
            elif now and old and new and (both := _merge(snapshots, now, new, old)):
                files[path] = edits[path] = both
            else:
                conflicts.add(path)
    folders = {str(above) for path, version in files.items() if version for above in Path(path).parents}
    for path in (path for path, version in edits.items() if version):
        if path in folders or any(files.get(str(above)) for above in Path(path).parents):
            conflicts.add(path)
    return snapshots.edited(tree, edits), sorted(conflicts)


def carried_over(snapshots: Snapshots, base: str, work: str, onto: str) -> tuple[str, list[str]]:
    """`onto` with what was done from `base` to `work`, and the files in which that conflicts."""
    return (work, []) if onto == base else taken_back(snapshots, [(work, base)], onto)


def with_markers(snapshots: Snapshots, base: str, work: str, onto: str) -> tuple[str, list[str], list[str]]:
    """As `carried_over`. Gives the texts that now hold conflict markers, and the other files, which stay `onto`'s."""
    tree, conflicts = carried_over(snapshots, base, work, onto)
    olds, ours, theirs = (snapshots.files(it) if conflicts else {} for it in (base, work, onto))
    marked: dict[str, Version | None] = {}
    for path in (it for it in conflicts if it in ours and it in theirs):
        versions = ours[path], olds.get(path) or snapshots.store(b""), theirs[path]
        contents = snapshots.read(*versions)
        if not any(it.mode == LINK for it in versions) and not any(b"\0" in it for it in contents):
            [text] = _merged_texts(contents, ["--diff3", "-L", "yours", "-L", "before", "-L", "landed"])
            marked[path] = snapshots.store(text, ours[path].mode)
    return snapshots.edited(tree, marked), list(marked), [it for it in conflicts if it not in marked]


def still_marked(snapshots: Snapshots, base: str, work: str) -> list[str]:
    """The files that the work has changed, and in which it has left the markers of `with_markers`."""
    changes = {path: versions for path, versions in snapshots.changes(base, work).items() if versions[1]}
    texts = snapshots.read(*(new for _, new in changes.values() if new)) if changes else []
    marked = [path for path, text in zip(changes, texts, strict=True) if _MARKER.search(text)]
    return [path for path in marked if not ((old := changes[path][0]) and _MARKER.search(snapshots.read(old)[0]))]


def in_the_way(root: Path, changes: Changes) -> list[str]:
    """Files to be brought back whose place is taken by something that no snapshot holds."""
    leaving = {root / path for path, (_, new) in changes.items() if new is None}

    def taken(path: Path) -> bool:
        if path.is_dir() and not path.is_symlink():
            return any(taken(below) for below in path.iterdir())
        return os.path.lexists(path) and path not in leaving

    def blocked(path: Path) -> bool:
        parents = [above for above in path.parents if root in above.parents]
        if any(above in leaving for above in parents):
            return False
        return taken(path) or any(above.is_symlink() or above.is_file() for above in parents)

    return [path for path, (old, _) in changes.items() if old is None and blocked(root / path)]


def write(snapshots: Snapshots, changes: Changes) -> None:
    root = snapshots.place.root
    for name, (old, new) in changes.items():
        if old and (new is None or LINK in (old.mode, new.mode)):
            with parent_of(root / name) as folder:
                os.unlink(Path(name).name, dir_fd=folder)
            _prune(root / name, snapshots.place.cwd)
    for name, (_, new) in changes.items():
        if new is None:
            continue
        path, [content] = root / name, snapshots.read(new)
        for empty, _, _ in os.walk(path, topdown=False):
            os.rmdir(empty)
        if new.mode == LINK:
            with parent_of(path, create=True) as folder:
                os.symlink(content, path.name, dir_fd=folder)
        else:
            replace_file(path, content)
            mode = path.stat().st_mode
            if bool(mode & 0o100) != (new.mode == EXECUTABLE):
                path.chmod(mode | (mode & 0o444) >> 2 if new.mode == EXECUTABLE else mode & ~0o111)


def _prune(path: Path, cwd: Path) -> None:
    with suppress(OSError):
        for above in path.parents:
            if cwd.is_relative_to(above):
                return
            above.rmdir()


def _merge(snapshots: Snapshots, ours: Version, base: Version, theirs: Version) -> Version | None:
    if LINK in (ours.mode, base.mode, theirs.mode):
        return None
    mode = theirs.mode if ours.mode == base.mode else ours.mode
    if ours.blob == base.blob or theirs.blob == base.blob:
        return Version(mode, theirs.blob if ours.blob == base.blob else ours.blob)
    contents = snapshots.read(ours, base, theirs)
    # The two ways of settling a conflict give one result only where there is none.
    first, second = _merged_texts(contents, ["--ours"], ["--theirs"])
    return snapshots.store(first, mode) if first == second and not any(b"\0" in it for it in contents) else None


def _merged_texts(contents: Sequence[bytes], *ways: Sequence[str]) -> list[bytes]:
    with tempfile.TemporaryDirectory() as name:
        for number, content in enumerate(contents):
            Path(name, str(number)).write_bytes(content)
        return [git("merge-file", "-p", *way, "0", "1", "2", cwd=Path(name), ok=range(256)) for way in ways]
