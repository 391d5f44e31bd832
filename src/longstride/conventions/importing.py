"""Taking over what the user has set up in Claude Code and Codex. It only adds, and tells of names, never values."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from longstride import toml
from longstride.conventions import documents, prompts, rules
from longstride.conventions.documents import Unusable
from longstride.conventions.settings_file import SettingsFile, key_in, put, write_private
from longstride.home import Home, claude_folder, codex_folder, user_folder
from longstride.settings import Login, server_from
from longstride.text import valid
from longstride.workspace.files import open_file

LARGEST_SETTINGS = 64 * 2**20
_SAME = ("command", "args", "cwd", "url", "type", "disabled")
_THERE = "it is there already"
_TAKEN = "you have another of that name, which stays"


@dataclass(frozen=True)
class Item:
    kind: str
    name: str
    source: str
    imported: bool
    note: str = ""
    """Why it was skipped, or what differs here."""


class _Spelling(msgspec.Struct):
    """The keys of an MCP server that we say in another way."""

    enabled: bool = True
    env: dict[str, Any] = {}
    env_vars: list[str] = []
    headers: dict[str, str] = {}
    http_headers: dict[str, str] = {}
    env_http_headers: dict[str, str] = {}
    bearer_token: str | None = None
    bearer_token_env_var: str | None = None
    oauth: dict[str, Any] = {}
    timeout: float | None = None
    """In milliseconds."""
    tool_timeout_sec: float | None = None
    startup_timeout_sec: float | None = None
    startup_timeout_ms: float | None = None


def take_over(home: Home, root: Path, environ: Mapping[str, str], *, dry_run: bool) -> list[Item]:
    with home.lock("settings"):
        job = _Import(home, environ, dry_run)
        job.servers(root)  # first, since a fault in the user's own settings stops all
        job.commands()
        job.rules()
        job.skills()
        return job.items


class _Import:
    def __init__(self, home: Home, environ: Mapping[str, str], dry_run: bool) -> None:
        self._home, self._own, self._dry_run = home, home.config.parent, dry_run
        self._claude, self._codex = claude_folder(environ), codex_folder(environ)
        self._claude_json = (
            self._claude if environ.get("CLAUDE_CONFIG_DIR") else user_folder(environ)
        ) / ".claude.json"
        self.items: list[Item] = []

    def servers(self, root: Path) -> None:
        file = SettingsFile.of(self._home)
        document, before = file.document(), len(self.items)
        file.check(file.content())
        for name, given, source, folder in self._foreign_servers(root):
            try:
                server, note = _translated(name, given, folder)
                if (ours := document.get(key_in(document, "mcp_servers"), {}).get(name)) is not None:
                    raise Unusable(_THERE if ours == server else _TAKEN)
            except Unusable as error:
                self._tell("MCP server", name, source, skipped=str(error))
                continue
            put(document, ["mcp_servers", name], server)
            self._tell("MCP server", name, source, note=note)
        if any(item.imported for item in self.items[before:]):
            file.check(content := file.encoded(document))
            if not self._dry_run:
                file.write(content)
        if self._table(settings := self._claude / "settings.json", json.loads).get("hooks"):
            self._tell("hooks", "of Claude Code", settings, skipped="they expect its tools; write them anew in `hooks`")

    def commands(self) -> None:
        target = next(iter(documents.named(self._own, "commands")), self._own / "commands")
        known = {prompts.name_of(path, target): path for path in documents.below(target)}
        for folder in (self._claude / "commands", self._codex / "prompts"):
            for path in documents.below(folder, lambda problem: self._tell("command", "…", target, skipped=problem)):
                name = prompts.name_of(path, folder)
                try:
                    document = documents.with_text(path)
                    if name in known:
                        raise Unusable(_THERE if documents.read(known[name]) == document else _TAKEN)
                    self._create(target / path.relative_to(folder), path.read_bytes())
                except Unusable as error:
                    self._tell("command", f"/{name}", path, skipped=str(error))
                    continue
                known[name] = path
                ignored = [f"`{key}`" for key in ("allowed-tools", "model") if key in document.fields]
                self._tell("command", f"/{name}", path, note=f"no effect here: {', '.join(ignored)}" * bool(ignored))

    def rules(self) -> None:
        """Both programs' go into one file, if there is none yet."""
        own, texts = documents.named(self._own, "agents.md")[:1], list[str]()
        codex = [*documents.named(self._codex, "agents.override.md"), *documents.named(self._codex, "agents.md")]
        for path in [*documents.named(self._claude, "claude.md")[:1], *codex[:1]]:
            try:
                if not (text := rules.with_includes(path, None)):
                    raise Unusable("it has no text")
                if any(text in other for other in [*texts, *(rules.with_includes(it, None) for it in own)]):
                    raise Unusable(_THERE)
                if own:
                    raise Unusable(f"{valid(str(own[0]))} exists; copy in what you want")
                texts.append(text)
                self._tell("rules", path.name, path)
            except Unusable as error:
                self._tell("rules", path.name, path, skipped=str(error))
        if texts:
            self._create(self._own / "AGENTS.md", "\n\n".join(texts).encode() + b"\n")

    def skills(self) -> None:
        """Codex's own folder alone: the others are read where they are."""
        for folder in documents.entries(self._codex / "skills"):
            if folder.name.startswith(".") or not documents.named(folder, "skill.md"):
                continue
            skipped = _THERE if os.path.lexists(target := self._own / "skills" / folder.name) else ""
            if not (skipped or self._dry_run):
                target.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as draft:
                    try:
                        shutil.copytree(folder, Path(draft, "copy"), symlinks=True).rename(target)
                    except OSError:
                        skipped = "some of its files cannot be copied"
            self._tell("skill", folder.name, folder, skipped=skipped)

    def _foreign_servers(self, root: Path) -> Iterator[tuple[str, Any, Path, str | None]]:
        """With the folder of the project that each is for, if it is for one."""
        source = self._claude_json
        claude = self._table(source, json.loads)
        for folder, project in _as_table(claude.get("projects")).items():
            for name, given in _as_table(_as_table(project).get("mcpServers")).items():
                if not (folder.isprintable() and Path(os.path.realpath(folder)).is_relative_to(root)):
                    self._tell("MCP server", name, source, skipped=f"it is for {folder}; run `stride import` there")
                elif isinstance(off := project.get("disabledMcpServers"), list) and name in off:
                    self._tell("MCP server", name, source, skipped="it is turned off")
                else:
                    yield name, given, source, folder
        yield from ((name, it, source, None) for name, it in _as_table(claude.get("mcpServers")).items())
        codex = self._table(source := self._codex / "config.toml", toml.loads)
        yield from ((name, it, source, None) for name, it in _as_table(codex.get("mcp_servers")).items())

    def _table(self, path: Path, parse: Callable[[str], Any]) -> dict[str, Any]:
        try:
            with open_file(documents.real(path, None)) as file:
                if os.fstat(file.fileno()).st_size > LARGEST_SETTINGS:
                    raise Unusable(f"it has more than {LARGEST_SETTINGS:,} bytes; copy its servers by hand")
                return _as_table(parse(file.read().decode("utf-8-sig")))
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, Unusable) as error:
            self._tell("settings", path.name, path, skipped=f"it cannot be read ({error})")
        except (ValueError, RecursionError) as error:
            why = f"it cannot be read as {path.suffix[1:].upper()} ({error}); mend it and import again"
            self._tell("settings", path.name, path, skipped=why)
        return {}

    def _create(self, path: Path, content: bytes) -> None:
        if os.path.lexists(path):
            raise Unusable(_TAKEN)
        if not self._dry_run:
            write_private(documents.real(path, None), content)

    def _tell(self, kind: str, name: str, source: Path, *, skipped: str = "", note: str = "") -> None:
        self.items.append(Item(kind, valid(name), valid(str(source)), not skipped, valid(skipped or note)))


def _translated(name: str, given: Any, project: str | None) -> tuple[dict[str, Any], str]:
    """Our settings for the server, and what the user should know of them."""
    try:
        it = msgspec.convert(given, _Spelling, strict=False)
        if given.get("disabled") or not it.enabled:
            raise Unusable("it is turned off")
        token = f"${{{it.bearer_token_env_var}}}" if it.bearer_token_env_var else it.bearer_token
        headers = it.headers | it.http_headers | {key: f"${{{held}}}" for key, held in it.env_http_headers.items()}
        login = {re.sub("(?=[A-Z])", "_", key).lower(): value for key, value in it.oauth.items()}
        values = {key: given.get(key) for key in _SAME} | {
            "env": {key: f"${{{key}}}" for key in it.env_vars} | it.env,
            # One project's `node ./server.js` must not come to mean a file of whichever project is open.
            "cwd": given.get("cwd") or (given.get("command") and project),
            "headers": headers | ({"Authorization": f"Bearer {token}"} if token else {}),
            "oauth": {key: login.pop(key) for key in Login.__struct_fields__ if key in login},
            "timeout": it.tool_timeout_sec or (it.timeout or 0) / 1000,
            "start_timeout": it.startup_timeout_sec or (it.startup_timeout_ms or 0) / 1000,
        }
        server = msgspec.json.encode(server_from(name, {key: value for key, value in values.items() if value}))
    except ValueError as error:
        raise Unusable(f"its settings are wrong ({error})") from error
    notes = ["it was for this project, and is now for all"] * bool(project)
    if ignored := [f"`{key}`" for key in (*given, *login) if key not in (*_SAME, *_Spelling.__struct_fields__)]:
        notes.append(f"left out: {', '.join(ignored)}")
    return json.loads(server), "; ".join(notes)


def _as_table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
