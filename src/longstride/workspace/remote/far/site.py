"""A leased folder: the mirror, its repository, what set-up made, and its ignored files. Every method blocks."""

import json
import os
import re
import shutil
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from longstride.workspace import ignored, lockfiles
from longstride.workspace.files import make_folder, open_file, remove, replace_file
from longstride.workspace.git import GitError, git, only, started
from longstride.workspace.ignored import Author
from longstride.workspace.remote import contents
from longstride.workspace.remote.far.clock import Clock
from longstride.workspace.remote.far.mirror import Mirror
from longstride.workspace.remote.link import Order, Talk


class Site:
    def __init__(self, folder: Path, name: str, excludes: str) -> None:
        self.folder, self.git_dir, self.clock = folder, folder / "git", Clock(folder / "clock")
        self._state: dict[str, Any] = {"index": {}, "made": {}, "setup": {}, "head": []}
        with suppress(OSError, ValueError):
            self._state |= json.loads((folder / "state").read_bytes())
        for transient in ("stages", "tmp"):
            remove(folder / transient)
        for path in (
            self.git_dir,
            folder / "stages",
            folder / "tmp",
            folder / "files",
            root := folder / "files" / name,
        ):
            make_folder(path)
        self.mirror = Mirror(root, self._state["index"], self._state["made"], excludes)

    def save(self) -> None:
        replace_file(self.folder / "state", json.dumps(self._state).encode(), durable=False)

    def listing(self) -> Order:
        for _ in self.mirror.changes():
            pass
        files = {name: entry[:2] for name, entry in self.mirror.index.items()}
        return {"files": files, "head": self._state["head"] if shutil.which("git") else None}

    def take_head(self, talk: Talk, commit: str, branch: str) -> None:
        """A repository of that one commit. It lies outside the mirror, so that no sandbox lets a command change it."""
        env = only(self.git_dir) | {"GIT_WORK_TREE": str(self.mirror.root)}
        self._state["head"] = []
        for name in ("refs", "index.lock"):
            remove(self.git_dir / name)
        files = {"HEAD": commit, "config": "[core]\nrepositoryformatversion = 1", "shallow": commit}
        files["config"] += "\n[extensions]\nobjectformat = sha256" * (len(commit) > 40)
        files |= {"HEAD": f"ref: {branch}", branch: commit} if branch.startswith("refs/heads/") else {}
        for folder in ("objects", "refs"):
            (self.git_dir / folder).mkdir(exist_ok=True)
        for name, text in files.items():
            replace_file(self.git_dir / name, os.fsencode(f"{text}\n"), durable=False)
        with started("index-pack", "--stdin", cwd=self.git_dir, env=env) as unpacking:
            assert unpacking.stdin
            unpacking.stdin.writelines(talk.receive())
        with suppress(GitError):  # a partial clone lacks some of it, and commands must do without
            git("read-tree", commit, cwd=self.git_dir, env=env)
            git("update-index", "-q", "--ignore-submodules", "--refresh", cwd=self.git_dir, env=env, ok=(0, 1))
            self._state["head"] = [commit, branch]
        self.point_at_git()

    @property
    def has_git(self) -> bool:
        return bool(self._state["head"])

    def point_at_git(self) -> None:
        pointer, wanted = self.mirror.root / ".git", b"gitdir: %s\n" % bytes(self.git_dir)
        if self.has_git:
            with suppress(OSError), open_file(pointer) as file:
                if file.read(len(wanted) + 1) == wanted:
                    return
            remove(pointer)
            replace_file(pointer, wanted, durable=False)

    def setup_due(self, command: str | None, *, guess: bool, tidy: bool) -> Order:
        """The command line to run, if any. With `tidy`, what has been left in ignored files since the last goes."""
        last, root = self._state["setup"], self.mirror.root
        if tidy:
            self._tidy(last)
        needs = lockfiles.digests(root, self.mirror.index)
        if needs in last.get("needs", ()) and command in (None, last["command"]):
            return {"line": None, "worked": True}
        guessed = (lockfiles.install(root, name, os.environ.get("PATH")) for name in sorted(needs) if guess)
        line = command or last.get("command") if guess else command
        if line := line or " && ".join(filter(None, guessed)):
            last |= {"command": command or last.get("command"), "needs": [], "before": needs}
            self.save()
        return {"line": line or None, "worked": "ended" in last}

    def setup_ended(self, *, succeeded: bool) -> Order:
        """What it made stays here. What it changed is in the listing, and so will be put back."""
        last, mirror = self._state["setup"], self.mirror
        for name, old, status in list(mirror.changes()):
            if status and not old:
                mirror.made[name] = contents.signature(status)
                del mirror.index[name]
        if succeeded:
            last |= {"needs": [last["before"], lockfiles.digests(mirror.root, mirror.index)], "ended": self.clock.now()}
        self.save()
        return self.listing()

    def survey(self, working: list[Any], checking: list[Any], suspect: list[str]) -> Order:
        def author(name: str, changed: float) -> Author:
            return ignored.author_of(name, self.clock.theirs(changed), working, checking, suspect)

        self.mirror.look()
        found = asdict(ignored.survey(self.mirror.root, sorted(self.mirror.ignored), author))
        return {key: sorted(value) if isinstance(value, set) else value for key, value in found.items()}

    def interpreters(self) -> Order:
        self.mirror.look()
        names = (f"{name}/bin/python" for name in self.mirror.ignored if re.search(r"(^|/)\.?venv$", name))
        return {"names": [name for name in names if os.access(self.mirror.root / name, os.X_OK)]}

    def _tidy(self, last: dict[str, Any]) -> None:
        mirror, since = self.mirror, last.get("ended", 0)
        mirror.look()
        left = ignored.survey(mirror.root, mirror.ignored, lambda _, at: Author.CHECK if at >= since else Author.USER)
        for name in left.by_checks:
            if ignored.born(mirror.root / name) < since:
                last["needs"] = []
            mirror.discard(name)
