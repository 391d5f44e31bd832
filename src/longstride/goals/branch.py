"""A goal's commits in the user's repository. Their working tree, index and current branch are never touched."""

import os
import re
import tempfile
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path

from longstride.errors import StrideError
from longstride.proof import bases
from longstride.text import some
from longstride.workspace.git import commit_of, git, joined, split
from longstride.workspace.snapshots import Changes, Snapshots
from longstride.workspace.trees import EXECUTABLE, LINK, SUBMODULE

_PLAIN = ("-c", "core.splitIndex=false", "-c", "core.safecrlf=false", "-c", "core.sparseCheckout=false")


def name_for(root: Path, title: str, goal: str) -> str:
    taken = commit_of(root, "refs/heads/stride")  # it cannot be a folder too
    words = re.findall(r"[^\W_]+", title.lower()[:200])
    slug = "-".join(words[:5])[:40].strip("-")
    return f"stride{'-' if taken else '/'}{slug}{'-' * bool(slug)}{goal[:6]}"


class Repository:
    """Blocking."""

    def __init__(self, snapshots: Snapshots, environ: Mapping[str, str]) -> None:
        self._snapshots, self._root, self._environ = snapshots, snapshots.place.root, environ

    @cached_property
    def identity(self) -> dict[str, str]:
        """The user's. Where git knows of none, a stand-in, since that is no reason to lose a night's work."""
        ours = r"GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL)|GIT_CONFIG_(GLOBAL|SYSTEM|NOSYSTEM)"
        env = {name: value for name, value in self._environ.items() if re.fullmatch(ours, name)}
        for role in ("AUTHOR", "COMMITTER"):
            if not git("var", f"GIT_{role}_IDENT", cwd=self._root, env=env, ok=(0, 128)):
                env |= {f"GIT_{role}_NAME": "Longstride", f"GIT_{role}_EMAIL": "longstride@localhost"}
        return env

    def head(self) -> str | None:
        found = git("rev-parse", "--verify", "--quiet", "HEAD^{commit}", cwd=self._root, ok=(0, 1))
        return found.decode().strip() or None

    def working_tree(self) -> str:
        """Without the `.env` files that snapshots keep for undo, which must never be committed."""
        return self._snapshots.without_ignored(self._snapshots.take())

    def tree_of(self, commit: str | None) -> str:
        """As a snapshot. With no commit, it is empty."""
        snapshots = self._snapshots
        if commit:
            return snapshots.without_ignored(bases.choose(snapshots, commit, {})[1])
        return snapshots.edited(tree := snapshots.take(), dict.fromkeys(snapshots.files(tree)))

    def start(self, head: str | None, tree: str, message: str) -> str:
        """The commit that a branch begins with: `head`, or one above it with the uncommitted work in `tree`."""
        changes = self._snapshots.changes(self.tree_of(head), tree)
        for path in self.in_submodules(head, changes):
            del changes[path]
        return head if head and not changes else self.commit(head, changes, message)

    def in_submodules(self, commit: str | None, paths: Collection[str]) -> list[str]:
        if not (commit and (self._root / ".gitmodules").exists()):
            return []
        listed = split(git("ls-tree", "-r", "-d", "-z", commit, cwd=self._root))
        folders = tuple(line.partition("\t")[2] + "/" for line in listed if line.startswith(SUBMODULE))
        return [path for path in paths if path.startswith(folders)]

    def commit(self, parent: str | None, changes: Changes, message: str) -> str:
        """The files go through git's own conversions, such as of line ends, as if the user had added them."""
        present = {path: new for path, (_, new) in changes.items() if new}
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name, "files")
            folder.mkdir()
            for (path, version), content in zip(present.items(), self._snapshots.read(*present.values()), strict=True):
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                if version.mode == LINK:
                    os.symlink(content, folder / path)
                else:
                    (folder / path).write_bytes(content)
                    (folder / path).chmod(0o755 if version.mode == EXECUTABLE else 0o644)
            env = self.identity | {
                "GIT_DIR": str(self._snapshots.place.git_dir),
                "GIT_WORK_TREE": str(folder),
                "GIT_INDEX_FILE": f"{name}/index",
            }

            def run(*args: str, input: bytes = b"") -> bytes:
                return git(*_PLAIN, *args, cwd=folder, env=env, input=input)

            run("read-tree", parent or "--empty")
            if self._own_filters:
                fields = split(run("check-attr", "-z", "--stdin", "filter", input=joined(present)))
                self._refuse([it for it, by in zip(fields[::3], fields[2::3], strict=True) if by in self._own_filters])
            if gone := changes.keys() - present.keys():
                run("update-index", "-z", "--force-remove", "--stdin", input=joined(gone))
            run("update-index", "-z", "--add", "--replace", "--stdin", input=joined(present))
            tree, text = run("write-tree").decode().strip(), message.replace("\0", "").encode()
            return run("commit-tree", tree, *(["-p", parent] if parent else []), input=text).decode().strip()

    def move(self, goal: str, branch: str, commit: str, ours: Collection[str]) -> str | None:
        """Says why the branch stays where it is, if it must. A hidden ref keeps the commit from `git gc` either way."""
        ref, keeper = f"refs/heads/{branch}", f"refs/stride/goals/{goal}"
        listed = git("for-each-ref", "--format=%(objectname) %(worktreepath)", ref, cwd=self._root)
        at, _, checked_out = os.fsdecode(listed).strip().partition(" ")
        fault = "is checked out" if checked_out else "has been moved" if at and at not in ours else None
        orders = [f"update {keeper} {commit}"]
        orders += [f"update {ref} {commit} {at}" if at else f"create {ref} {commit}"] * (not fault)
        git("update-ref", "-m", "stride", "--stdin", cwd=self._root, env=self.identity, input=_lines(orders))
        return (
            f"The branch {branch} {fault}, so it is left alone. The work is at {keeper}."
            if fault and at != commit
            else None
        )

    @cached_property
    def _own_filters(self) -> set[str]:
        """Programs that the repository's config would have us run. Git LFS, as it sets itself up, is let through."""
        pattern = r"^filter\..*\.(clean|process)$"
        fields = split(git("config", "-z", "--show-scope", "--get-regexp", pattern, cwd=self._root, ok=(0, 1)))
        entries = ((scope, *it.partition("\n")[::2]) for scope, it in zip(fields[::2], fields[1::2], strict=True))
        return {
            key[len("filter.") :].rpartition(".")[0]
            for scope, key, value in entries
            if scope in ("local", "worktree") and value not in ("git-lfs clean -- %f", "git-lfs filter-process")
        }

    def _refuse(self, paths: list[str]) -> None:
        if paths:
            raise StrideError(
                f"{some(paths)} must pass through a git filter that only this repository configures, and Longstride "
                "runs none of those. Define the filter in your global git config, then `stride goal run` goes on."
            )


def _lines(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
