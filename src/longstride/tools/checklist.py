import re
from typing import Literal, NamedTuple

from longstride.journal.records import Observation, Status
from longstride.text import one_line
from longstride.tools.registry import Context, Reach, Tool, ToolError, register

MOST_ITEMS = 50
_ITEM = r"(?s)\s*(?:[-*]\s+)?(?:\[([ xX>~]?)\])?(.*)"


class Item(NamedTuple):
    text: str
    state: Literal["open", "current", "done"]


@register(Reach.READ)
class Checklist(Tool):
    """For work of several parts, show the user the whole list: "[x] done", "[>] current", "[ ] open". Send it beside
    other calls."""

    items: tuple[str, ...]

    def parsed(self) -> list[Item]:
        found = [(match[1], one_line(match[2], 200)) for item in self.items if (match := re.match(_ITEM, item))]
        return [
            Item(text, "done" if mark in ("x", "X") else "current" if mark in (">", "~") else "open")
            for mark, text in found
            if text
        ]

    async def run(self, context: Context) -> Observation:
        if len(self.items) > MOST_ITEMS:
            raise ToolError(f"A checklist can have {MOST_ITEMS} items. Group them.")
        items = self.parsed()
        return Observation(Status.OK, f"{sum(item.state == 'done' for item in items)} of {len(items)} done")
