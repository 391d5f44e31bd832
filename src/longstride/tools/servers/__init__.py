"""The MCP servers of one run. Each starts when it is first needed; only then is the SDK imported, which is slow."""

import asyncio
import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from longstride.home import Home
from longstride.journal.records import Permission
from longstride.policy.secrets import Secrets
from longstride.settings import Server
from longstride.workspace.place import Place
from longstride.workspace.programs import Programs

if TYPE_CHECKING:
    from longstride.tools.servers.connection import Connection

LONGEST_MESSAGE = 32 * 2**20
TOO_LONG = f"sent a message of more than {LONGEST_MESSAGE:,} bytes"


class ServerFault(Exception):
    def __init__(self, what: str, said: str = "") -> None:
        """`what` is in our words. `said` is in the server's, and so is outside data."""
        super().__init__(what)
        self.said = said


@dataclass(frozen=True)
class Host:
    """What servers are started with."""

    place: Place
    home: Home
    environ: Mapping[str, str]
    secrets: Secrets
    programs: Programs
    granted: Callable[[], list[Permission]]
    notice: Callable[[str], None]


@dataclass(frozen=True)
class Listed:
    server: str
    tool: str
    description: str
    schema: dict[str, Any]
    read_only: bool

    @property
    def name(self) -> str:
        return f"{self.server}.{self.tool}"


class Servers:
    def __init__(self, declared: Mapping[str, Server], host: Host) -> None:
        self.declared, self._host = declared, host
        self.connections: dict[str, Connection] = {}

    async def tools(self, name: str, *, afresh: bool = False) -> dict[str, Listed]:
        """Raises `ServerFault`."""
        if name not in self.connections:
            module = await asyncio.to_thread(importlib.import_module, "longstride.tools.servers.connection")
            self.connections.setdefault(name, module.Connection(name, self.declared[name], self._host))
        return await self.connections[name].tools(afresh=afresh)

    async def survey(self, names: list[str]) -> dict[str, dict[str, Listed] | ServerFault]:
        """Side by side, so that one that hangs holds up no other."""

        async def one(name: str) -> dict[str, Listed] | ServerFault:
            try:
                return await self.tools(name, afresh=True)
            except ServerFault as fault:
                return fault

        return dict(zip(names, await asyncio.gather(*map(one, names)), strict=True))

    async def close(self) -> None:
        await asyncio.gather(*(connection.close() for connection in self.connections.values()))
