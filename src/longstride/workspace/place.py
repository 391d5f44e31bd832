"""Finding the workspace from the folder where the user is. It runs no program, since it is on the start-up path."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from longstride.errors import UsageError
from longstride.text import valid


@dataclass(frozen=True)
class Origin:
    """The workspace that a place is a checkout of, and where that checkout's slot keeps what it knows."""

    root: Path
    checkout: Path
    """`slots/N/NAME` in the project's state, unless it is lent."""
    berth: Path | None = None
    """That path, for a checkout that is lent: it lies elsewhere, where another program's sandbox can write."""

    @property
    def number(self) -> int:
        return int(self.state.parent.name)

    @property
    def shared(self) -> Path:
        return self.state.parents[2]

    @property
    def state(self) -> Path:
        berth = self.berth or self.checkout
        return berth.with_name(f"{berth.name}.slot")

    @property
    def index(self) -> Path:
        return self.state / "index"

    @property
    def excludes(self) -> Path:
        return self.state / "excludes"

    @property
    def objects(self) -> Path:
        """A link to the user's git objects. In a sandbox their own path may lead into the checkout."""
        return self.state / "objects"

    @property
    def window(self) -> Path:
        """Likewise to `root`, for the ignored entries that are too large to copy."""
        return self.state / "origin"

    def names(self, record: Literal["filled", "linked"]) -> list[str]:
        try:
            return os.fsdecode((self.state / record).read_bytes()).split("\0")[:-1]
        except FileNotFoundError:
            return []

    def place(self, cwd: Path) -> "Place":
        """Not from `.git`, which an agent could have pointed at the user's repository."""
        return Place(self.checkout, cwd, self.checkout / ".git", self.checkout / ".git", self)


@dataclass(frozen=True)
class Place:
    root: Path
    cwd: Path
    git_dir: Path | None = None
    common_dir: Path | None = None
    """Where the objects, refs, hooks and config are. It differs from `git_dir` in a linked worktree."""
    origin: "Origin | None" = None

    @property
    def project(self) -> Path:
        """The user's own workspace, whose grants, settings and stores a checkout shares."""
        return self.origin.root if self.origin else self.root

    @classmethod
    def find(cls, folder: str | os.PathLike[str] | None = None) -> "Place":
        try:
            cwd = Path(folder or ".").expanduser().resolve(strict=True)
        except OSError as error:
            raise UsageError(f"Cannot work in {folder or 'this folder'}: {error.strerror}. Choose another.") from error
        except RuntimeError as error:  # a loop of links, or the home folder of no user
            raise UsageError(f"Cannot work in {folder}: {str(error).rstrip('.')}. Choose another.") from error
        if not cwd.is_dir():
            raise UsageError(f"{cwd} is not a folder. Name the folder to work in.")
        if valid(str(cwd)) != str(cwd):
            raise UsageError(f"The path {valid(str(cwd))} is not valid UTF-8. Rename the folder.")
        # A repository of dotfiles in the home folder does not make every folder below it part of one project.
        ceiling = Path.home().resolve()
        for root in (cwd, *cwd.parents):
            if root == ceiling != cwd:
                break
            if (place := cls.at(root, cwd)).git_dir:
                return place
        return cls(cwd, cwd)

    @classmethod
    def at(cls, root: Path, cwd: Path) -> "Place":
        git_dir = root / ".git"
        if git_dir.is_file():
            git_dir = root / os.fsdecode(git_dir.read_bytes()).removeprefix("gitdir:").strip()
        if not os.path.isfile(git_dir / "HEAD"):
            return cls(root, cwd)
        pointer = git_dir / "commondir"
        common = git_dir / os.fsdecode(pointer.read_bytes()).strip() if pointer.is_file() else git_dir
        return cls(root, cwd, git_dir.resolve(), common.resolve())

    def name(self, path: Path) -> str:
        """A path as people and the model know it: from the starting folder if it is in the workspace."""
        return valid(os.path.relpath(path, self.cwd) if path.is_relative_to(self.root) else str(path))
