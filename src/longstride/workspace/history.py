"""A spare copy of the repository's history, so that `stride undo` can mend what a disguised command destroyed."""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from longstride.workspace.files import replace_file
from longstride.workspace.git import git
from longstride.workspace.place import Place

_LARGEST_COPY = 32 * 2**20
_STASH = "stash:"


def refs(place: Place) -> dict[str, str]:
    """Branches and tags with their commits, stashes with their messages, and HEAD. Empty if git cannot tell."""
    if not place.git_dir:
        return {}
    listed = _ask(place, "for-each-ref", "--format=%(refname) %(objectname)", "refs/heads", "refs/tags")
    listed += _ask(
        place, "log", "--walk-reflogs", "--no-show-signature", f"--format={_STASH}%H %gs", "refs/stash", "--"
    )
    found = {name: value for name, _, value in (line.partition(" ") for line in listed.split("\n") if line)}
    with suppress(OSError):
        found["HEAD"] = (place.git_dir / "HEAD").read_text(errors="replace").strip()
    return found


def keep(place: Place, vault: Path) -> None:
    """Objects never change, so each is kept once for all sessions. A large pack is kept as a hard link."""
    if place.common_dir:
        _mirror(place.common_dir / "objects", vault)


def mend(place: Place, vault: Path, lost: Mapping[str, str], before: Mapping[str, str]) -> list[str]:
    """Bring back missing objects and the `lost` refs, and name those. No ref that exists is moved."""
    if not place.git_dir:
        if (place.root / ".git").is_file():
            return []
        (place.root / ".git").mkdir(exist_ok=True)
        replace_file(place.root / ".git/HEAD", f"{before['HEAD']}\n".encode())
        place = Place.at(place.root, place.cwd)
    assert place.git_dir and place.common_dir
    for folder in ("objects", "refs"):
        (place.common_dir / folder).mkdir(exist_ok=True)
    if not re.fullmatch(r"ref: refs/\S+|[0-9a-f]{40,}", refs(place).get("HEAD", "")):
        replace_file(place.git_dir / "HEAD", f"{before['HEAD']}\n".encode())
    commits = [
        name.removeprefix(_STASH) if name.startswith(_STASH) else before[name] for name in before.keys() - {"HEAD"}
    ]
    if not _whole(place, commits):
        _mirror(vault, place.common_dir / "objects")
    now, mended = refs(place), []
    for name, value in reversed(list(lost.items())):
        if name in now or name == "HEAD":
            continue
        if name.startswith(_STASH):
            _ask(place, "update-ref", "--create-reflog", "-m", value, "refs/stash", name.removeprefix(_STASH))
        else:
            _ask(place, "update-ref", name, value)
        mended.append(name)
    if not (place.git_dir / "index").exists():
        _ask(place, "read-tree", "HEAD")
    now = refs(place)
    return [name for name in mended if name in now]


def _whole(place: Place, commits: list[str]) -> bool:
    asked = "\n".join(commits).encode()
    listed = git(
        "rev-list", "--objects", "--missing=print", "--stdin", cwd=place.root, input=asked, ok=range(256)
    )  # fmt: skip
    return not commits or (bool(listed) and b"\n?" not in listed)


def _ask(place: Place, *args: str) -> str:
    return git(*args, cwd=place.root, env={"GIT_DIR": str(place.git_dir)}, ok=range(256)).decode(errors="replace")


def _mirror(source: Path, target: Path) -> None:
    for folder in source.glob("*/"):
        if folder.name == "info" or folder.is_symlink():
            continue
        (target / folder.name).mkdir(exist_ok=True)
        there = {entry.name: entry.stat().st_size for entry in os.scandir(target / folder.name)}
        for entry in os.scandir(folder):
            # Git's own files come and go while we look, and a full disk must not stop the work.
            with suppress(OSError):
                size, copy = entry.stat().st_size, target / folder.name / entry.name
                if entry.is_file(follow_symlinks=False) and there.get(entry.name, -1) < size:
                    copy.unlink(missing_ok=True)
                    (shutil.copyfile if size <= _LARGEST_COPY else os.link)(entry.path, copy)
