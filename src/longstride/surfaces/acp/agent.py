"""The protocol's methods. The SDK finds each by its name."""

import asyncio
import functools
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from acp import PROTOCOL_VERSION, RequestError
from acp import schema as acp
from acp.agent.connection import AgentSideConnection

from longstride.agent.catalogue import find, listing
from longstride.agent.ending import explain
from longstride.agent.result import Result
from longstride.errors import StrideError, UsageError
from longstride.home import Home
from longstride.journal import events as ev
from longstride.journal.records import Outcome
from longstride.journal.store import Journal
from longstride.models.choice import NoModel
from longstride.models.keys import NoKey
from longstride.policy import config
from longstride.release import VERSION
from longstride.settings import Server, Settings, server_from
from longstride.surfaces.acp import calls, commands, prompts
from longstride.surfaces.acp.editor import Editor
from longstride.surfaces.acp.telling import in_an_editor
from longstride.surfaces.acp.thread import Thread
from longstride.surfaces.stdio import Stdio
from longstride.text import one_line
from longstride.workspace.place import Place

P = ParamSpec("P")
T = TypeVar("T")
_PAGE = 100
_NEEDS_LOGIN, _NOT_FOUND, _WRONG_USE, _FAULT = -32000, -32002, -32602, -32603
_CANCELLED = acp.PromptResponse(stop_reason="cancelled", field_meta={"longstride": {"outcome": Outcome.CANCELLED}})


async def serve(flags: Mapping[str, Any]) -> int:
    config.with_options(Settings(), flags, os.environ)  # a wrong flag is told now, and not with each session
    editor = Editor(Stdio())
    agent = Agent(editor, flags)
    editor.connection = AgentSideConnection(cast(Any, agent), editor, listening=False)
    delivering = asyncio.create_task(editor.deliver())
    try:
        await editor.connection.listen()
    finally:
        await asyncio.gather(*(it.close() for it in agent.threads.values()))
        await editor.flush()
        await editor.connection.close()
        delivering.cancel()
    return 0


def _explained(method: Callable[P, Awaitable[T]]) -> Callable[P, Awaitable[T]]:
    """Editors show an error's message, and little else of it."""

    @functools.wraps(method)
    async def explained(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await method(*args, **kwargs)
        except (NoModel, NoKey) as error:
            raise RequestError(_NEEDS_LOGIN, explain(error)) from error
        except (StrideError, OSError) as error:
            code = _WRONG_USE if isinstance(error, UsageError) else _FAULT
            raise RequestError(code, in_an_editor(explain(error))) from error

    return explained


class Agent:
    def __init__(self, editor: Editor, flags: Mapping[str, Any]) -> None:
        self._editor, self._flags = editor, flags
        self.threads: dict[str, Thread] = {}

    async def initialize(
        self, protocol_version: int, client_capabilities: acp.ClientCapabilities | None = None, **_: Any
    ) -> acp.InitializeResponse:
        self._editor.capabilities = offered = client_capabilities or acp.ClientCapabilities()
        login = acp.TerminalAuthMethod(
            id="login", name="Set up a model", description="Opens the app. Type /login, then /quit.", args=["--login"]
        )
        return acp.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_info=acp.Implementation(name="longstride", title="Longstride", version=VERSION),
            auth_methods=[login] if offered.auth and offered.auth.terminal else [],
            agent_capabilities=acp.AgentCapabilities(
                load_session=True,
                prompt_capabilities=acp.PromptCapabilities(image=True, embedded_context=True),
                mcp_capabilities=acp.McpCapabilities(http=True, sse=True),
                session_capabilities=acp.SessionCapabilities(
                    list=acp.SessionListCapabilities(),
                    resume=acp.SessionResumeCapabilities(),
                    close=acp.SessionCloseCapabilities(),
                    additional_directories=acp.SessionAdditionalDirectoriesCapabilities(),
                ),
            ),
        )

    @_explained
    async def new_session(self, cwd: str, **given: Any) -> acp.NewSessionResponse:
        thread = await self._open(None, cwd, given)
        self._editor.once_known[thread.id] = functools.partial(_greet, thread)
        return acp.NewSessionResponse(session_id=thread.id, modes=thread.modes, config_options=thread.choices)

    @_explained
    async def load_session(self, cwd: str, session_id: str, **given: Any) -> acp.LoadSessionResponse:
        thread = await self._open(session_id, cwd, given)
        thread.telling.replay(thread.sitting.entries)
        _greet(thread)
        await self._editor.flush()
        return acp.LoadSessionResponse(modes=thread.modes, config_options=thread.choices)

    @_explained
    async def resume_session(self, session_id: str, cwd: str, **given: Any) -> acp.ResumeSessionResponse:
        _greet(thread := await self._open(session_id, cwd, given))
        return acp.ResumeSessionResponse(modes=thread.modes, config_options=thread.choices)

    @_explained
    async def close_session(self, session_id: str, **_: Any) -> None:
        await self.threads.pop(self._thread(session_id).id).close()

    @_explained
    async def list_sessions(self, cwd: str | None = None, cursor: str | None = None, **_: Any) -> Any:
        with Journal(Home.find(os.environ)) as journal:
            found = [it for it in listing(journal, Place.find(_absolute(cwd)).root if cwd else None) if not it.goal]
            ids = [it.session for it in found]
            if cursor and cursor not in ids:
                raise UsageError("That cursor is of no list of sessions. Ask again without it.")
            rest, sessions = found[ids.index(cursor) if cursor else 0 :], []
            for it in rest[:_PAGE]:
                [(_at, started)], last = journal.read(it.session, ev.SessionStarted), journal.last(it.session)
                assert isinstance(started, ev.SessionStarted) and last
                title, when = calls.subject(it.task), datetime.fromtimestamp(last.at, UTC).isoformat()
                sessions.append(acp.SessionInfo(session_id=it.session, cwd=started.cwd, title=title, updated_at=when))
        return acp.ListSessionsResponse(sessions=sessions, next_cursor=rest[_PAGE].session if rest[_PAGE:] else None)

    @_explained
    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        self._thread(session_id).set_mode(mode_id)

    @_explained
    async def set_config_option(self, config_id: str, session_id: str, value: str | bool, **_: Any) -> Any:
        thread = self._thread(session_id)
        if config_id == "mode":
            thread.set_mode(str(value))
        elif config_id == "effort":
            thread.sitting.configure({"effort": None if value == "default" else value})
        else:
            raise UsageError(f"There is no option {one_line(config_id)!r}. The options are mode and effort.")
        return acp.SetSessionConfigOptionResponse(config_options=thread.choices)

    @_explained
    async def prompt(self, session_id: str, prompt: Sequence[prompts.Block], **_: Any) -> acp.PromptResponse:
        """During work it steers, and is answered when that work ends."""
        thread = self._thread(session_id)
        interruptions = thread.interruptions
        while thread.work and (thread.work is thread.interrupted or thread.work.done()):
            await asyncio.wait([thread.work])
            await asyncio.sleep(0)
        if thread.interruptions > interruptions:
            return _CANCELLED
        said = prompts.read(prompt, thread.sitting.place, thread.sitting.journal.blobs)
        if not (work := thread.work):
            work = thread.begin(commands.carry_out(thread, said))
        elif commands.named(thread, said):
            raise UsageError("A command has to wait until the work stops.")
        else:
            thread.steer(said.text, said.images)
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError:
            thread.interrupt()
            raise
        if work.cancelled():
            thread.telling.abandon("It was interrupted.")
        commands.announce(thread)
        await self._editor.flush()
        if work.cancelled() or work is thread.interrupted:
            return _CANCELLED
        return _response(work.result())

    async def cancel(self, session_id: str, **_: Any) -> None:
        if thread := self.threads.get(session_id):
            thread.interrupt()

    def _thread(self, id: str) -> Thread:
        if id not in self.threads or self.threads[id].lost:
            raise RequestError(_NOT_FOUND, f"No session {one_line(id)!r} is open here. Load it first.")
        return self.threads[id]

    async def _open(self, id: str | None, cwd: str, given: Mapping[str, Any]) -> Thread:
        root, options = Place.find(_absolute(cwd)).root, dict(self._flags)
        if folders := given.get("additional_directories"):
            options["add_dirs"] = [*options.get("add_dirs", ()), *map(_absolute, folders)]
        servers, faults = _servers(given.get("mcp_servers") or ())
        if id is not None:
            _must_be_of(id, root)
            if earlier := self.threads.pop(id, None):
                await earlier.close()
        thread = Thread(self._editor, cwd, servers)
        await thread.open(id, options)
        for fault in faults:
            thread.notice(fault)
        self.threads[thread.id] = thread
        return thread


def _greet(thread: Thread) -> None:
    commands.announce(thread)
    thread.greet()


def _absolute(folder: str) -> str:
    if not os.path.isabs(folder) or "\0" in folder:
        raise UsageError(f"{one_line(folder)!r} is not an absolute path, which the protocol asks for.")
    return folder


def _must_be_of(id: str, root: Path) -> None:
    with Journal(Home.find(os.environ)) as journal:
        try:
            stream = find(journal, id, root)
        except UsageError as error:
            raise RequestError(_NOT_FOUND, f"{error} A session is kept from its first message on.") from error
    if stream.id != id:
        raise RequestError(_NOT_FOUND, f"There is no session {id!r}. Give all of its id, {stream.id}.")
    if stream.root != str(root):
        raise UsageError(f"Session {id} works in {stream.root}. Open that folder to go on with it.")


def _servers(given: Sequence[Any]) -> tuple[dict[str, Server], list[str]]:
    """One that cannot be used stops nothing else."""
    servers, faults = {}, []
    for it in given:
        values: dict[str, Any] = {"type": getattr(it, "type", "stdio")}
        if isinstance(it, acp.McpServerStdio):
            values |= {"command": it.command, "args": it.args, "env": {each.name: each.value for each in it.env}}
        elif isinstance(it, acp.HttpMcpServer | acp.SseMcpServer):
            values |= {"url": it.url, "headers": {each.name: each.value for each in it.headers}}
        try:
            servers[it.name] = server_from(it.name, values)
        except ValueError as error:
            faults.append(f"An MCP server of the editor is not used: {one_line(str(error), 200)}.")
    return servers, faults


def _response(result: Result | None) -> acp.PromptResponse:
    """The protocol has no stop reason for work that failed. The turn's last message says so, and `_meta` does."""
    if not result:
        return acp.PromptResponse(stop_reason="end_turn")
    if result.outcome is Outcome.ERROR:
        raise RequestError(_FAULT, in_an_editor(result.reason or "The run failed."), _meta(result))
    reason: acp.StopReason = "cancelled" if result.outcome is Outcome.CANCELLED else "end_turn"
    if result.outcome is Outcome.OUT_OF_BUDGET:
        reason = "max_tokens" if "--max-tokens" in (result.reason or "") else "max_turn_requests"
    return acp.PromptResponse(stop_reason=reason, field_meta=_meta(result))


def _meta(result: Result) -> dict[str, Any]:
    return {"longstride": {name: getattr(result, name) for name in ("outcome", "reason", "changed", "checks")}}
