"""What trusting a project would allow, to be shown before it is granted."""

import json
import shlex
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from longstride.journal.records import Permission
from longstride.journal.store import Journal
from longstride.policy import config, scripts
from longstride.settings import Hook, Server
from longstride.workspace.place import Place


class Offer(NamedTuple):
    lines: list[str]
    permissions: list[Permission]


def offer(journal: Journal, place: Place, environ: Mapping[str, str]) -> Offer:
    """Variables are shown as they are written, not with their values."""
    project = config.ProjectSettings.read(place.root)
    own = config.user_settings(journal.home)
    values = {key: it for key, it in project.needing_trust.items() if key not in ("hooks", "mcp_servers")}
    commands = [hook.command for hook in own.hooks + project.hooks if scripts.is_pinned(hook)]
    for server in (own.mcp_servers | project.servers).values():
        with suppress(scripts.Unset):  # it cannot start either
            commands += [scripts.command_of(server, place.root, environ)] if server.command else []
    files = list(dict.fromkeys(need for command in commands for need in scripts.unvouched(command, place, ())))
    sections = {
        f"{config.PROJECT_FILE} would be allowed to set:": [f"{key} = {_json(it)}" for key, it in values.items()],
        "These hooks would run, with your rights unless they are sandboxed:": list(map(_hook, project.hooks)),
        "These MCP servers would be used, with your rights:": [_server(*it) for it in project.servers.items()],
        "Hooks and servers could run these files, as they are now:": list(map(scripts.name_in, files)),
    }
    lines = [line for head, items in sections.items() if items for line in (head, *(f"  {it}" for it in items))]
    needed = bool(project.needing_trust or project.servers)
    return Offer([*project.mcp.problems, *lines], [project.permission] * needed + files)


def _hook(hook: Hook) -> str:
    return f"{hook.on}: {_one_line(hook.command)}{_others(hook, 'on', 'command')}"


def _server(name: str, server: Server) -> str:
    what = server.url or shlex.join([server.command or "", *server.args])
    return f"{name}: {_one_line(what)}{_others(server, 'command', 'args', 'url', 'type')}"


def _others(struct: Hook | Server, *shown: str) -> str:
    values = msgspec.to_builtins(struct)
    return "".join(f"\n      {key} = {_json(it)}" for key, it in values.items() if key not in shown)


def _one_line(text: str) -> str:
    """Blank lines must not push a part of a command off the screen."""
    return text if text.isprintable() else _json(text)


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
