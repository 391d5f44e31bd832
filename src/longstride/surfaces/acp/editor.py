"""The line to the editor."""

import asyncio
import json
import logging
from collections.abc import Callable
from typing import Any

from acp import RequestError
from acp import schema as acp
from acp.agent.connection import AgentSideConnection

from longstride.surfaces.acp.telling import Update
from longstride.surfaces.stdio import Stdio


class Editor:
    """It is the connection's transport too, and so knows when a response has gone."""

    connection: AgentSideConnection

    def __init__(self, stdio: Stdio) -> None:
        self._stdio, self._lines = stdio, stdio.lines()
        self.capabilities = acp.ClientCapabilities()
        self.once_known: dict[str, Callable[[], None]] = {}
        """For each new session, what must wait until the editor has its id."""
        self._updates: asyncio.Queue[tuple[str, Update]] = asyncio.Queue()

    @property
    def takes_forms(self) -> bool:
        return bool(self.capabilities.elicitation and self.capabilities.elicitation.form is not None)

    def tell(self, session: str, update: Update) -> None:
        self._updates.put_nowait((session, update))

    async def flush(self) -> None:
        """Until all that was told so far has gone, whatever other sessions tell meanwhile."""
        self._updates.put_nowait(("", gone := asyncio.Event()))
        await gone.wait()

    async def deliver(self) -> None:
        while True:
            session, update = await self._updates.get()
            try:
                if isinstance(update, asyncio.Event):
                    update.set()
                else:
                    update = await asyncio.to_thread(update) if callable(update) else update
                    await self.connection.session_update(session, update)
            except ConnectionError:
                pass
            except Exception:  # one update that cannot be made must not hold up every turn's end
                logging.exception("An update was not sent")

    async def send(self, message: dict[str, Any]) -> None:
        await self._stdio.write(json.dumps(message, ensure_ascii=False, separators=(",", ":"), default=str) + "\n")
        result = message.get("result")
        if isinstance(result, dict) and (then := self.once_known.pop(result.get("sessionId", ""), None)):
            then()

    async def receive(self) -> dict[str, Any] | None:
        async for line in self._lines:
            try:
                if isinstance(message := json.loads(line), dict):
                    if not isinstance(message.get("error", {}), dict):  # which would end the SDK's loop
                        message["error"] = {}
                    return message
                error = RequestError.invalid_request()
            except (ValueError, RecursionError):
                error = RequestError.parse_error()
            await self.send({"jsonrpc": "2.0", "id": None, "error": error.to_error_obj()})
        return None

    async def close(self) -> None:
        """The process ends with the connection."""
