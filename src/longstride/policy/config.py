"""Settings from their sources, in order, and what an untrusted project may set."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from longstride.errors import UsageError
from longstride.home import Home
from longstride.journal.blobs import digest
from longstride.journal.records import Permission
from longstride.journal.store import Journal
from longstride.policy import hosts, mcp_file
from longstride.policy.grants import Grants
from longstride.policy.permissions import Need
from longstride.settings import Backend, Check, Hook, Server, Settings, spelt, updated
from longstride.text import some
from longstride.workspace.sandbox import backends

PROJECT_FILE = ".stride/config.toml"
LARGEST_FILE = 2**20
NEVER_STORED = ("hooks", "mcp_servers", "search_url", "webhook")
_HARMLESS = {"checks", "protect", "require_verified", "effort"}
VARIABLES = {"model": "STRIDE_MODEL", "base_url": "STRIDE_BASE_URL"}


class ProjectSettings(Struct, frozen=True):
    content: bytes
    values: dict[str, Any]
    root: Path
    mcp: mcp_file.McpFile

    @classmethod
    def parse(cls, content: bytes, root: Path, source: str = PROJECT_FILE) -> "ProjectSettings":
        """Settings that are not those on disk, and start no server: `.mcp.json` only has its part in the trust."""
        return cls(content, _parse(content, root, source), root, mcp_file.McpFile(mcp_file.read(root).digest))

    @classmethod
    def read(cls, root: Path) -> "ProjectSettings":
        content = _read(root / PROJECT_FILE)
        return cls(content, _parse(content, root, PROJECT_FILE), root, mcp_file.read(root))

    @property
    def permission(self) -> Permission:
        own = digest(self.content)
        return Permission(Need.SETTINGS, digest(f"{own} {self.mcp.digest}".encode()) if self.mcp.digest else own)

    @property
    def servers(self) -> dict[str, Server]:
        return self.mcp.servers | self._settings.mcp_servers

    @property
    def hooks(self) -> tuple[Hook, ...]:
        return self._settings.hooks

    @property
    def harmless(self) -> dict[str, Any]:
        """Not `false` or an empty list, which could turn off what the user has set.

        A check is harmless as long as there is a sandbox, and it stays in there with no grant.
        """
        given = self._settings
        values = {key: value for key, value in self.values.items() if key in _HARMLESS and getattr(given, key)}
        if "checks" in values and backends.choose(None, self.root) is Backend.NONE:
            del values["checks"]
        elif "checks" in values:
            plain = [Check(it.command, it.name, it.quick, it.timeout, it.junit) for it in given.checks]
            values["checks"] = msgspec.to_builtins(plain)
        return values

    @property
    def needing_trust(self) -> dict[str, Any]:
        """Whatever their values: to name a default is to override the user's own choice."""
        harmless = self.harmless
        if updated(Settings(), harmless, PROJECT_FILE).checks != self._settings.checks:
            harmless.pop("checks", None)
        return {key: it for key, it in self.values.items() if key not in harmless}

    @property
    def _settings(self) -> Settings:
        return updated(Settings(), self.values, PROJECT_FILE)


def load(
    journal: Journal, root: Path, project: ProjectSettings, environ: Mapping[str, str]
) -> tuple[Settings, list[str]]:
    """All but the flags, and notes for the user."""
    settings = user_settings(journal.home)
    values, notes, hooks, servers = project.values, list(project.mcp.problems), project.hooks, project.servers
    withheld = project.needing_trust
    if (withheld or servers) and project.permission not in Grants(journal, root).held_by(None):
        values, hooks, servers = project.harmless, (), {}
        wishes = [f"{PROJECT_FILE} is not trusted to set {', '.join(withheld)}"] * bool(withheld)
        if names := list(project.mcp.servers):
            wishes.append(f"{mcp_file.NAME} is not trusted to start {some(names)}")
        notes.append(f"{', and '.join(wishes)}. `stride trust` shows and allows it.")
    # A project adds to the user's hooks, servers and protected files. It cannot take a hook or a protection away.
    protected = settings.protect
    hooks, servers = tuple(dict.fromkeys(settings.hooks + hooks)), settings.mcp_servers | servers
    settings = updated(for_provider(settings, values.get("model")), values, PROJECT_FILE)
    servers = {name: server for name, server in servers.items() if not server.disabled}
    protected = tuple(dict.fromkeys(protected + settings.protect))
    settings = msgspec.structs.replace(settings, hooks=hooks, mcp_servers=servers, protect=protected)
    chosen = {key: environ[name] for key, name in VARIABLES.items() if environ.get(name)}
    return updated(for_provider(settings, chosen.get("model")), chosen, "The environment"), notes


def user_settings(home: Home) -> Settings:
    file = home.config
    return updated(Settings(), _parse(_read(file), file.parent, str(file)), str(file))


def extensions(journal: Journal, root: Path, environ: Mapping[str, str]) -> Settings:
    """For the settings that no session stores."""
    return load(journal, root, ProjectSettings.read(root), environ)[0]


def stored(settings: Settings) -> Settings:
    return msgspec.structs.replace(settings, **{key: getattr(Settings(), key) for key in NEVER_STORED})


def for_provider(settings: Settings, model: str | None, base_url: str | None = None) -> Settings:
    """An address or a key that was set beside one provider's model must not be used for another's."""
    if not (model and settings.model) or model.lower().split("/")[0] == settings.model.lower().split("/")[0]:
        return settings
    return msgspec.structs.replace(settings, base_url=base_url, key_command=None)


def with_options(settings: Settings, options: Mapping[str, Any], environ: Mapping[str, str]) -> Settings:
    """Flags win. Grants given by flag add to those of the files, since neither means to take the other's away."""
    given = updated(Settings(), _anchored(options, Path.cwd()), "An option")
    changes = {key: getattr(given, key) for key in map(spelt, options)}
    for key in changes.keys() & {"allow_hosts", "allow_local", "add_dirs", "publish", "lend", "protect", "unprotect"}:
        changes[key] = tuple(dict.fromkeys(getattr(settings, key) + changes[key]))
    if given.no_check:
        changes.setdefault("checks", ())
    settings = for_provider(settings, given.model, environ.get("STRIDE_BASE_URL") or None)
    settings = msgspec.structs.replace(settings, **changes)
    try:
        msgspec.json.encode(settings)  # refuses what is not valid Unicode
        for check in settings.checks + settings.hidden_checks:
            list(map(hosts.tidy, check.allow_hosts))
        lend = tuple(f"{name}={hosts.tidy(host)}" for name, host in (loan.split("=", 1) for loan in settings.lend))
        return msgspec.structs.replace(settings, allow_hosts=tuple(map(hosts.tidy, settings.allow_hosts)), lend=lend)
    except ValueError as error:
        raise UsageError(f"A setting is wrong: {error}.") from error


def bounded(content: bytes, path: Path) -> bytes:
    if len(content) > LARGEST_FILE:
        raise UsageError(f"{path} is larger than {LARGEST_FILE:,} bytes, the most that settings can have. Shorten it.")
    return content


def _read(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return bounded(file.read(LARGEST_FILE + 1), path)


def _parse(content: bytes, folder: Path, source: str) -> dict[str, Any]:
    if not content:
        return {}
    from longstride import toml

    try:
        values = {spelt(key): value for key, value in toml.loads(content.decode("utf-8-sig")).items()}
    except ValueError as error:
        raise UsageError(f"{source} is not valid TOML in UTF-8: {error}. Mend it and try again.") from error
    updated(Settings(), values, source)
    return _anchored(values, folder)


def _anchored(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Paths are made absolute, so that they mean the same when the session is resumed from elsewhere."""
    result = dict(values)
    for key, value in values.items():
        items = value if isinstance(value, list | tuple) else [value]
        if spelt(key) in ("add_dirs", "allow_local"):
            is_port = [spelt(key) == "allow_local" and str(item).rpartition(":")[2].isdecimal() for item in items]
            result[key] = [
                it if port else str(folder / os.path.expanduser(str(it)))
                for it, port in zip(items, is_port, strict=True)
            ]
        elif spelt(key) in ("checks", "hidden_checks"):
            result[key] = [_anchored(item, folder) if isinstance(item, dict) else item for item in items]
    return result
