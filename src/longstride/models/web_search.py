"""A provider's own web search: one request apart from the conversation, with the provider's server tool."""

import asyncio
import json
from collections.abc import Mapping
from typing import Any

import httpx2

from longstride.errors import StrideError
from longstride.models.keys import Key
from longstride.models.network import transport_to
from longstride.models.providers import PROVIDERS
from longstride.models.target import resolve
from longstride.models.wires import wire_named
from longstride.settings import Settings
from longstride.text import one_line

SECONDS = 180
_ORDER = "Search the web for the query below. Report briefly what you found, with exact names and versions.\n\n"


def is_offered(model: str | None) -> bool:
    provider = PROVIDERS.get((model or "").partition("/")[0].lower())
    return provider is not None and provider.wire != "chat"


async def search(query: str, settings: Settings, environ: Mapping[str, str]) -> str:
    """What the model found, and its sources. Raises `StrideError`."""
    target = resolve(settings.model or "", settings.base_url, environ)
    key, wire = Key(target.provider, environ, settings.key_command), wire_named(target.provider.wire)
    request, read = _DIALECTS[target.provider.wire]
    body = {"model": target.name, **request(_ORDER + query)}
    try:
        async with (
            asyncio.timeout(SECONDS),
            httpx2.AsyncClient(transport=transport_to(target.base, environ), trust_env=False, timeout=None) as client,
        ):
            response = await client.post(target.url(wire.path), json=body, headers=wire.headers | await key.headers())
    except (httpx2.HTTPError, OSError) as error:
        raise StrideError(str(error) or f"no answer in {SECONDS} s") from error
    try:
        text, sources = read(json.loads(response.raise_for_status().content))
    except (httpx2.HTTPError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise StrideError(f"HTTP {response.status_code}: {one_line(key.masked(response.text), 400)}") from error
    if not sources:  # what it says is then from its memory, which the caller has too
        raise StrideError("the search gave no sources")
    return "\n".join([text.strip(), "", "Sources:", *(f"- {url} {title}".rstrip() for url, title in sources.items())])


def _messages_request(order: str) -> dict[str, Any]:
    tool = {"type": "web_search_20250305", "name": "web_search", "max_uses": 3}
    # Newer models think unasked, and that counts toward the limit.
    return {"max_tokens": 16_000, "messages": [{"role": "user", "content": order}], "tools": [tool]}


def _messages_findings(message: dict[str, Any]) -> tuple[str, dict[str, str]]:
    text, sources, errors = "", dict[str, str](), []
    for block in message["content"]:
        if block["type"] == "text":
            text += block["text"]
        elif block["type"] == "web_search_tool_result" and isinstance(block["content"], list):
            text = ""  # what came before only announced the search
            sources |= {result["url"]: result["title"] for result in block["content"]}
        elif block["type"] == "web_search_tool_result":
            errors.append(block["content"]["error_code"])
    if errors and not sources:
        raise StrideError(errors[0])
    return text, sources


def _responses_request(order: str) -> dict[str, Any]:
    tools = {"tools": [{"type": "web_search"}], "tool_choice": "required"}
    return {"input": order, "store": False, "include": ["web_search_call.action.sources"], **tools}


def _responses_findings(response: dict[str, Any]) -> tuple[str, dict[str, str]]:
    items = response["output"]
    parts = [part for item in items if item["type"] == "message" for part in item["content"] if "text" in part]
    cited = {it["url"]: it["title"] for part in parts for it in part["annotations"] if it["type"] == "url_citation"}
    searches = [item.get("action") or {} for item in items if item["type"] == "web_search_call"]
    seen = [source["url"] for action in searches for source in action.get("sources") or () if "url" in source]
    return "".join(part["text"] for part in parts), cited or dict.fromkeys(seen[:10], "")


_DIALECTS = {
    "messages": (_messages_request, _messages_findings),
    "responses": (_responses_request, _responses_findings),
}
