"""A spare copy of the repository's history, so that `stride undo` can mend what a disguised command destroyed."""

import filecmp
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from longstride.workspace.files import open_file, parent_of, replace_file
from longstride.workspace.git import GitError, git
from longstride.workspace.place import Place

_LARGEST_COPY = 32 * 2**20
_STASH = "stash:"
_OBJECT = re.compile(r"[0-9a-f]{38,}|pack-[0-9a-f]+\.(pack|idx|promisor)")
# Not history, but a repository that has lost them is broken or changed.
_SPARES = ("HEAD", "shallow", "info/exclude", "objects/info/alternates")


def refs(place: Place) -> dict[str, str]:
    """Branches, tags and notes with their commits, stashes with their messages, and HEAD. Empty if git cannot tell."""
    if not place.git_dir or place.origin:  # a slot's are nobody's to keep
        return {}
    listed = _ask(place, "for-each-ref", "--format=%(refname) %(objectname)", "refs/heads", "refs/tags", "refs/notes")
    listed += _ask(
        place, "log", "--walk-reflogs", "--no-show-signature", f"--format={_STASH}%H %gs", "refs/stash", "--"
    )
    found = {name: value for name, _, value in (line.partition(" ") for line in listed.split("\n") if line)}
    with suppress(OSError):
        found["HEAD"] = (place.git_dir / "HEAD").read_text(errors="replace").strip()
    return found


def keep(place: Place, vault: Path) -> None:
    """Objects never change, so each is kept once for all sessions."""
    if not place.common_dir:
        return
    for name in _objects(place.common_dir / "objects") - _objects(vault):
        _copy(place.common_dir / "objects" / name, vault / name)
    for path, spare in _spares(place, vault):
        spare.unlink(missing_ok=True)
        _copy(path, spare)


def mend(place: Place, vault: Path, lost: Mapping[str, str], before: Mapping[str, str]) -> list[str]:
    """Bring back missing or spoilt objects and the `lost` refs, and name those. No ref that exists is moved."""
    place = _made_usable(place, vault, before["HEAD"])
    assert place.git_dir and place.common_dir
    objects, kept = place.common_dir / "objects", _objects(vault)
    differing = [name for name in kept & _objects(objects) if _differ(vault / name, objects / name)]
    # The spoilt one may be our own copy, so a repository that git finds sound is left alone.
    if differing and _complaint(place, "fsck", "--no-dangling", "--no-progress"):
        for name in differing:
            _copy(vault / name, objects / name)
    commits = [name.removeprefix(_STASH) if name.startswith(_STASH) else it for name, it in before.items()]
    wanted = "\n".join(commit for commit in commits if not commit.startswith("ref:")).encode()
    # Only if need be: what `git gc` has packed is missing too, and is not wanted twice.
    if _complaint(place, "rev-list", "--objects", "--indexed-objects", "--quiet", "--stdin", input=wanted):
        for name in kept - _objects(objects):
            _copy(vault / name, objects / name)
    now = refs(place)
    missing = [name for name in reversed(list(lost)) if name not in now]
    if any(name.startswith(_STASH) for name in missing) and not any(name.startswith(_STASH) for name in now):
        _unlink(place.common_dir / "refs/stash")  # half of a stash: its ref without its log, or the reverse
        _unlink(place.common_dir / "logs/refs/stash")
    for name in missing:
        if name.startswith(_STASH):
            _ask(place, "update-ref", "--create-reflog", "-m", lost[name], "refs/stash", name.removeprefix(_STASH))
        else:
            _unlink(place.common_dir / name)  # git will not replace a ref that it cannot read
            _ask(place, "update-ref", name, lost[name])
    now = refs(place)
    return [name for name in missing if name in now]


def _made_usable(place: Place, vault: Path, head: str) -> Place:
    """Put back what git needs before it takes a folder for a repository."""
    git_dir = place.root / ".git"
    if git_dir.is_file():
        git_dir = place.root / os.fsdecode(git_dir.read_bytes()).removeprefix("gitdir:").strip()
    if not re.fullmatch(r"ref: refs/\S+|[0-9a-f]{40,}", refs(place).get("HEAD", "")):
        replace_file(git_dir.resolve() / "HEAD", f"{head}\n".encode())
    place = Place.at(place.root, place.cwd)
    assert place.git_dir and place.common_dir
    for folder in ("objects", "refs"):
        (place.common_dir / folder).mkdir(exist_ok=True)
    ruined = not _objects(place.common_dir / "objects")
    for path, spare in _spares(place, vault):
        if not os.path.lexists(path) and (ruined or path.name in ("HEAD", "index")):
            _copy(spare, path)
    if _complaint(place, "ls-files", "--", "nothing"):
        _copy(vault / "spares/index", place.git_dir / "index")
    if "packed-refs" in _complaint(place, "for-each-ref", "--count=1"):
        (place.common_dir / "packed-refs").replace(place.common_dir / "packed-refs.spoilt")
    return place


def _spares(place: Place, vault: Path) -> list[tuple[Path, Path]]:
    assert place.git_dir and place.common_dir
    paths = [place.git_dir / "index", place.git_dir / "gitdir", *(place.common_dir / name for name in _SPARES)]
    return [(path, vault / "spares" / path.name) for path in paths]


def _ask(place: Place, *args: str) -> str:
    return git(*args, cwd=place.root, env={"GIT_DIR": str(place.git_dir)}, ok=range(256)).decode(errors="replace")


def _complaint(place: Place, *args: str, input: bytes = b"") -> str:
    try:
        git(*args, cwd=place.root, env={"GIT_DIR": str(place.git_dir)}, input=input)
    except GitError as error:
        return str(error)
    return ""


def _objects(store: Path) -> set[str]:
    found = set()
    for folder in store.glob("*/"):
        with suppress(OSError):
            found |= {f"{folder.name}/{name}" for name in os.listdir(folder) if _OBJECT.fullmatch(name)}
    return found


def _differ(one: Path, other: Path) -> bool:
    try:
        return not filecmp.cmp(one, other)
    except OSError:  # the user's `git gc` is at work
        return False


def _unlink(path: Path) -> None:
    with suppress(OSError), parent_of(path) as folder:
        os.unlink(path.name, dir_fd=folder)


def _copy(source: Path, target: Path) -> None:
    """Whole or not at all, and through no link. A large file becomes a hard link."""
    draft = f"tmp_{os.urandom(6).hex()}"
    # Git's own files come and go while we look, and a full disk must not stop the work.
    with suppress(OSError), open_file(source) as file, parent_of(target, create=True) as folder:
        try:
            if os.fstat(file.fileno()).st_size > _LARGEST_COPY:
                os.link(source, draft, dst_dir_fd=folder)
            else:
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), "wb") as copy:
                    shutil.copyfileobj(file, copy)
            os.rename(draft, target.name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            _unlink(target.with_name(draft))
