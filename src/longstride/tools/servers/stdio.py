"""A server that is a program. The SDK's own transport would let it outlive our death, and take lines of any length."""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCMessage, jsonrpc_message_adapter

from longstride.policy import scripts
from longstride.settings import Server
from longstride.text import some, valid
from longstride.tools.servers import LONGEST_MESSAGE, TOO_LONG, Host, ServerFault
from longstride.workspace.programs import Program

_GRACE_SECONDS = 1


class Stdio:
    def __init__(self, server: Server, host: Host) -> None:
        self._server, self._host = server, host
        self._program: Program | None = None
        self._stray, self._broke = b"", ""

    @property
    def ended(self) -> str:
        """How, if it has."""
        if self._program and self._program.ended.done() and not self._broke:
            return f"ended with exit {self._program.ended.result()}"
        return self._broke

    async def last_words(self) -> str:
        if not self._program:
            return ""
        await self._program.wait(0.2)
        return self._program.errors.text().strip()[-1000:] or self._stray.decode(errors="replace")

    async def learn_secrets(self) -> None:
        """Its variables were learnt when it started."""

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        self._program, self._stray, self._broke = None, b"", ""
        loop, (command, variables) = asyncio.get_running_loop(), self._launch()
        (stdin, to_it), (from_it, output) = os.pipe(), os.pipe()
        reader = asyncio.StreamReader(LONGEST_MESSAGE)
        async with AsyncExitStack() as stack:
            with open(stdin, "rb"), open(output, "wb"):
                pipes = open(from_it, "rb", 0), open(to_it, "wb", 0)  # noqa: SIM115
                incoming, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipes[0])
                stack.callback(incoming.close)
                outgoing, _ = await loop.connect_write_pipe(asyncio.Protocol, pipes[1])
                stack.callback(outgoing.close)
                program = self._program = await self._host.programs.start(
                    command, variables, stdin=stdin, output=output
                )
            stack.callback(program.errors.close)
            stack.callback(program.kill)
            # A child of its may hold the pipe open, and we would wait for an answer that cannot come.
            program.ended.add_done_callback(lambda _: program.kill())
            heard, for_the_sdk = anyio.create_memory_object_stream[SessionMessage | Exception]()
            from_the_sdk, to_say = anyio.create_memory_object_stream[SessionMessage]()
            for pump in (self._listen(reader, heard), self._speak(to_say, outgoing, program)):
                stack.callback(asyncio.create_task(pump).cancel)
            with for_the_sdk, from_the_sdk:
                yield for_the_sdk, from_the_sdk
            outgoing.close()  # which is how the protocol asks a server to end
            await program.wait(_GRACE_SECONDS)

    def _launch(self) -> tuple[str, dict[str, str]]:
        server, host, root = self._server, self._host, self._host.place.root
        command = scripts.command_of(server, root, host.environ)
        if changed := scripts.unvouched(command, host.place, host.granted()):
            names = some(list(map(scripts.name_in, changed)))
            raise ServerFault(f"was not started, since {names} is not as the user trusted it. `stride trust` allows it")
        variables = {name: scripts.expanded(value, root, host.environ) for name, value in server.env.items()}
        for name, value in variables.items():
            host.secrets.consider(name, value, secret=False)
        return command, dict.fromkeys(scripts.ROOT_VARIABLES, str(root)) | variables

    async def _listen(self, reader: asyncio.StreamReader, heard: ObjectSendStream[SessionMessage | Exception]) -> None:
        async with heard:
            try:
                while line := await reader.readline():
                    if message := message_in(line):
                        await heard.send(SessionMessage(message))
                    else:
                        self._stray = line.strip()[:500] or self._stray
                        await asyncio.sleep(0)
            except ServerFault as fault:
                self._broke, self._stray = str(fault), line[:500]
            except ValueError:
                self._broke = TOO_LONG
            except (anyio.BrokenResourceError, OSError):
                pass

    async def _speak(
        self, to_say: ObjectReceiveStream[SessionMessage], pipe: asyncio.WriteTransport, program: Program
    ) -> None:
        with suppress(anyio.ClosedResourceError):
            async with to_say:
                async for it in to_say:
                    if pipe.get_write_buffer_size() > LONGEST_MESSAGE:
                        self._broke = "stopped reading"
                        program.kill()
                    elif not pipe.is_closing():
                        pipe.write(it.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")


def message_in(line: bytes) -> JSONRPCMessage | None:
    """`None` for a banner or a log, which many servers print. To skip an answer would be to wait for it in vain."""
    try:
        fields = json.loads(line.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        return None
    try:
        # JavaScript that cuts a text within an emoji leaves half of it, which the SDK refuses.
        return jsonrpc_message_adapter.validate_json(valid(json.dumps(fields, ensure_ascii=False)), by_name=False)
    except (ValueError, RecursionError) as error:
        if isinstance(fields, dict) and "jsonrpc" in fields and "method" not in fields and fields.get("id") is not None:
            raise ServerFault("gave an answer that is not the protocol's") from error
        return None
