"""A project's `.mcp.json`. Other programs read it too, so a fault in it is reported and stops nothing else."""

import json
import re
from pathlib import Path
from typing import Any

from msgspec import Struct

from longstride.journal.blobs import digest
from longstride.settings import Login, Server, nearest, server_from, spelt
from longstride.text import one_line

NAME = ".mcp.json"
LARGEST = 2**20


class McpFile(Struct, frozen=True):
    digest: str = ""
    servers: dict[str, Server] = {}
    problems: list[str] = []


def read(root: Path) -> McpFile:
    try:
        if not (root / NAME).is_file():
            return McpFile()
        with open(root / NAME, "rb") as opened:
            content = opened.read(LARGEST + 1)
    except OSError as error:
        return McpFile(problems=[f"{NAME} cannot be read ({error.strerror}), so its servers are not used."])
    file = McpFile(digest(content))
    try:
        for name, values in _entries(content).items():
            try:
                file.servers[name] = server_from(name, _known(values, Server, name, file.problems))
            except ValueError as error:
                file.problems.append(f"{NAME}: {one_line(str(error), 300)}. That server is not used.")
    except (ValueError, RecursionError) as error:
        file.problems.append(f"{NAME}: {one_line(str(error), 200)}. Its servers are not used until that is mended.")
    del file.problems[10:]
    return file


def _entries(content: bytes) -> dict[str, Any]:
    if len(content) > LARGEST:
        raise ValueError(f"it is larger than {LARGEST:,} bytes")
    try:
        top = json.loads(content) if content.strip(b"\xef\xbb\xbf \t\r\n") else {}
        json.dumps(top, ensure_ascii=False).encode()  # refuses half of a character
    except ValueError as error:
        raise ValueError(f"it is not valid JSON ({error})") from error
    if isinstance(top, dict):
        top.pop("$schema", None)
        found = next((it for key, it in top.items() if spelt(key) in ("mcpservers", "mcp_servers")), None)
        if isinstance(found, dict) or not top:
            return found or {}
        if found is None:
            raise ValueError(f"there is no key `{(key := next(iter(top)))}`{nearest(key, ['mcpServers'])}")
    raise ValueError('it must have the form {"mcpServers": {"NAME": {...}}}')


def _known(values: Any, kind: type[Server | Login], server: str, problems: list[str]) -> Any:
    """In the words of our own settings. A key that some other program understands is named, and left out."""
    if not isinstance(values, dict):
        return values
    known = {}
    for given, value in values.items():
        key = spelt(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", given))
        if key not in kind.__struct_fields__:
            hint = nearest(key, kind.__struct_fields__)
            problems += [f"{NAME}: `{one_line(given, 40)}` of `{one_line(server, 40)}` is ignored{hint}."] * (
                key != "description"
            )
        elif key == "timeout" and isinstance(value, int | float) and value >= 1000:
            known[key] = value / 1000  # in this file it is in milliseconds
        elif value is not None:
            known[key] = _known(value, Login, server, problems) if key == "oauth" else value
    return known
