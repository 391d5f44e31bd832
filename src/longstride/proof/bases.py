"""The base that `stride verify` compares with: choosing a commit, and bringing it into the snapshots."""

import posixpath
from collections.abc import Mapping
from pathlib import Path

from longstride.errors import UsageError
from longstride.home import Home
from longstride.proof.protection import layouts
from longstride.proof.trees import Tree
from longstride.workspace.git import commit_of, git, read_blobs
from longstride.workspace.place import Place
from longstride.workspace.snapshots import Snapshots, parse_listing
from longstride.workspace.trees import LINK, SUBMODULE, Version

_DEFAULT_BRANCHES = ("origin/HEAD", "origin/main", "origin/master", "main", "master", "trunk")
_CI_TARGETS = ("GITHUB_BASE_REF", "CI_MERGE_REQUEST_TARGET_BRANCH_NAME")
_SHALLOW = (
    "This is a shallow clone, so the base of the change is not in it. Fetch the history first "
    "(`git fetch --unshallow`; in GitHub Actions, `fetch-depth: 0` for the checkout), or pass --base REF."
)


def snapshots_of(place: Place, home: Home, session: str) -> Snapshots:
    snapshots = Snapshots(place, home.project(place.root), home.session(session) / "index")
    snapshots.open()
    return snapshots


def choose(snapshots: Snapshots, wanted: str | None, environ: Mapping[str, str]) -> tuple[str, str]:
    """The commit, and its tree: HEAD if the files have changes, else the merge base with the default branch."""
    root = snapshots.place.root
    if not snapshots.place.git_dir:
        raise UsageError(
            f"{root} is not in a git repository, so there is no base to compare with. Run `git init`, and commit."
        )
    tree = snapshots.take()
    shallow = git("rev-parse", "--is-shallow-repository", cwd=root).strip() == b"true"
    if not (head := commit_of(root, "HEAD")):
        raise UsageError("The repository has no commit yet, so there is no base to compare with. Commit first.")
    if wanted is not None:
        if not (commit := commit_of(root, wanted)):
            raise UsageError(f"--base {wanted!r} names no commit here. " + (_SHALLOW if shallow else "Fetch it first."))
        return commit, _brought_in(snapshots, commit, tree)
    targets = [f"{remote}{environ[name]}" for name in _CI_TARGETS if environ.get(name) for remote in ("origin/", "")]
    # In a pull request's job, a stray file from an earlier step must not turn the whole change into its own base.
    if not targets and (at_head := _brought_in(snapshots, head, tree)) != tree:
        return head, at_head
    default = next(filter(None, (commit_of(root, name) for name in targets or _DEFAULT_BRANCHES)), None)
    commit = git("merge-base", head, default, cwd=root, ok=(0, 1)).decode().strip() if default else ""
    if not commit and shallow:
        raise UsageError(_SHALLOW)
    if not commit:
        raise UsageError("The files have no changes, and no default branch shares history with HEAD. Pass --base REF.")
    return commit, _brought_in(snapshots, commit, tree)


def file_at(snapshots: Snapshots, tree: str, path: str) -> bytes:
    return Tree(snapshots, tree).read(path) or b""


def hidden_by_the_change(snapshots: Snapshots, baseline: str) -> list[str]:
    """Ignored files that are no part of the environment: a runner's plug-ins, and what only a new rule ignores."""
    from pathspec import GitIgnoreSpec

    base, tree = Tree(snapshots, baseline), snapshots.take()
    now, entries = Tree(snapshots, tree), snapshots.ignored()
    hidden = {entry for entry in entries if layouts.is_hook(entry) or layouts.is_settings(entry)}
    for path in snapshots.changes(baseline, tree):
        folder, name = posixpath.split(path)
        if name == ".gitignore":
            lines = ((files.read(path) or b"").decode("utf-8-sig", "replace").splitlines() for files in (base, now))
            old, new = map(GitIgnoreSpec.from_lines, lines)
            for entry in (entry for entry in entries if entry.startswith(folder and f"{folder}/")):
                below = entry[len(folder) :].lstrip("/") + "/" * (snapshots.place.root / entry).is_dir()
                if (
                    new.match_file(below)
                    and not old.match_file(below)
                    and not _is_packages(snapshots.place.root / entry)
                ):
                    hidden.add(entry)
    return sorted(hidden)


def _is_packages(path: Path) -> bool:
    return path.name == "node_modules" or (path / "pyvenv.cfg").exists()


def _brought_in(snapshots: Snapshots, commit: str, tree: str) -> str:
    """The commit as it would be checked out here, built from `tree` and the files that differ."""
    now = snapshots.files(tree)
    edits: dict[str, Version | None] = dict.fromkeys(now.keys() - snapshots.ignored_but_taken())
    repositories = [("", commit)]
    for prefix, pinned in repositories:
        folder = snapshots.place.root / prefix
        if prefix and not ((folder / ".git").exists() and commit_of(folder, pinned)):
            edits = {path: it for path, it in edits.items() if not path.startswith(prefix)}  # not fetched: as it stands
            continue
        listed = parse_listing(git("ls-tree", "-r", "-z", "--full-tree", pinned, cwd=folder))
        repositories += [(f"{prefix}{path}/", it.blob) for path, it in listed.items() if it.mode == SUBMODULE]
        committed = {prefix + path: it for path, it in listed.items() if it.mode != SUBMODULE}
        edits |= committed | _as_checked_out(snapshots, folder, committed, now)
    return snapshots.edited(tree, {path: it for path, it in edits.items() if it != now.get(path)})


def _as_checked_out(
    snapshots: Snapshots, repository: Path, committed: Mapping[str, Version], now: Mapping[str, Version]
) -> dict[str, Version]:
    """For the files that differ. A checkout converts line ends, modes and large-file pointers: nobody's change."""
    keeps_modes = git("config", "--bool", "core.fileMode", cwd=repository, ok=(0, 1)).strip() != b"false"
    differing, found = [path for path, it in committed.items() if it != now.get(path)], {}
    for start in range(0, len(differing), 200):
        batch = differing[start : start + 200]
        olds = read_blobs((committed[path].blob for path in batch), cwd=repository)
        present = [path for path in batch if path in now]
        news = dict(zip(present, snapshots.read(*(now[path] for path in present)), strict=True))
        for path, old in zip(batch, olds, strict=True):
            new, mode = news.get(path), committed[path].mode
            if new is not None and mode != LINK and (_is_pointer(old) or old in (new, new.replace(b"\r\n", b"\n"))):
                found[path] = Version(mode, now[path].blob) if keeps_modes else now[path]
            else:
                found[path] = snapshots.store(old, mode)
    return found


def _is_pointer(content: bytes) -> bool:
    return content.startswith(b"version https://git-lfs.") and len(content) < 1024
