"""A call of a server's tool, as one more tool of the registry."""

import base64
import json
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from msgspec import structs

from longstride.journal.records import Image, Observation, Status
from longstride.policy.permissions import Action, Calling
from longstride.settings import nearest
from longstride.text import one_line, some, valid
from longstride.tools import quoting
from longstride.tools.images import image_type
from longstride.tools.registry import OF_A_SERVER, Context, Reach, Tool, ToolError, register, unknown
from longstride.tools.servers import Listed, ServerFault

if TYPE_CHECKING:
    from mcp.types import CallToolResult

MOST_IMAGES = 4
LONGEST_ARGUMENTS = 200_000  # all of which a gate shows
_UNKNOWN = "The call's result is unknown: it may have had its effect. The server will be started again when needed."


@register(Reach.COMMAND, rare=True, name=OF_A_SERVER)
class ServerCall(Tool):
    """Even one that says that it only reads is never run twice, and has a snapshot on each side."""

    name: str
    arguments: dict[str, Any]

    @classmethod
    def fits(cls, context: Context) -> bool:
        return False

    def as_called(self) -> tuple[str, dict[str, Any]]:
        return self.name, self.arguments

    async def prepare(self, context: Context) -> None:
        server, tool = self._parts(context)
        try:
            if tool not in (tools := await context.servers.tools(server)):
                tools = await context.servers.tools(server, afresh=True)
        except ServerFault as fault:
            raise quoting.failure(context, str(fault), fault.said) from fault
        if tool not in tools:
            raise ToolError(f"`{server}` has no tool `{one_line(tool, 60)}`{nearest(tool, tools)}. Search with `use`.")

    def action(self, context: Context) -> Action:
        server, tool = self._parts(context)
        listed = context.servers.connections[server].listed[tool]
        required = listed.schema.get("required")
        if isinstance(required, list) and any(str(name) not in self.arguments for name in required):
            raise quoting.failure(context, "A required argument is missing.", described(listed), most=6000)
        shown = valid(json.dumps(self.arguments, indent=2, ensure_ascii=False))
        if len(shown) > LONGEST_ARGUMENTS:
            raise ToolError(f"The arguments can have {LONGEST_ARGUMENTS:,} characters. Work in smaller parts.")
        if not listed.read_only and (masks := context.secrets.masks_in(shown)):
            raise ToolError(f"{masks[0]} is a mask, not the value, and would be stored as it stands. Leave it out.")
        allowed = any(fnmatchcase(tool, pattern) for pattern in context.servers.declared[server].allow)
        return Calling(listed.name, shown, listed.read_only, allowed)

    async def run(self, context: Context) -> Observation:
        from longstride.tools.servers.connection import Lost

        server, tool = self._parts(context)
        try:
            result = await context.servers.connections[server].call(tool, self.arguments)
        except Lost as lost:
            summary, _, body = str(quoting.failure(context, f"{lost} {_UNKNOWN}", lost.said)).partition("\n")
            return Observation(Status.UNKNOWN, summary, body)
        except ServerFault as fault:
            raise quoting.failure(context, str(fault), fault.said) from fault
        text, images = _content(context, result)
        observation = quoting.observed(context, "its error" if result.is_error else "its answer", text)
        return structs.replace(observation, status=Status.FAILED if result.is_error else Status.OK, images=images)

    def _parts(self, context: Context) -> tuple[str, str]:
        """A server's name may hold a dot too."""
        declared = list(context.servers.declared)
        if not (fitting := [server for server in declared if self.name.startswith(f"{server}.")]):
            raise ToolError(f"{unknown(self.name, context.mode)}{f' MCP servers: {some(declared)}.' * bool(declared)}")
        server = max(fitting, key=len)
        return server, self.name[len(server) + 1 :]


def described(tool: Listed) -> str:
    return f"{tool.name}: {one_line(tool.description, 1500)}\n{schema_text(tool.schema)}"


def schema_text(schema: dict[str, Any]) -> str:
    """Without what tells a model nothing."""

    def lean(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(lean, part))
        if not isinstance(part, dict):
            return part
        return {
            key: it if key in ("default", "enum", "const") and not isinstance(it, dict) else lean(it)
            for key, it in part.items()
            if not (key in ("title", "$schema", "additionalProperties") and isinstance(it, str | bool))
        }

    return json.dumps(lean(schema), ensure_ascii=False, separators=(",", ":"))


def _content(context: Context, result: "CallToolResult") -> tuple[str, tuple[Image, ...]]:
    texts, images = [], list[Image]()
    for block in result.content:
        part = getattr(block, "resource", block)
        if isinstance(text := getattr(part, "text", None), str):
            texts.append(text)
        elif block.type == "resource_link":
            texts.append(f"[link] {block.uri} {block.name} {block.description or ''}".strip())
        elif len(images) < MOST_IMAGES and (image := _image(context, getattr(part, "data", getattr(part, "blob", "")))):
            images.append(image)
            texts.append(f"[image {len(images)}]")
        else:
            texts.append(f"[left out: {getattr(part, 'mime_type', None) or 'binary data'}, which cannot be shown]")
    if not texts and result.structured_content is not None:  # else it repeats the text
        texts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return "\n".join(texts), tuple(images)


def _image(context: Context, encoded: str) -> Image | None:
    with suppress(ValueError):
        if media_type := image_type(content := base64.b64decode(encoded)):
            return Image(media_type, context.blobs.put(content))
    return None
