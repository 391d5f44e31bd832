"""Fetching a URL for `read`. Each hop is put to the same proxy that judges the connections of commands."""

import asyncio
import re
import shlex
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

import httpx2

from longstride.errors import UsageError
from longstride.journal.records import Image
from longstride.models.network import proxy_variable, transport_to
from longstride.policy import hosts
from longstride.policy.permissions import Action, Fetching
from longstride.policy.proxy import LOOPBACK, Denied, Proxy
from longstride.tools.quoting import failure
from longstride.tools.registry import Context, ToolError
from longstride.workspace.formats import HEAD, Window, is_pdf

SECONDS = 30
LARGEST = 5_000_000
LARGEST_PDF = 50_000_000
MOST_REDIRECTS = 8
LONGEST_URL = 4096
_HEADERS = {"User-Agent": "longstride", "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8"}


@dataclass(frozen=True)
class Page:
    url: httpx2.URL
    status: int
    media_type: str
    encoding: str | None
    content: bytes
    moved: bool = False

    @property
    def place(self) -> str:
        return self.url.netloc.decode()

    async def text(self, context: Context) -> str:
        start = self.content[:1000].lstrip(b"\xef\xbb\xbf \t\r\n").lower()
        if "html" in self.media_type or (not self.media_type and start.startswith((b"<!doctype html", b"<html"))):
            return await self._markdown(context)
        with suppress(LookupError, UnicodeError):  # the server's word for the encoding may be wrong
            text = self.content.decode(self.encoding or "utf-8").removeprefix("\ufeff")
            if "\0" not in text:
                return text
        if b"\0" in self.content:
            raise ToolError("It is neither text, an image nor a PDF. Download it in the shell, with `hosts`.")
        return self.content.decode("utf-8-sig", "replace")

    async def _markdown(self, context: Context) -> str:
        words = [sys.executable, "-P", str(Path(__file__).with_name("markup.py")), str(self.url), self.encoding or ""]
        done = await context.programs.run(
            shlex.join(words), {}, input=self.content, seconds=SECONDS, most_output=4 * LARGEST
        )
        if done.exit_code != 0:
            why = f"in {SECONDS} s" if done.exit_code is None else "at all"
            raise failure(
                context, f"Its HTML could not be parsed {why}. `curl` in the shell gets it.", done.errors[-200:]
            )
        return done.output


def action(context: Context, name: str) -> Action:
    url = _parsed(name)
    if _is_local_service(context, url) or context.proxy(()).covers(_place(url)):
        return None
    if _host(url) in LOOPBACK:
        raise ToolError(
            "`read` runs outside the sandbox. Use `curl` in the shell for a server that you started. "
            f"One of the user's own needs `--allow-local {_port(url)}`."
        )
    return Fetching(str(url), _place(url))


async def fetch(context: Context, name: str) -> Page:
    url = first = _parsed(name)
    # The host that was asked for has been allowed, if only for this call. It may send us on to its own HTTPS.
    allowed = [_place(url), *[hosts.joined(_host(url), 443)] * (_port(url) == 80)]
    if _is_local_service(context, url):
        allowed = [hosts.joined(host, port) for host in LOOPBACK for port in context.workspace.rules.ports]
    proxy = context.proxy(allowed)
    try:
        async with asyncio.timeout(SECONDS):
            for _ in range(MOST_REDIRECTS + 1):
                if isinstance(answer := await _hop(url, proxy, context.workspace.environ), Page):
                    return replace(answer, moved=url is not first)
                url = answer
    except Denied as denied:
        context.denied_hosts.clear()
        if url is first:
            raise ToolError(f"{denied}.") from denied
        raise failure(
            context, f"It redirects, and {denied}. To ask the user, `read` the new URL.", str(url)
        ) from denied
    except (TimeoutError, httpx2.TimeoutException) as error:
        raise ToolError(f"{_place(url)} did not send the page in {SECONDS} s.") from error
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, UnicodeError, UsageError) as error:
        raise failure(context, f"{_place(url)} could not be read.", str(error) or type(error).__name__) from error
    raise ToolError(f"It redirects more than {MOST_REDIRECTS} times.")


async def _hop(url: httpx2.URL, proxy: Proxy, environ: Mapping[str, str]) -> Page | httpx2.URL:
    """The page, or where it has moved to."""
    base = urlsplit(str(url))
    addresses = await proxy.admit(_host(url), _port(url), proxied=proxy_variable(base, environ) is not None)
    async with (
        httpx2.AsyncClient(transport=transport_to(base, environ), trust_env=False, headers=_HEADERS) as client,
        _get(client, url, addresses) as response,
    ):
        if response.has_redirect_location:
            return _parsed(str(url.join(response.headers["location"])), "Where it redirects to")
        media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
        return Page(url, response.status_code, media_type, response.charset_encoding, await content_of(response))


@asynccontextmanager
async def _get(client: httpx2.AsyncClient, url: httpx2.URL, addresses: list[str]) -> AsyncIterator[httpx2.Response]:
    """The address that was judged is the one connected to: the name is not looked up twice."""
    targets = [url.copy_with(host=address) for address in addresses] or [url]
    for target in targets:
        request = client.build_request(
            "GET",
            target,
            headers={"Host": url.netloc.decode()},
            timeout=httpx2.Timeout(SECONDS, connect=SECONDS if target is targets[-1] else 3),
            extensions={"sni_hostname": _host(url)} if addresses else {},
        )
        try:
            response = await client.send(request, stream=True)
            break
        except (httpx2.ConnectError, httpx2.ConnectTimeout):
            if target is targets[-1]:
                raise
    try:
        yield response
    finally:
        await response.aclose()


async def content_of(response: httpx2.Response) -> bytes:
    content, stated = bytearray(), response.headers.get("content-length", "")
    async for piece in response.aiter_bytes():
        content += piece
        largest = LARGEST_PDF if is_pdf(bytes(content[:HEAD])) or len(content) < HEAD else LARGEST
        if max(len(content), int(stated) if stated.isdecimal() else 0) > largest:
            raise ToolError(f"It has more than {largest:,} bytes. Download it in the shell, with `hosts`.")
    return bytes(content)


async def pdf_text(context: Context, page: Page, url: str) -> tuple[str, tuple[Image, ...]]:
    """All of its pages, or those that the URL's fragment names, as in `#page=3`."""
    from longstride.tools import formats
    from longstride.workspace.formats.messages import Request, Text, Units

    found = re.search(r"(?i)#(?:.*&)?(?:page=)?(toc|[0-9]+(?:-[0-9]*)?)(?:&|$)", url)
    request = Request("URL", ".pdf", found[1] if found else "", Window(), context.for_program, LARGEST, joint="#")
    try:
        answer = await formats.opened(context, page.content, request)
    except ToolError as error:
        raise failure(context, "Its PDF could not be read.", str(error)) from error
    if isinstance(answer, Text):
        images, note = formats.images_of(context, answer)
        return "\n".join(filter(None, [answer.content.decode(), note])) or "[no text]" * bool(images), images
    assert isinstance(answer, Units)
    last = answer.first + len(answer.units) - 1
    head = f"[pages {answer.first}-{last} of {answer.total}" + f"; URL#{last + 1}- goes on" * (last < answer.until)
    return "\n".join([f"{head}]", *(it for unit in answer.units for it in (unit.title, unit.text) if it)]), ()


def _parsed(name: str, what: str = "That") -> httpx2.URL:
    try:
        url = httpx2.URL(name)
        if url.scheme in ("http", "https") and len(name) <= LONGEST_URL and 0 < _port(url) < 65536 and not url.userinfo:
            hosts.tidy(_place(url))
            if not _host(url).startswith("*"):
                return url
    except (httpx2.InvalidURL, ValueError):
        pass
    raise ToolError(f"{what} is not an http or https URL of up to {LONGEST_URL:,} characters with no login in it.")


def _host(url: httpx2.URL) -> str:
    return url.raw_host.decode().lower().rstrip(".")


def _port(url: httpx2.URL) -> int:
    return (443 if url.scheme == "https" else 80) if url.port is None else url.port


def _place(url: httpx2.URL) -> str:
    return hosts.joined(_host(url), _port(url))


def _is_local_service(context: Context, url: httpx2.URL) -> bool:
    return _host(url) in LOOPBACK and _port(url) in context.workspace.rules.ports
