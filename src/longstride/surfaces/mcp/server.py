"""The protocol: listing the tools, and running a call with its progress and its cancellation."""

import asyncio
import itertools
import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import mcp_types as mcp
import msgspec
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError

from longstride.agent.ending import explain
from longstride.errors import StrideError, UsageError
from longstride.goals.visit import Move
from longstride.home import Home
from longstride.journal.store import Journal
from longstride.policy import config
from longstride.release import VERSION
from longstride.settings import Settings, nearest
from longstride.surfaces.mcp import proving, tools
from longstride.surfaces.mcp.calls import Caller, Discretion, must_be_sandboxed
from longstride.surfaces.mcp.claims import Claims
from longstride.surfaces.stdio import Stdio
from longstride.text import one_line
from longstride.workspace.place import Place

_BETWEEN_REPORTS = 10


async def serve(cwd: str | None, base: str | None, checkouts: str | None, flags: Mapping[str, Any]) -> int:
    place, folder = Place.find(cwd), Path(checkouts or tempfile.gettempdir()).expanduser().resolve()
    config.with_options(Settings(), flags, os.environ)  # a wrong flag is told now, and not at each call
    stdio = Stdio()
    with Journal(Home.find(os.environ)) as journal:
        calls = _Calls(journal, place, base, flags, Claims(journal, place, folder))
        server = Server(
            "longstride",
            version=VERSION,
            instructions=tools.INSTRUCTIONS,
            on_list_tools=_list_tools,
            on_call_tool=calls.call,
        )
        lines = (line.decode(errors="replace") async for line in stdio.lines())
        try:
            async with stdio_server(cast(Any, lines), cast(Any, stdio)) as (reading, writing):
                await server.run(reading, writing, server.create_initialization_options())
        finally:
            await calls.close()
    return 0


async def _list_tools(context: ServerRequestContext[Any], params: object) -> mcp.ListToolsResult:
    return mcp.ListToolsResult(
        tools=[
            mcp.Tool(
                name=name,
                description=tools.description(tool),
                input_schema=tools.schema(tool),
                output_schema=tools.schema(tool.gives),
                annotations=mcp.ToolAnnotations(
                    read_only_hint=tool.only_reads, destructive_hint=tool is tools.Verify, open_world_hint=False
                ),
            )
            for name, tool in tools.TOOLS.items()
        ]
    )


class _Calls:
    def __init__(
        self, journal: Journal, place: Place, base: str | None, flags: Mapping[str, Any], claims: Claims
    ) -> None:
        self._journal, self._place, self._base, self._flags, self._claims = journal, place, base, flags, claims
        self._tasks: set[asyncio.Task[tools.Answer]] = set()
        self._verifying = asyncio.Lock()
        self._discretion = Discretion()

    async def close(self) -> None:
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._claims.close()

    async def call(self, context: ServerRequestContext[Any], params: mcp.CallToolRequestParams) -> mcp.CallToolResult:
        if not (kind := tools.TOOLS.get(params.name)):
            name = one_line(params.name)
            raise MCPError(mcp.INVALID_PARAMS, f"There is no tool `{name}`{nearest(name, tools.TOOLS)}.")
        try:
            answer = await self._reporting(context, _parsed(kind, params))
        except (StrideError, OSError) as error:
            text = self._discretion.told(explain(error))
            return mcp.CallToolResult(content=[mcp.TextContent(text=text)], is_error=True)
        fields = self._discretion.told(msgspec.to_builtins(answer))
        text = msgspec.json.encode(fields).decode()
        return mcp.CallToolResult(content=[mcp.TextContent(text=text)], structured_content=fields)

    async def _reporting(self, context: ServerRequestContext[Any], asked: tools.Tool) -> tools.Answer:
        """The work has a task of its own, since the SDK would cancel its clean-up too."""
        doing, news = "starting", asyncio.Event()

        def progress(text: str) -> None:
            nonlocal doing
            if text != doing:
                doing = text
                news.set()

        client = context.session.client_params
        caller = Caller(one_line(client.client_info.name, 40) if client else "an agent", progress, self._discretion)
        self._tasks.add(task := asyncio.create_task(self._answer(asked, caller)))
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: news.set())
        try:
            for number in itertools.count(1):
                with suppress(TimeoutError):  # some clients wait for as long as they hear of progress
                    await asyncio.wait_for(news.wait(), _BETWEEN_REPORTS)
                if task.done():
                    break
                news.clear()
                await context.session.report_progress(number, message=self._discretion.told(doing))
            return task.result()
        finally:
            task.cancel()

    async def _answer(self, asked: tools.Tool, caller: Caller) -> tools.Answer:
        claims, root = self._claims, self._place.root
        settings = config.extensions(self._journal, root, os.environ)
        self._discretion.hide(check.command for check in settings.hidden_checks)
        match asked:
            case tools.Verify():
                must_be_sandboxed(config.with_options(settings, self._flags, os.environ), root)
                async with self._verifying:
                    verified = await proving.verify(asked, caller, self._place, self._base, self._flags)
                verified.notices += [f"This is of {root}. `goal_submit` proves {it}." for it in claims.checkouts]
                return verified
            case tools.GoalStatus(goal) | tools.GoalNext(goal):
                return claims.status(goal, only_ready=isinstance(asked, tools.GoalNext))
            case tools.GoalClaim():
                return await claims.claim(asked, caller)
            case tools.GoalSubmit(token, message):
                return await claims.move(token, Move("submit", message), caller)
            case tools.GoalAsk(token, question):
                return await claims.move(token, Move("ask", question), caller)
        assert isinstance(asked, tools.GoalRelease)
        why = asked.impossible.strip()
        move = Move("give up", f"The agent says that it cannot be done: {why}") if why else Move("release")
        return await claims.move(asked.token, move, caller)


def _parsed(kind: type[tools.Tool], params: mcp.CallToolRequestParams) -> tools.Tool:
    """Some models send every optional argument, as null, and one check with no list around it."""
    given = {key: it for key, it in (params.arguments or {}).items() if it is not None}
    if isinstance(given.get("checks"), str):
        given["checks"] = [given["checks"]]
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        takes = ", ".join(kind.__struct_fields__)
        raise UsageError(f"Bad arguments: {one_line(str(error), 200)}. `{params.name}` takes: {takes}.") from error
