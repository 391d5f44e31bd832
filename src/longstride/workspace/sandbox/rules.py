"""What a command may reach. Every back end enforces these rules, and the file tools obey the same ones."""

import functools
import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from longstride.home import Home, claude_folder, codex_folder, user_folder
from longstride.workspace.place import Origin, Place
from longstride.workspace.relocation import Move

TMP = Path("/tmp").resolve()
PACKAGE = Path(__file__).resolve().parents[2]

# In the home folder. Shell start-up files and histories are here because that is where people export their keys.
CREDENTIALS = """
    .ssh .gnupg .aws .azure .kube .docker .oci .netrc .pgpass .my.cnf .vault-token .password-store .git-credentials
    .npmrc .pypirc .gem/credentials .cargo/credentials .cargo/credentials.toml .terraform.d .m2/settings-security.xml
    .config/gcloud .config/gh .config/glab-cli .config/hub .config/git/credentials .config/op .config/rclone
    .config/github-copilot .config/sops .cache/huggingface/token .cache/huggingface/stored_tokens .local/share/keyrings
    .claude .claude.json .codex .gemini .pi .local/share/opencode .ollama/id_ed25519 .env .envrc
    .bashrc .bash_profile .profile .zshrc .zshenv .zprofile .config/fish .bash_history .zsh_history .python_history
    .mozilla .config/google-chrome .config/chromium Library/Keychains Library/Cookies
    .config/mozilla .local/share/fish .zsh_sessions .bash_sessions
""".split()  # noqa: SIM905
CREDENTIALS += [f"Library/Application Support/{name}" for name in ("Firefox", "Google/Chrome", "Chromium")]
# Below these, macOS has further names for every file.
_OTHER_ROOTS = [Path("/", name) for name in (".vol", ".file", ".nofollow", ".resolve")]


class Access(StrEnum):
    """The strictest first."""

    HIDDEN = "hidden"
    READ = "read"
    WRITE = "write"


@dataclass(frozen=True)
class Mount:
    """Shows `source` at `target`. Writes to an overlay vanish with the sandbox."""

    source: Path
    target: Path
    access: Access
    overlay: bool = False


@dataclass(frozen=True)
class Rules:
    paths: Mapping[Path, Access] = field(default_factory=dict)
    """The deepest entry above a path decides. With none, it can be read."""
    mounts: tuple[Mount, ...] = ()
    """For bubblewrap alone."""
    mirror: Move | None = None
    """For bubblewrap alone: all that is at its target is also shown at its source, in place of what is there."""
    ports: tuple[int, ...] = ()
    sockets: tuple[Path, ...] = ()
    skills: tuple[Path, ...] = ()
    """The folders of the user's own skills."""
    browser_profile: Path | None = None

    def access(self, path: Path) -> Access:
        access = self.stated(path) or Access.READ
        if sys.platform == "darwin":  # the stricter holds, since a volume may tell the spellings apart after all
            return min(access, self._in_any_spelling.stated(_respelt(path)) or Access.READ, key=list(Access).index)
        return access

    @functools.cached_property
    def _in_any_spelling(self) -> "Rules":
        return Rules({_respelt(path): it for path, it in self.paths.items()}).giving(Access.HIDDEN, _OTHER_ROOTS)

    def stated(self, path: Path) -> Access | None:
        return next((self.paths[above] for above in (path, *path.parents) if above in self.paths), None)

    def having(self, access: Access) -> list[Path]:
        return [path for path, given in self.paths.items() if given is access]

    def giving(self, access: Access, paths: Iterable[Path]) -> "Rules":
        return replace(self, paths={**self.paths, **dict.fromkeys(paths, access)})

    def showing_named(self, command: str) -> "Rules":
        named = [Path(word).resolve() for word in re.findall(r"(?<![\w.])/[^\s'\";|&)]+", command)]
        return self.showing(path.parent.parent if path.parent.name == "bin" else path for path in named)

    def showing(self, paths: Iterable[Path]) -> "Rules":
        """Keep what is in the machine's temporary or socket folders in view, though the sandbox has its own."""
        wanted = [path for path in paths if str(path).startswith((f"{TMP}/", "/run/")) and os.path.exists(path)]
        return self.giving(Access.READ, [path for path in wanted if not self.stated(path)])


def _respelt(path: Path) -> Path:
    """To macOS, `.SSH` is `.ssh`, and `/System/Volumes/Data/Users` is `/Users`, with no link to resolve."""
    import unicodedata

    return Path(re.sub(r"^/system/volumes/data(?=/)", "", unicodedata.normalize("NFD", str(path)).casefold()))


def base_rules(place: Place, home: Home, environ: Mapping[str, str], *, writable: bool) -> Rules:
    user = user_folder(environ).resolve()
    # To resolve is slow, and most of them are not there.
    hidden = [path.resolve() if os.path.lexists(f"{user}/{top}") else path for top, path in _credentials(user)]
    hidden += [home.state, home.config.resolve(), *home.hidden]
    moved = (claude_folder(environ).resolve(), codex_folder(environ).resolve())
    hidden += [folder for folder in moved if not user.is_relative_to(folder)]
    rules = Rules().giving(Access.HIDDEN, hidden)
    repository = [folder for folder in (place.git_dir, place.common_dir) if folder]
    rules = rules.giving(Access.WRITE if writable else Access.READ, [place.root, *repository])
    rules = rules.giving(Access.READ, git_controls(place))
    return _with_skills(rules.showing([user]).showing(_toolchains(environ)), home.skill_shelves(environ))


@functools.lru_cache(1)
def _credentials(user: Path) -> list[tuple[str, Path]]:
    return [(name.partition("/")[0], user / name) for name in CREDENTIALS]


def apart_from(origin: Origin, rules: Rules) -> Rules:
    """For a slot. Of the user's workspace only git's objects, and what was too large to copy, can be read."""
    lent = {origin.window / name: origin.root / name for name in origin.names("linked")}
    if origin.objects.exists():
        lent[origin.objects] = objects = origin.objects.resolve()
        with suppress(OSError):
            rules = rules.showing(map(Path, (objects / "info/alternates").read_text(errors="replace").splitlines()))
    rules = replace(
        rules,
        paths={path: it for path, it in rules.paths.items() if not f"{path}/".startswith(f"{origin.root}/")},
        mounts=tuple(Mount(real, link, Access.READ) for link, real in lent.items() if real.exists()),
        mirror=Move(origin.root, origin.checkout),
    )
    return rules.giving(Access.HIDDEN, [origin.root]).giving(Access.READ, lent.values())


def _with_skills(rules: Rules, shelves: list[Path]) -> Rules:
    """The user's skills can be read even where all around them is hidden.

    A user's link may pass through a repository, which can point it anywhere. So what a link leads to is opened only
    if it is a skill, and never if it is hidden by name.
    """
    folders = []
    for shelf in filter(os.path.isdir, shelves):
        folders += [shelf] * (not shelf.is_symlink())
        with suppress(OSError):
            linked = [it for it in shelf.iterdir() if shelf.is_symlink() or it.is_symlink()]
            folders += filter(_is_skill, (Path(os.path.realpath(it)) for it in linked))
    folders = [folder for folder in folders if folder not in rules.paths]
    rules = rules.giving(Access.READ, [folder for folder in folders if rules.access(folder) is Access.HIDDEN])
    return replace(rules.showing(folders), skills=tuple(folders))


def _is_skill(folder: Path) -> bool:
    try:
        return "skill.md" in map(str.lower, os.listdir(folder))
    except OSError:
        return False


def git_controls(place: Place) -> list[Path]:
    """The files through which a repository makes git run programs, and so would run them as the user."""
    if not (place.git_dir and place.common_dir):
        return []
    folders = list(dict.fromkeys([place.common_dir, place.git_dir]))
    for folder, below, names in os.walk(place.git_dir / "modules"):
        if "HEAD" in names:
            folders.append(Path(folder))
            below[:] = [name for name in below if name == "modules"]
    controls = [folder / name for folder in folders for name in ("config", "config.worktree", "commondir", "hooks")]
    pointer = place.root / ".git"
    return list(dict.fromkeys(controls + [pointer] * pointer.is_file()))


def _toolchains(environ: Mapping[str, str]) -> list[Path]:
    folders = []
    for variable in ("PATH", "PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV", "CARGO_HOME", "RUSTUP_HOME", "SSL_CERT_FILE"):
        for entry in map(Path, environ.get(variable, "").split(os.pathsep)):
            if entry.is_absolute():
                folders += [entry.parent, entry] if entry.name in ("bin", ".bin") else [entry]
    return [folder.resolve() for folder in folders]
