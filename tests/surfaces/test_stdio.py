"""`stride acp` and `stride mcp`, line by line: what no SDK's client would send."""

import asyncio
import json
import os
import subprocess
import sys
from random import Random

from fuzzing import bent, damaged

from longstride.testing import shell

ECHO = """
import asyncio
from longstride.surfaces import stdio
async def main(it):
    async for line in it.lines():
        await it.write(line.decode())
stdio.LONGEST_LINE = 2**20
asyncio.run(main(stdio.Stdio()))
"""


def test_a_line_that_is_too_long_is_refused_under_its_id_and_the_next_is_read():
    large = {"params": {"id": 9, "text": "x" * 2**21}}
    sent = [{"jsonrpc": "2.0", "id": 1} | large, large | {"jsonrpc": "2.0", "id": "b"}, large, *[{"id": 4}] * 1500]
    lines = "".join(f"{json.dumps(it)}\n" for it in sent)
    done = subprocess.run([sys.executable, "-c", ECHO], input=lines, capture_output=True, text=True, check=True)
    answers = list(map(json.loads, done.stdout.splitlines()))
    assert [it["id"] for it in answers[:3]] == [1, "b", None] and answers[3:] == sent[3:]
    assert answers[0]["error"] == {"code": -32600, "message": "A message can have 1 MiB. Send less."}


class Client:
    """In place of standard input and output."""

    def __init__(self):
        self.said, self.heard = asyncio.Queue(), asyncio.Queue()

    async def lines(self):
        while line := await self.said.get():
            yield line

    async def write(self, text):
        self.heard.put_nowait(json.loads(text))

    def send(self, **message):
        self.said.put_nowait(json.dumps({"jsonrpc": "2.0", **message}).encode())

    async def next(self, **wanted):
        async with asyncio.timeout(60):
            while not wanted.items() <= (message := await self.heard.get()).items():
                pass
        return message


def editing(project, monkeypatch, story):
    from longstride.surfaces.acp import agent

    async def play():
        monkeypatch.setattr(agent, "Stdio", lambda: client)
        serving = asyncio.create_task(agent.serve({"mode": "ask", "no_check": True}))
        try:
            client.send(id="new", method="session/new", params={"cwd": str(project.root), "mcpServers": []})
            await story(client, (await client.next(id="new"))["result"]["sessionId"])
        finally:
            client.said.put_nowait(b"")
            await serving

    client = Client()
    monkeypatch.setattr(os, "environ", project.env)
    asyncio.run(play())


def prompt(session, *blocks):
    return {"method": "session/prompt", "params": {"sessionId": session, "prompt": list(blocks)}}


def test_an_editor_s_odd_error_ends_only_the_turn_and_a_cancel_reaches_a_prompt_that_waits(project, monkeypatch):
    async def story(client, session):
        cancel = {"method": "session/cancel", "params": {"sessionId": session}}
        project.model.script(shell("touch made"))
        client.send(id=1, **prompt(session, {"type": "text", "text": "Work"}))
        client.send(id=(await client.next(method="session/request_permission"))["id"], error="no")
        assert (await client.next(id=1))["result"]["_meta"]["longstride"]["outcome"] == "waiting"
        go_on = prompt(session, {"type": "text", "text": "/continue"})
        client.send(id=2, **go_on)
        await client.next(method="session/request_permission")
        for message in (cancel, go_on | {"id": 3}, cancel):
            client.send(**message)
        assert (await client.next(id=3))["result"]["stopReason"] == "cancelled"

    editing(project, monkeypatch, story)


def test_every_damaged_request_of_an_editor_gets_a_result_or_a_plain_error(project, monkeypatch, caplog):
    caplog.set_level("CRITICAL", "acp")  # its log would quote lone surrogates, which xdist cannot pass on

    async def story(client, session):
        random, root, ours = Random(1), str(project.root), {"sessionId": session}
        blocks = [
            {"type": "text", "text": "/nothing"},
            {"type": "resource_link", "name": "a", "uri": f"file://{root}/a.png#L1"},
            {"type": "resource", "resource": {"uri": "file:///a", "text": "b"}},
            {"type": "audio", "mimeType": "audio/wav", "data": ""},
        ]
        server = {"name": "a", "command": "true", "args": [], "env": [{"name": "A", "value": "b"}]}
        samples = [
            prompt(session, *blocks),
            {"method": "initialize", "params": {"protocolVersion": 1, "clientCapabilities": {"auth": {}}}},
            {"method": "session/list", "params": {"cwd": root, "cursor": "a"}},
            {"method": "session/load", "params": {"sessionId": "a", "cwd": root, "mcpServers": [server]}},
            {"method": "session/new", "params": {"cwd": root, "mcpServers": [server], "additionalDirectories": [root]}},
            {"method": "session/set_mode", "params": ours | {"modeId": "ask"}},
            {"method": "session/set_config_option", "params": ours | {"configId": "effort", "value": "low"}},
        ]
        for number, sample in enumerate(samples * 20):
            client.said.put_nowait(damaged(sample, random))
            client.send(id=number, **sample | {"params": bent(sample["params"], random)})
            answer = await client.next(id=number)
            assert "result" in answer or answer["error"]["message"] != "Internal error", (sample, answer)

    editing(project, monkeypatch, story)
