"""The environment of commands: the user's own, less the model's keys, with caches that a command may write."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from longstride.home import store_variables
from longstride.models.providers import KEY_VARIABLES
from longstride.workspace.files import open_file, parent_of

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
    "pnpm_config_store_dir": "pnpm",
    "YARN_CACHE_FOLDER": "yarn",
    "GOCACHE": "go",
    "CCACHE_DIR": "ccache",
    "MPLCONFIGDIR": "matplotlib",
}
# What tools keep in the cache folder but cannot make again without a network.
INSTALLED = ("pypoetry/virtualenvs", "ms-playwright", "puppeteer", "Cypress", "huggingface", "torch", "node", "deno")
_CARGO = "cargo-home"
# A login that only names a variable stays, since the variable can be lent.
_NPM_LOGIN = re.compile(rb"(?i)(_auth\w*|_password|key)\s*=(?!\s*\$\{\w+\}\s*$)|://[^/\s]*@")
# pnpm will not change a node_modules that notes another store than its own, and the user's store is read-only here.
# So the note names the private store while pnpm installs, and the user's at all other times.
_PNPM = r"""
export npm_config_store_dir=$private  # before pnpm 11; npm itself warns of it
[[ " $* " =~ \ (add|i|install|remove|rm|uninstall|up|update|dedupe|prune|rebuild|link)\  ]] || exec "$real" "$@"
name_store() {
    local note=node_modules/.modules.yaml folder=$PWD text
    until [[ -f $folder/$note ]]; do [[ $folder ]] || return; folder=${folder%/*}; done
    text=$(<"$folder/$note") && [[ $text =~ storeDir\"?:\ \"?([^$'\n']*)/v[0-9]+ ]] || return
    [[ ${BASH_REMATCH[1]} == "$private" ]] || users=${BASH_REMATCH[1]}
    local old=${BASH_REMATCH[1]}
    printf '%s\n' "${text%%"$old"/v*}$1/v${text#*"$old"/v}" >"$folder/$note"
}
name_store "$private"
trap 'name_store "$users"' EXIT
"$real" "$@"
"""


def unconfined(environ: Mapping[str, str]) -> dict[str, str]:
    never = _NEVER | store_variables(environ)
    return {name: value for name, value in environ.items() if name not in never} | _UNATTENDED


def confined(environ: Mapping[str, str], cache: Path, root: Path, *, also_packages: Path | None) -> dict[str, str]:
    """`cache` stands in for the user's caches, which stay read-only: they feed programs that run outside.

    Crates that were downloaded into the cache `also_packages` can be used too.
    """
    user = Path(environ.get("HOME") or Path.home())
    replaced = {name.lower() for name in _CACHES} | {"npm_config_userconfig", "npm_config_store_dir"}
    result = {
        name: value
        for name, value in unconfined(environ).items()
        if name not in _AGENTS
        and name.lower() not in replaced
        and not re.fullmatch(r"(?i)\w*_proxy|STRIDE_(?!SLOT$)\w+", name)
    }
    result |= {name: str(cache / folder) for name, folder in _CACHES.items()} | {"UV_LINK_MODE": "copy"}
    for name in INSTALLED:
        _link(Path(environ.get("XDG_CACHE_HOME") or user / ".cache", name), cache / "xdg" / name)
    if os.path.isfile(user / ".npmrc"):
        lines = (user / ".npmrc").read_bytes().splitlines(keepends=True)
        public = [line for line in lines if not _NPM_LOGIN.search(line)]
        _write(cache / "npmrc", b"".join(public))
        result["npm_config_userconfig"] = str(cache / "npmrc")
    if _has(root, "Cargo.toml"):
        own = Path(environ.get("CARGO_HOME") or user / ".cargo").resolve()
        _lend_crates([own, *([also_packages / _CARGO] if also_packages else [])], cache / _CARGO)
        result["CARGO_HOME"] = str(cache / _CARGO)
    if _has(root, "package.json") and (pnpm := shutil.which("pnpm", path=environ.get("PATH"))):
        data = environ.get("XDG_DATA_HOME") or user / ("Library" if sys.platform == "darwin" else ".local/share")
        store = Path(environ.get("PNPM_HOME") or Path(data, "pnpm"), "store")
        values = {"real": pnpm, "users": store, "private": cache / "pnpm"}
        script = "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in values.items()) + _PNPM
        _write(cache / "bin/pnpm", f"#!/usr/bin/env bash\n{script}".encode(), mode=0o755)
        result["PATH"] = f"{cache / 'bin'}{os.pathsep}{result.get('PATH', os.defpath)}"
    return result


def _has(root: Path, manifest: str) -> bool:
    return (root / manifest).exists() or any(root.glob(f"*/{manifest}"))


def _write(path: Path, content: bytes, *, mode: int = 0o644) -> None:
    """Commands can put anything in the cache's place, and that must not stop the next sandbox from starting."""
    with suppress(OSError), parent_of(path, create=True) as folder:
        with suppress(FileNotFoundError):
            os.unlink(path.name, dir_fd=folder)
        with open(os.open(path.name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb") as file:
            file.write(content)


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
                if ".git" not in path.parts and (not copy.exists() or copy.stat().st_mtime < path.stat().st_mtime):
                    with open_file(path) as file:
                        _write(copy, file.read())


def _link(source: Path, link: Path) -> None:
    if os.path.exists(source):
        with suppress(OSError), parent_of(link, create=True) as folder:
            os.symlink(source, link.name, dir_fd=folder)
