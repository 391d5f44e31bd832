"""The MCP client alone, against servers that keep to the letter of the protocol, or break it."""

import asyncio
import gzip
import json
import sys
import threading
from contextlib import asynccontextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random

import pytest
from fuzzing import damaged

from longstride.home import Home
from longstride.policy.secrets import Secrets
from longstride.settings import server_from
from longstride.tools.servers import LONGEST_MESSAGE, Host, ServerFault, Servers
from longstride.workspace.place import Place
from longstride.workspace.programs import Programs

pytestmark = pytest.mark.xdist_group("sdk")

HELLO = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "x", "version": "1"}}
FRESH = {"resultType": "complete", "ttlMs": 0, "cacheScope": "public"}
# It gives the answer for a method and its cursor or tool, and ends at any other request.
BY_TABLE = """
import json, sys
for request in map(json.loads, sys.stdin):
    about = request.get("params", {})
    if "id" in request:
        answer = json.loads(sys.argv[1])[f"{request['method']} {about.get('name', about.get('cursor'))}"]
        answer and print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
    elif request["method"] == "notifications/cancelled":
        open("cancelled", "w")
"""
REFUSAL = {"error": {"code": -32602, "message": "No"}}


def page(*names, **more):
    return {"result": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names], **more}}


def saying(text):
    return {"result": {"content": [{"type": "text", "text": text}]}}


@asynccontextmanager
async def connected(project, **declared):
    programs, home = Programs(project.env, project.root), Home.find(project.env)
    host = Host(Place.find(project.root), home, project.env, Secrets({}, []), programs, list, print)
    servers = Servers({"it": server_from("it", declared)}, host)
    try:
        yield list(await servers.tools("it")), servers.connections["it"]
    finally:
        await servers.close()
        await programs.close()


def by_table(project, table, **more):
    return connected(project, command=sys.executable, args=["-IS", "-c", BY_TABLE, json.dumps(table)], **more)


async def outcome(connection, tool):
    try:
        return (await connection.call(tool, {})).content[0].text
    except ServerFault as fault:
        return f"{type(fault).__name__}: {fault} {fault.said}"


@pytest.mark.parametrize(
    ("table", "names"),
    [
        ({"tools/list None": page("a", nextCursor=""), "tools/list ": page("b")}, ["a", "b"]),
        ({"tools/list None": page("a", nextCursor=""), "tools/list ": REFUSAL}, ["a"]),
        ({"tools/list None": page("a", nextCursor="x"), "tools/list x": page("b", nextCursor="x")}, ["a", "b"]),
        (
            {
                "initialize None": REFUSAL,
                "server/discover None": {"result": HELLO | FRESH | {"supportedVersions": ["2026-07-28"]}},
                "tools/list None": page("a", **FRESH),
            },
            ["a"],
        ),
    ],
    ids=["an empty cursor", "an empty cursor as the end", "a circle", "no handshake"],
)
def test_tools_are_listed_in_either_era_and_past_any_cursor(project, table, names):
    async def story():
        async with by_table(project, {"initialize None": {"result": HELLO}} | table) as (listed, _):
            assert listed == names

    asyncio.run(story())


def test_an_answer_that_the_sdk_cannot_read_is_not_waited_for(project):
    table = {"initialize None": {"result": HELLO}, "tools/list None": page("cut", "odd")}
    table |= {"tools/call cut": saying("half \ud83d"), "tools/call odd": {"error": "in plain words"}}

    async def story():
        async with by_table(project, table) as (_, connection):
            assert await outcome(connection, "cut") == "half \ufffd"
            told = await outcome(connection, "odd")
            assert told.startswith("Lost: The MCP server `it` gave an answer that is not") and "plain words" in told

    asyncio.run(story())


def test_a_call_that_runs_out_of_time_is_cancelled_at_the_server(project):
    table = {"initialize None": {"result": HELLO}, "tools/list None": page("slow"), "tools/call slow": None}

    async def story():
        async with by_table(project, table, timeout=0.1) as (_, connection):
            assert "gave no answer in 0.1 s" in await outcome(connection, "slow")

    asyncio.run(story())
    assert project.has("cancelled")


def test_any_line_is_a_message_a_fault_or_skipped():
    from longstride.tools.servers.stdio import message_in

    random, kinds = Random(1), set()
    samples = [saying("é") | {"id": 1}, REFUSAL | {"id": "a"}, {"method": "ping", "id": 2, "params": {}}]
    for line in [b"[" * 10**5, *(damaged({"jsonrpc": "2.0"} | it, random) for it in samples * 300)]:
        try:
            kinds.add(bool(message_in(line)))
        except ServerFault:
            kinds.add("fault")
    assert kinds == {True, False, "fault"}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        tool = request.get("params", {}).get("name")
        answer = {"jsonrpc": "2.0", "id": request.get("id")}
        if request["method"] == "initialize":
            server.session = f"{server.session}+"
            self.reply(200, json.dumps(answer | {"result": HELLO}).encode())
        elif self.headers["Mcp-Session-Id"] != server.session:
            self.reply(404)
        elif tool == "large":
            event = f"data: {json.dumps(answer | saying('x' * 2**21))}\n\n"
            self.reply(200, event.encode(), {"Content-Type": "text/event-stream"})
        elif tool == "endless":
            self.reply(200, gzip.compress(bytes(LONGEST_MESSAGE + 1), 1), {"Content-Encoding": "gzip"})
        elif tool and tool.isdigit():
            self.reply(int(tool))
        else:
            body = json.dumps(answer | (saying(server.session) if tool else page("a"))).encode()
            self.reply(200 if "id" in request else 202, gzip.compress(body), {"Content-Encoding": "gzip"})

    def reply(self, status, body=b"", headers={}):  # noqa: B006
        self.send_response(status)
        for pair in ({"Content-Type": "application/json", "Mcp-Session-Id": self.server.session} | headers).items():
            self.send_header(*pair)
        with suppress(OSError):
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def test_over_http_sizes_are_bounded_a_lost_session_is_renewed_and_a_gateway_s_failure_is_unknown(project):
    told = ": The MCP server `it` answered with an error. "

    async def story(server):
        async with connected(project, url=f"http://127.0.0.1:{server.server_port}/") as (_, connection):
            assert len(await outcome(connection, "large")) == 2**21
            server.session = "restarted"
            assert await outcome(connection, "session") == "restarted+"
            assert await outcome(connection, "403") == "ServerFault" + told + "HTTP 403"
            assert await outcome(connection, "504") == "Lost" + told + "HTTP 504"
            assert (await outcome(connection, "endless")).startswith("Lost: The MCP server `it` failed. It sent a mess")

    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.session = "first"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            asyncio.run(story(server))
        finally:
            server.shutdown()
