"""A worker's own copy of each project: one that it was given, or else one that it keeps among its state."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from longstride.agent.depot import Depot
from longstride.errors import UsageError
from longstride.home import Home
from longstride.workspace.git import git
from longstride.workspace.place import Place
from longstride.workspace.remotes import own_clone, plain


@dataclass(frozen=True)
class Clones:
    """Each mapping is by the project's remote."""

    home: Home
    folders: Mapping[str, Path] = field(default_factory=dict)
    setups: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for folder in self.folders.values():
            if not Place.at(folder, folder).git_dir:
                raise UsageError(f"--clone: {folder} is not the top of a git repository. Clone the project there.")

    def setup_of(self, remote: str) -> str | None:
        return next((it for url, it in self.setups.items() if plain(url) == plain(remote)), None)

    def home_for(self, remote: str, root: Path) -> Home:
        """In it, our clone stands for the project that the journal knows as `root`. It blocks."""
        folder = self._given(remote) or own_clone(self.home, remote, root.name)
        return replace(self.home, aliases={folder: root}, _in_use={}, _users=set())

    def ready(self, depot: Depot, root: Path, commit: str) -> None:
        """A clone of our own shows the project's settings as of `commit`. A given one's files are never touched."""
        depot.fetch(commit)
        if not self._given(depot.remote.url):
            with self.home.lock(f"clone-{root.parent.name}"):
                (root / ".git/index.lock").unlink(missing_ok=True)
                depot.remote.fetch("+refs/tags/*:refs/tags/*")  # build tools read a version from them
                git("update-ref", "--no-deref", "HEAD", commit, cwd=root)
                git("read-tree", "-u", "--reset", commit, cwd=root, env={"GIT_LFS_SKIP_SMUDGE": "1"})

    def _given(self, remote: str) -> Path | None:
        return next((it for url, it in self.folders.items() if plain(url) == plain(remote)), None)
