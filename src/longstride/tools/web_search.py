import asyncio
from typing import Any
from urllib.parse import urlsplit

import msgspec

from longstride.errors import StrideError
from longstride.journal.records import Observation
from longstride.policy.permissions import Action, Calling
from longstride.text import one_line
from longstride.tools import quoting
from longstride.tools.registry import Context, Reach, Tool, ToolError, register
from longstride.workspace.sandbox.lookup import path_outside

MOST_RESULTS = 8
LONGEST_QUERY = 500


@register(Reach.READ, rare=True, name="web_search")
class WebSearch(Tool):
    """Search the web (the internet). `read` takes the URLs that it gives."""

    query: str

    def action(self, context: Context) -> Action:
        from longstride.models.web_search import is_offered

        if not 0 < len(self.query.strip()) <= LONGEST_QUERY:
            raise ToolError(f"The query must have 1 to {LONGEST_QUERY} characters.")
        if not (context.settings.search_url or is_offered(context.settings.model)):
            raise ToolError(
                "This model's provider has no web search. For one, the user can set `search_url` in config.toml to a "
                "SearXNG server. `read` still takes a URL that you know."
            )
        return Calling(self.known_as, self.query, read_only=True)

    async def run(self, context: Context) -> Observation:
        from longstride.models.web_search import search

        query, settings = context.secrets.mask(self.query.strip()), context.settings
        try:
            if settings.search_url:
                found = await _from_endpoint(context, settings.search_url, query)
            else:
                place, environ = context.workspace.place, context.workspace.environ
                path = path_outside([place.root, place.project], environ)  # for `key_command`
                found = await search(query, settings, {**environ, "PATH": path})
        except StrideError as error:
            raise quoting.failure(context, "The search failed.", str(error)) from error
        return quoting.observed(context, "the search's result", found)


async def _from_endpoint(context: Context, address: str, query: str) -> str:
    """SearXNG's JSON. The user chose the address, so it needs no grant."""
    import httpx2

    from longstride.models.network import transport_to
    from longstride.tools import web

    try:
        url = httpx2.URL(address.strip())
        url = url.copy_merge_params({"q": query, "format": "json"})
        url = url.copy_with(path="/search") if url.path == "/" else url
        transport = transport_to(urlsplit(str(url)), context.workspace.environ)
        async with (
            asyncio.timeout(web.SECONDS),
            httpx2.AsyncClient(transport=transport, trust_env=False, timeout=None) as client,
            client.stream("GET", url, headers={"User-Agent": "longstride"}) as response,
        ):
            if not response.is_success:
                advice = " SearXNG needs `json` among the `formats` of its settings." * (response.status_code == 403)
                raise ToolError(f"The server at `search_url` answered HTTP {response.status_code}.{advice}")
            content = await web.content_of(response)
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError) as error:
        raise StrideError(f"`search_url` gave no answer: {str(error) or type(error).__name__}") from error
    try:
        results = msgspec.json.decode(content, type=dict[str, Any])["results"][:MOST_RESULTS]
        entries = [
            (one_line(it.get("title") or ""), it["url"], one_line(it.get("content") or "", 300)) for it in results
        ]
        return "\n\n".join("\n".join(filter(None, entry)) for entry in entries)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ToolError("The server at `search_url` did not answer with SearXNG's JSON.") from error
