"""The Language Server Protocol's framing, positions and requests, with no server."""

import asyncio
import re
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest
from fuzzing import bent, torn

from longstride.tools.code import languages, server
from longstride.tools.code.channel import Declined, Gone, next_body
from longstride.tools.code.protocol import Position, Text

FILE = Path("/work/a.py")


def bodies(stream, random):
    inbox = bytearray()
    while stream:
        inbox.extend(stream[: (cut := random.randint(1, 40))])
        stream = stream[cut:]
        yield from iter(lambda: next_body(inbox), None)


def test_messages_come_whole_however_they_are_cut_and_damage_is_noticed():
    random, faults = Random(1), set()
    sent = [b"{}", b"", '"é\r\n\r\nContent-Length: 1"'.encode()]
    heads = (b"Content-Length: %d", b"content-length:%d", b"Content-Type: a; charset=utf8\r\nContent-Length: %d")
    stream = b"".join(head % len(body) + b"\r\n\r\n" + body for head, body in zip(heads, sent, strict=True))
    assert all(list(bodies(stream, random)) == sent for _ in range(50))
    for it in [b"Content-Length: 99999999\r\n\r\n", *(torn(stream, random) for _ in range(300))]:
        try:
            assert all(body in it for body in bodies(it, random))
        except Gone as fault:
            faults.add(str(fault))
    assert faults == {"sent a message of more than 16 MB", "wrote something that is not the protocol"}


def test_positions_count_utf_16_units_and_stop_at_a_line_s_end():
    random = Random(2)
    for _ in range(300):
        text = Text("".join(random.choices(["a", "é", "😀", "\udcff", "\u2028", "\r", "\n", "\r\n"], k=8)))
        parts, start = [*re.split(r"(\r\n|\r|\n)", text.sent), ""], 0
        for number, (line, end) in enumerate(zip(parts[::2], parts[1::2], strict=True)):
            for column in range(len(line) + 1):
                position = Position(number, len(line[:column].encode("utf-16-le")) // 2)
                assert (text.position(start + column), text.offset(position)) == (position, start + column)
            assert (text.line(number), text.offset(Position(number, 2**70))) == (line, start + len(line))
            start += len(line + end)


class Line:
    """In place of the channel to a server with these `capabilities`."""

    received = 0

    def __init__(self, capabilities):
        self.capabilities, self.sent = capabilities, []
        self.send = self.sent.append

    async def ask(self, *_):
        return {"result": {"capabilities": self.capabilities}}

    def answered(self, *_):
        pass


def started(monkeypatch, **capabilities):
    line = Line(capabilities)
    monkeypatch.setattr(server, "Channel", lambda *given: setattr(line, "hear", given[-1]) or line)
    asyncio.run((it := server.Server(None, "", languages.named("python"), FILE.parent, None, "/bin/py")).start())
    it.show(FILE, Text("old"))
    return it, line


@pytest.mark.parametrize(
    ("sync", "texts"),
    [(2, [None]), ({"save": {}}, [None]), ({"save": {"includeText": True}}, ["new"]), ({"change": 1}, [])],
)
def test_a_save_is_told_as_the_server_asks(monkeypatch, sync, texts):
    it, line = started(monkeypatch, textDocumentSync=sync)
    it.show(FILE, Text("new"))
    assert [it["params"].get("text") for it in line.sent if it["method"] == "textDocument/didSave"] == texts


def test_every_request_of_a_server_is_answered_whatever_it_holds(monkeypatch):
    (_, line), random = started(monkeypatch), Random(3)
    sections = {"items": [{"section": "python.pythonPath"}, {"section": "other.x"}, {"scopeUri": "file:///"}]}
    line.hear({"id": 1, "method": "workspace/configuration", "params": sections})
    assert line.sent[-1]["result"] == ["/bin/py", None, {"python": {"pythonPath": "/bin/py"}}]
    at = {"line": 0, "character": 0}
    errors = {"uri": FILE.as_uri(), "diagnostics": [{"range": {"start": at, "end": at}, "message": "no"}]}
    samples = [
        {"id": 1, "method": "workspace/configuration", "params": sections},
        {"id": "a", "method": "workspace/applyEdit", "params": {}},
        {"method": "textDocument/publishDiagnostics", "params": errors},
        {"method": "$/progress", "params": {"token": 1, "value": {"kind": "begin"}}},
    ]
    for message in (bent(it, random) for it in samples * 300):
        line.sent.clear()
        if isinstance(message, dict):
            with suppress(Declined):
                line.hear(message)
            is_request = "id" in message and isinstance(message.get("method"), str)
            assert [it["id"] for it in line.sent] == [message.get("id")] * is_request
