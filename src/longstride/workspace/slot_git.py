"""A slot's own `.git`. It is written from nothing that an agent left, and borrows the user's objects to read."""

import functools
import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from longstride.home import user_folder
from longstride.workspace.files import make_folder, open_file, remove
from longstride.workspace.git import git, only, split
from longstride.workspace.place import Origin, Place

_SETTINGS = r"^(user\.(name|email)|core\.(excludesfile|autocrlf|eol|ignorecase|filemode)|extensions\.objectformat)$"
_FOLDERS = ("hooks", "info", "objects", "objects/info", "refs")
_UNBORN = b"ref: refs/heads/unborn\n"


class Repository:
    """What a checkout takes from the user's repository, as that is now."""

    def __init__(self, project: Place, environ: Mapping[str, str]) -> None:
        self._project, self._settings, self._tags = project, dict[str, str](), b""
        self.excludes = b""
        if not project.common_dir:
            return
        listed = git("config", "-z", "--get-regexp", _SETTINGS, cwd=project.root, env=environ, ok=(0, 1))
        self._settings = {
            key: value if given else "true" for key, given, value in (it.partition("\n") for it in split(listed))
        }
        user = user_folder(environ)
        usual = Path(environ.get("XDG_CONFIG_HOME") or user / ".config", "git/ignore")
        own = self._settings.pop("core.excludesfile", str(usual))
        own_file = user / own[2:] if own.startswith("~/") else project.root / own
        self.excludes = b"\n".join(map(_content, (own_file, project.common_dir / "info/exclude")))
        self._tags = git("for-each-ref", "--format=%(objectname) %(refname)", "refs/tags", cwd=project.root)

    def write(self, place: Place, commit: str | None, excludes: bytes) -> None:
        assert place.origin
        git_dir, common = place.root / ".git", self._project.common_dir
        files = {"HEAD": f"{commit}\n".encode() if commit else _UNBORN, "config": self._config()}
        files |= {"info/exclude": excludes, "packed-refs": self._tags}
        if common:
            files["objects/info/alternates"] = bytes(place.origin.objects) + b"\n"
            files["shallow"] = _content(common / "shallow")
        _make_equal(git_dir, {name: content for name, content in files.items() if content})
        if commit:
            if "extensions.objectformat" not in self._settings and place.origin.index.exists():
                shutil.copy2(place.origin.index, git_dir / "index")  # for its file times, which spare git the hashing
            env = only(git_dir)
            git("read-tree", "--reset", commit, cwd=place.root, env=env)

    def _config(self) -> bytes:
        version = int("extensions.objectformat" in self._settings)
        text = f"[core]\n\trepositoryformatversion = {version}\n[gc]\n\tauto = 0\n"
        for key, value in self._settings.items():
            quoted = value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
            text += '[{}]\n\t{} = "{}"\n'.format(*key.split("."), quoted)
        return os.fsencode(text)


def repository_of(project: Place, environ: Mapping[str, str]) -> Repository:
    """At most a few seconds old, since todos that land in a row would each ask git the same."""
    user = tuple((name, environ[name]) for name in ("HOME", "XDG_CONFIG_HOME") if name in environ)
    return _recent(project, user, time.monotonic() // 5)


@functools.lru_cache(1)
def _recent(project: Place, user: tuple[tuple[str, str], ...], period: float) -> Repository:
    return Repository(project, dict(user))


def make_usable(origin: Origin, project: Place) -> None:
    """A sandbox is given `.git` to write, so it must be a folder of the slot's own."""
    root, common = origin.checkout, project.common_dir
    if common and os.path.realpath(origin.objects) != os.path.realpath(common / "objects"):
        remove(origin.objects)
        origin.objects.symlink_to(common / "objects")
    make_folder(root / ".git")
    if not os.path.isfile(root / ".git/HEAD"):
        _make_equal(root / ".git", {"HEAD": _UNBORN, "config": b"[core]\n\trepositoryformatversion = 0\n"})


def _make_equal(git_dir: Path, files: Mapping[str, bytes]) -> None:
    """What is right already stays, since a running sandbox has its locks on those very files."""
    for folder in (git_dir, *(git_dir / name for name in _FOLDERS)):
        make_folder(folder)
        for path in folder.iterdir():
            name = str(path.relative_to(git_dir))
            if name not in _FOLDERS and not (name in files and _holds(path, files[name])):
                remove(path)
    for name, content in files.items():
        with suppress(FileExistsError), open(git_dir / name, "xb") as file:
            file.write(content)


def _holds(path: Path, content: bytes) -> bool:
    with suppress(OSError), open_file(path) as file:
        return file.read(len(content) + 1) == content
    return False


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
