"""Where state and the user's settings live: `STRIDE_HOME`, else the platform's usual folders."""

import fcntl
import hashlib
import os
import re
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from longstride.errors import UsageError


@dataclass(frozen=True)
class Home:
    state: Path
    config: Path
    hidden: tuple[Path, ...] = ()
    """What else no agent of this home may see."""
    aliases: Mapping[Path, Path] = field(default_factory=dict, compare=False)
    """From a worker's clone to the root by which the journal knows that project."""
    journal_url: str = field(default="", repr=False)
    """Empty for the embedded journal."""
    blobs_url: str = field(default="", repr=False)
    """Empty for the local folder."""
    aws: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    patience: float = 60
    """For how many seconds a service that has gone away is waited for."""
    _in_use: dict[str, Callable[[], object]] = field(default_factory=dict, compare=False, repr=False)
    _users: set[int] = field(default_factory=set, compare=False, repr=False)

    @classmethod
    def find(cls, environ: Mapping[str, str]) -> "Home":
        if folder := environ.get("STRIDE_HOME"):
            state = config = Path(folder).expanduser().resolve()
        else:
            import platformdirs

            state = platformdirs.user_state_path("longstride").resolve()
            config = platformdirs.user_config_path("longstride").resolve()
        journal, blobs = environ.get("STRIDE_JOURNAL", "").strip(), environ.get("STRIDE_BLOBS", "").strip()
        if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", patience := environ.get("STRIDE_PATIENCE") or str(cls.patience)):
            raise UsageError("STRIDE_PATIENCE must be a number of seconds, like 60.")
        return cls(
            state,
            config / "config.toml",
            hidden=(store.resolve(),) if (store := folder_in(blobs)) else (),
            journal_url=journal,
            blobs_url=blobs,
            aws={name: environ[name] for name in environ if name.startswith("AWS_")},
            patience=float(patience),
        )

    def known_as(self, root: Path) -> Path:
        return self.aliases.get(root, root)

    def folder(self, *names: str) -> Path:
        """A folder of the state, made if need be. Its first level is closed to other users, and so all below it."""
        if os.path.isdir(path := self.state.joinpath(*names)):
            return path
        try:
            self.state.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.state / names[0]).mkdir(mode=0o700, exist_ok=True)
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise UsageError(
                f"Cannot keep state in {self.state}: {error.strerror}. Set STRIDE_HOME to a folder that you can write."
            ) from error
        return path

    def project(self, root: Path, *names: str) -> Path:
        """State that all sessions of one workspace share. `stride gc` leaves it alone while `self` is in use."""
        if (id := project_id(root)) not in self._in_use:
            lock = os.open(self.folder("locks") / f"project-{id}", os.O_RDWR | os.O_CREAT, 0o600)
            close = weakref.finalize(self, os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_SH)
            self._in_use[id] = close
        return self.folder("projects", id, *names)

    def enter(self, user: object) -> None:
        self._users.add(id(user))

    def leave(self, user: object) -> None:
        """The last to leave lets go of the workspaces, which would otherwise wait for the garbage collector."""
        self._users.discard(id(user))
        while self._in_use and not self._users:
            self._in_use.popitem()[1]()

    @contextmanager
    def lock(self, name: str, *, wait: bool = True) -> Iterator[bool]:
        """Gives whether we have it to ourselves, which we always do if we `wait`."""
        with open(self.folder("locks") / name, "a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                ours = True
            except BlockingIOError:
                ours = False
            yield ours

    def session(self, session: str, *names: str) -> Path:
        return self.folder("sessions", session, *names)

    def skill_shelves(self, environ: Mapping[str, str]) -> list[Path]:
        """The folders that hold the user's own skills."""
        above = (self.config.parent, user_folder(environ) / ".agents", claude_folder(environ))
        return [folder.resolve() / "skills" for folder in above]


def folder_in(url: str) -> Path | None:
    """As fsspec reads a `file://` URL: with no escapes."""
    return Path(url.removeprefix("file://")) if url.startswith("file:///") else None


def store_variables(environ: Mapping[str, str]) -> set[str]:
    """The names of those that open the journal or the blobs, and so are for no other program."""
    names = {"STRIDE_JOURNAL", "STRIDE_BLOBS"}
    journal, blobs = environ.get("STRIDE_JOURNAL", "").strip(), environ.get("STRIDE_BLOBS", "").strip()
    if journal and not re.search(r"://[^/@]*:[^/@]+@|[?&]password=", journal):
        names |= {"PGPASSWORD", "PGPASSFILE"}
    if blobs.startswith("s3://") and "@" not in blobs:
        names |= {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"}
    return names | {name for name in environ if blobs and name.startswith("FSSPEC_")}


def user_folder(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or Path.home())


def claude_folder(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("CLAUDE_CONFIG_DIR") or user_folder(environ) / ".claude").expanduser()


def codex_folder(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("CODEX_HOME") or user_folder(environ) / ".codex").expanduser()


def project_id(root: Path) -> str:
    return hashlib.sha256(os.fsencode(root)).hexdigest()[:16]
