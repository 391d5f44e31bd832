"""One server, through the SDK. Whatever goes wrong with it becomes a `ServerFault`, and the next use starts it anew."""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from mcp import Client, MCPError
from mcp.client.oauth import AuthorizationRequiredError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.types import CallToolResult, Implementation

from longstride.policy.scripts import Unset
from longstride.release import VERSION
from longstride.settings import Server
from longstride.text import one_line, valid
from longstride.tools.servers import Host, Listed, ServerFault
from longstride.tools.servers.remote import Remote
from longstride.tools.servers.stdio import Stdio

MOST_TOOLS = 1000
PAUSE_AFTER_HANG = 300
_CLOSE_SECONDS = 3
# The SDK's words for what it reports as an error of the server's, though no answer came.
_HTTP_FAILED, _CUT_OFF = "Server returned an error response", ("SSE stream failed", "Failed to parse JSON response")
T = TypeVar("T")

# Left alone, the SDK's tracebacks would be printed over the user's terminal.
for _logger in ("mcp", "client"):
    logging.getLogger(_logger).addHandler(logging.NullHandler())


class Lost(ServerFault):
    """The request may have reached the server."""


class Connection:
    def __init__(self, name: str, server: Server, host: Host) -> None:
        self._name, self._server, self._host = name, server, host
        self._way = Remote(name, server, host) if server.url else Stdio(server, host)
        # To probe for a server with no handshake, as "auto" does first, ends many an older one that has one stream.
        self._mode = "auto" if server.url and server.type != "sse" else "legacy"
        self._holder: asyncio.Task[None] | None = None
        self._client: asyncio.Future[Client]
        self._closing, self._lock = asyncio.Event(), asyncio.Lock()
        self._hung: tuple[float, ServerFault] | None = None
        self.listed: dict[str, Listed] = {}
        self.instructions = ""

    async def tools(self, *, afresh: bool) -> dict[str, Listed]:
        async with self._lock:
            if self._hung and time.monotonic() < self._hung[0]:  # each search would wait for it again
                raise self._hung[1]
            if self._holder and (self._holder.done() or self._way.ended):
                await self.close()
            if afresh or not (self._holder and self.listed):
                began = time.monotonic()
                try:
                    self.listed = await self._bounded(self._list, self._server.start_timeout, "start_timeout")
                except ServerFault as fault:
                    if time.monotonic() - began >= self._server.start_timeout:
                        self._hung = (time.monotonic() + PAUSE_AFTER_HANG, fault)
                    await self.close()
                    raise
            return self.listed

    async def call(self, tool: str, arguments: dict[str, Any]) -> CallToolResult:
        send = partial(Client.call_tool, name=tool, arguments=arguments)
        try:
            return await self._bounded(send, self._server.timeout, "timeout")
        except Lost:
            await self.close()
            raise

    async def close(self) -> None:
        holder, self._holder = self._holder, None
        if holder:
            self._closing.set()
            if self._client.done():
                await asyncio.wait([holder], timeout=_CLOSE_SECONDS)
            holder.cancel()
            await asyncio.wait([holder], timeout=_CLOSE_SECONDS)

    async def _opened(self) -> Client:
        if not self._holder:
            self._client, self._closing = asyncio.get_running_loop().create_future(), asyncio.Event()
            self._client.add_done_callback(lambda it: it.exception())  # an interrupted turn never asks for it
            self._holder = asyncio.create_task(self._hold(self._client, self._closing))
        return await asyncio.shield(self._client)

    async def _hold(self, opened: asyncio.Future[Client], closing: asyncio.Event) -> None:
        """The SDK must be left by the task that entered it, and a connection outlives the turn that made it."""
        who = Implementation(name="longstride", version=VERSION)
        for mode in dict.fromkeys([self._mode, "auto"]):
            client = Client(self._way.open(), client_info=who, mode=mode, cache=None, validate_tool_results=False)
            try:
                async with client:
                    self._mode = mode
                    opened.set_result(client)
                    await closing.wait()
            except Exception as error:
                if not opened.done() and (mode == "auto" or not _is_an_answer(_first(error))):
                    opened.set_exception(error)
            if opened.done():
                return

    async def _list(self, client: Client) -> dict[str, Listed]:
        listed, cursor, asked = dict[str, Listed](), None, set[str | None]()
        self.instructions = client.instructions or ""
        while client.server_capabilities.tools is not None and cursor not in asked and len(listed) <= MOST_TOOLS:
            asked.add(cursor)
            try:
                page = await client.list_tools(cursor=cursor)
            except MCPError as error:
                if cursor == "" and _is_an_answer(error):  # a cursor like any other, but some mean the end by it
                    break
                raise
            for tool in page.tools:
                if re.fullmatch(r"[\w./:-]{1,128}", tool.name):  # a name is shown outside the marks of data
                    read_only = bool(tool.annotations and tool.annotations.read_only_hint)
                    description = valid(tool.description or tool.title or "")
                    listed[tool.name] = Listed(self._name, tool.name, description, tool.input_schema, read_only)
            cursor = page.next_cursor
        if len(listed) > MOST_TOOLS > len(self.listed):
            self._host.notice(f"The MCP server `{self._name}` has more than {MOST_TOOLS:,} tools. The rest are unused.")
        return dict(list(listed.items())[:MOST_TOOLS])

    async def _in_a_session(self, work: Callable[[Client], Awaitable[T]]) -> T:
        """A server that has forgotten our session has done nothing with the request, so a new session sends it."""
        client, holder = await self._opened(), self._holder
        try:
            return await work(client)
        except SessionNotFoundError:
            if self._holder is holder:
                await self.close()
            return await work(await self._opened())

    async def _bounded(self, work: Callable[[Client], Awaitable[T]], seconds: float, setting: str) -> T:
        try:
            async with asyncio.timeout(seconds) as deadline:
                return await self._in_a_session(work)
        except Exception as error:
            late = f"gave no answer in {seconds:g} s (its `{setting}`)" if deadline.expired() else None
            kind, what, said = (Lost, late, await self._way.last_words()) if late else await self._explain(error)
            fault = kind(f"The MCP server `{self._name}` {what}.", self._host.secrets.mask(valid(said)).strip())
            if kind is Lost or setting == "start_timeout" or not said:
                last = one_line(fault.said.rpartition("\n")[2], 200)
                self._host.notice(f"{fault} {last}".strip())
            raise fault from error
        finally:
            await self._way.learn_secrets()

    async def _explain(self, error: BaseException) -> tuple[type[ServerFault], str, str]:
        if isinstance(error := _first(error), ServerFault):
            return ServerFault, str(error), error.said
        if isinstance(error, Unset):
            return ServerFault, str(error), ""
        if any(isinstance(it, AuthorizationRequiredError) for it in (error, error.__cause__)):
            return ServerFault, f"needs a login: the user can run `stride login {self._name}`", ""
        if str(error) == _HTTP_FAILED and isinstance(self._way, Remote):
            status = self._way.status  # a gateway that gives up does not stop the server behind it
            return Lost if status >= 500 else ServerFault, "answered with an error", f"HTTP {status}"
        if _is_an_answer(error) and not str(error).startswith(_CUT_OFF):
            return ServerFault, "answered with an error", str(error)
        said = await self._way.last_words()
        cause = error.__cause__ or error
        return Lost, self._way.ended or "failed", said or str(cause) or type(cause).__name__


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _is_an_answer(error: BaseException) -> bool:
    return isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError | SessionNotFoundError)
