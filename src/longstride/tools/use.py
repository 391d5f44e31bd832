from typing import Any

import msgspec

from longstride.journal.records import Observation, Status
from longstride.text import count
from longstride.tools.registry import Context, Reach, Tool, rare, register, spec


@register(Reach.READ)
class Use(Tool):
    """Find a further tool (memory, web search, MCP) by `query`, or call one by `name` with `arguments`."""

    query: str = ""
    name: str = ""
    arguments: dict[str, Any] = {}  # noqa: RUF012

    async def run(self, context: Context) -> Observation:
        """Only a search comes here: the registry turns a call into the tool that it names."""
        specs = [spec(name, tool) for name, tool in rare(context.mode).items() if tool.fits(context)]
        words = self.query.lower().split()
        found = [it for it in specs if any(word in f"{it.name} {it.description}".lower() for word in words)] or specs
        lines = [f"{it.name}: {it.description} {msgspec.json.encode(it.parameters).decode()}" for it in found]
        return Observation(Status.OK, f"found {count(len(found), 'tool')}", "\n".join(lines))
