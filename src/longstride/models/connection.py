"""HTTP to one model server: one attempt at a time, bounded in time and size."""

import asyncio
import json
import ssl
from collections.abc import Callable, Mapping
from contextlib import aclosing, suppress
from typing import Any

import httpx2
from msgspec import structs

from longstride.errors import UsageError
from longstride.models.draft import Draft
from longstride.models.encoding import whole
from longstride.models.faults import Cause, Fault, reported
from longstride.models.network import proxy_variable, transport_to
from longstride.models.target import Target
from longstride.models.wires.wire import Reader
from longstride.text import one_line

LARGEST_REPLY = 4_000_000
"""In characters: several times what any model may write."""
KEEP_ALIVE_STALLS = 3
"""A model that thinks unseen sends only keep-alives, so they buy time: this many stall periods in a row."""

_CONNECT_SECONDS = 10.0
_PROBE_SECONDS = 3.0
_USAGE_SECONDS = 5.0
_CLOSE_SECONDS = 0.2
_LARGEST_ERROR = 20_000
_LARGEST_DOCUMENT = 16_000_000
_MISSHAPEN = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


class Connection:
    def __init__(self, target: Target, environ: Mapping[str, str]) -> None:
        try:
            httpx2.URL(target.url(""))
        except httpx2.InvalidURL as error:
            raise UsageError(f"The base URL is not valid ({error}). Check --base-url.") from None
        self.target = target
        self._proxy = proxy_variable(target.base, environ)
        self._absent: set[str] = set()
        self._client = httpx2.AsyncClient(
            transport=transport_to(target.base, environ), trust_env=False, headers={"User-Agent": "longstride"}
        )

    async def aclose(self) -> None:
        await self._client.aclose()

    async def ask(
        self, url: str, headers: Mapping[str, str], body: dict[str, Any] | None = None, seconds: float = 0
    ) -> Any:
        """A side question, whose answer is JSON. Any failure is None, since many servers know no such question."""
        if url in self._absent:
            return None
        with suppress(httpx2.HTTPError, OSError, *_MISSHAPEN):
            request = self._client.stream("POST" if body else "GET", url, headers=headers, json=body, timeout=None)
            async with asyncio.timeout(seconds or _PROBE_SECONDS), request as response:
                text = await _start_of(response, _LARGEST_DOCUMENT)
                if not body and response.status_code in (404, 405, 501):
                    self._absent.add(url)
                return json.loads(text) if response.is_success else None
        return None

    async def attempt(
        self,
        url: str,
        headers: Mapping[str, str],
        body: bytes,
        reader: Reader,
        *,
        stall_seconds: float,
        on_open: Callable[[], object],
        on_text: Callable[[str], None],
    ) -> Draft:
        """Send one request and read its stream to the end. Raises `Fault`."""
        headers = {"Content-Type": "application/json", "Accept": "text/event-stream", **headers}
        timeout = httpx2.Timeout(stall_seconds, connect=_CONNECT_SECONDS)
        request = self._client.stream("POST", url, headers=headers, content=body, timeout=timeout)
        patience = stall_seconds * KEEP_ALIVE_STALLS
        try:
            async with asyncio.timeout(patience + _CONNECT_SECONDS) as deadline, request as response:
                if not response.is_success:
                    raise reported(response.status_code, await _start_of(response, _LARGEST_ERROR), response.headers)
                on_open()
                kind = response.headers.get("content-type", "").lower()
                if "/json" in kind or "html" in kind:
                    await _read_whole(response, reader, on_text)
                else:
                    await _read_events(response, reader, deadline, patience, on_text)
        except (httpx2.RequestError, TimeoutError, ssl.SSLError) as error:
            if reader.ending is None:  # else the reply is whole, and only the line was lost
                raise self._lost(error) from None
        try:
            return structs.replace(reader.draft(), served=one_line(whole(reader.served), 200))
        except _MISSHAPEN as error:
            raise Fault(Cause.PASSING, "The reply was garbled", repr(error)) from None

    def _lost(self, error: Exception) -> Fault:
        if isinstance(error, TimeoutError | httpx2.ReadTimeout | httpx2.WriteTimeout):
            return Fault(Cause.PASSING, "The reply stalled")
        root: BaseException = error
        while not isinstance(root, ssl.SSLError) and (deeper := root.__cause__ or root.__context__):
            root = deeper
        if isinstance(root, ssl.SSLCertVerificationError):
            return Fault(Cause.CERTIFICATE, "TLS failed", root.verify_message)
        if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
            way = f" through the proxy in {self._proxy}" if self._proxy else ""
            said = "refused" if isinstance(root, ConnectionRefusedError) else str(error) or "timed out"
            return Fault(Cause.UNREACHABLE, f"No connection{way}", said)
        return Fault(Cause.PASSING, "The connection broke", str(error))


async def _read_events(
    response: httpx2.Response,
    reader: Reader,
    deadline: asyncio.Timeout,
    patience: float,
    on_text: Callable[[str], None],
) -> None:
    """Reads past the last event, because only a response that was read to its end leaves its connection open."""
    response.headers["content-type"] = "text/event-stream"  # some servers label their stream as plain text
    response.encoding = "utf-8-sig"
    now = asyncio.get_running_loop().time
    deadline.reschedule(now() + patience)
    half = ""
    events: Any = aiter(httpx2.EventSource(response, max_event_size=4 * LARGEST_REPLY))
    async with aclosing(events):
        async for event in events:
            if reader.closed:
                continue
            before = (reader.size, reader.ending, reader.closed)
            text = half + _feed(reader, event.event, event.data.strip())
            text, half = (text[:-1], text[-1]) if "\ud800" <= text[-1:] <= "\udbff" else (text, "")
            if text or reader.size > before[0] == 0:
                on_text(whole(text))
            if (reader.size, reader.ending, reader.closed) != before:
                left = _CLOSE_SECONDS if reader.closed else _USAGE_SECONDS if reader.ending else patience
                deadline.reschedule(now() + min(left, patience))


async def _read_whole(response: httpx2.Response, reader: Reader, on_text: Callable[[str], None]) -> None:
    body = (await _start_of(response, 4 * LARGEST_REPLY)).strip()
    if text := _feed(reader, "message", body):
        on_text(whole(text))
    if reader.ending is None:
        fault = reported(200, body[:_LARGEST_ERROR], response.headers)
        raise fault if body.startswith(("{", "[")) else Fault(Cause.UNREACHABLE, "The answer was no stream", fault.said)


def _feed(reader: Reader, name: str, data: str) -> str:
    if name == "error" or data.startswith("[{"):  # Gemini puts an error in a list
        raise reported(200, data[:_LARGEST_ERROR], {})
    if data == "[DONE]":
        reader.done()
    if not data.startswith("{"):
        return ""
    try:
        # Not msgspec, which refuses a lone surrogate. An event that cannot be read may have held part of a command.
        text = "" + reader.feed(event := {"type": name} | json.loads(data, strict=False))
        reader.note_model(event)
    except _MISSHAPEN:
        raise Fault(Cause.PASSING, "The reply was garbled", data) from None
    if reader.size > LARGEST_REPLY:
        raise Fault(Cause.RUNAWAY, f"the reply passed {LARGEST_REPLY:,} characters")
    return text


async def _start_of(response: httpx2.Response, limit: int) -> str:
    kept = bytearray()
    pieces: Any = response.aiter_bytes()
    async with aclosing(pieces):
        async for piece in pieces:
            kept += piece
            if len(kept) >= limit:
                break
    return kept[:limit].decode(errors="replace")
