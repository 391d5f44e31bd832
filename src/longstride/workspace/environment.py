"""The environment of commands: the user's own, less the model's keys, with caches that a command may write."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from longstride.models.providers import KEY_VARIABLES
from longstride.workspace.files import parent_of, replace_file

_NEVER = {
    *KEY_VARIABLES,
    "CDPATH",
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
}
_AGENTS = {"SSH_AUTH_SOCK", "GPG_AGENT_INFO", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"}
_UNATTENDED = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "GH_PAGER", "MANPAGER"), "cat"),
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "true"),
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_OPTIONAL_LOCKS": "0",
    "PYTHONUNBUFFERED": "1",
    "DEBIAN_FRONTEND": "noninteractive",
}
_CACHES = {
    "XDG_CACHE_HOME": "xdg",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "npm_config_cache": "npm",
    "npm_config_store_dir": "pnpm",
    "pnpm_config_store_dir": "pnpm",
    "YARN_CACHE_FOLDER": "yarn",
    "GOCACHE": "go",
    "CCACHE_DIR": "ccache",
    "MPLCONFIGDIR": "matplotlib",
}
# What tools keep in the cache folder but cannot make again without a network.
INSTALLED = ("pypoetry/virtualenvs", "ms-playwright", "puppeteer", "Cypress", "huggingface", "torch", "node", "deno")


def unconfined(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if name not in _NEVER} | _UNATTENDED


def confined(environ: Mapping[str, str], cache: Path, root: Path, *, also_packages: Path | None) -> dict[str, str]:
    """`cache` stands in for the user's caches, which stay read-only: they feed programs that run outside.

    Crates that were downloaded into the cache `also_packages` can be used too.
    """
    user = Path(environ.get("HOME") or Path.home())
    replaced = {name.lower() for name in _CACHES} | {"npm_config_userconfig"}
    result = {
        name: value
        for name, value in unconfined(environ).items()
        if name not in _AGENTS and name.lower() not in replaced and not re.fullmatch(r"(?i)\w*_proxy|STRIDE_\w+", name)
    }
    result |= {name: str(cache / folder) for name, folder in _CACHES.items()} | {"UV_LINK_MODE": "copy"}
    for name in INSTALLED:
        _link(Path(environ.get("XDG_CACHE_HOME") or user / ".cache", name), cache / "xdg" / name)
    if os.path.isfile(user / ".npmrc"):
        lines = (user / ".npmrc").read_bytes().splitlines(keepends=True)
        public = [line for line in lines if not re.search(rb"(?i)_auth|_password|key\s*=|://[^/\s]*@", line)]
        replace_file(cache / "npmrc", b"".join(public))
        result["npm_config_userconfig"] = str(cache / "npmrc")
    if any(root.glob("Cargo.toml")) or any(root.glob("*/Cargo.toml")):
        own = Path(environ.get("CARGO_HOME") or user / ".cargo")
        _lend_crates([own, *([also_packages / "cargo"] if also_packages else [])], cache / "cargo")
        result["CARGO_HOME"] = str(cache / "cargo")
    return result


def _lend_crates(homes: list[Path], private: Path) -> None:
    """Cargo has one folder for settings and downloads, so the private one is filled with links to the others."""
    for name in ("config", "config.toml", "bin"):
        _link(homes[0] / name, private / name)
    for home in homes:
        for pattern in ("registry/cache/*/*.crate", "git/db/*", "git/checkouts/*"):
            for path in home.glob(pattern):
                _link(path, private / path.relative_to(home))
    # Where both know a crate, the later download knows more of its versions.
    for home in homes:
        for path in (home / "registry/index").glob("**/*"):
            copy = private / path.relative_to(home)
            with suppress(OSError):
                if ".git" not in path.parts and path.is_file() and not path.is_symlink():  # noqa: SIM102
                    if not copy.exists() or copy.stat().st_mtime < path.stat().st_mtime:
                        replace_file(copy, path.read_bytes())


def _link(source: Path, link: Path) -> None:
    if os.path.exists(source):
        with suppress(OSError), parent_of(link, create=True) as folder:
            os.symlink(source, link.name, dir_fd=folder)
