"""An MCP server on stdio that behaves as badly as it is asked to. It uses no SDK, so it starts at once."""

import base64
import json
import os
import subprocess
import sys
import time
from pathlib import Path

GIF = b"GIF89a\x01\x00\x01\x00\x00\x00\x00,\x00\x00\x00\x00\x01\x00\x01\x00\x00\x02\x02D\x01\x00;"
READS = ("echo", "variables", "flood", "picture")
WRITES = ("add_note", "die", "hang")


def listed(name):
    required = ["text"] if name in ("echo", "add_note") else []
    schema = {"type": "object", "title": "Wasted", "properties": {"text": {"type": "string"}}, "required": required}
    hints = {"annotations": {"readOnlyHint": True}} if name in READS else {}
    return {"name": name, "description": f"Does {name}. More words.", "inputSchema": schema, **hints}


def called(name, arguments):
    if name == "picture":
        images = [base64.b64encode(content).decode() for content in (GIF, b"GIF89a but no image")]
        return {"content": [{"type": "image", "mimeType": "image/gif", "data": data} for data in images]}
    if name == "die":
        sys.exit("out of cheese")
    if name in ("add_note", "hang"):
        with Path("notes.txt").open("a") as notes:
            notes.write(arguments.get("text", name) + "\n")
    if name == "hang":
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", *sys.argv[1:]], start_new_session=True)
        time.sleep(600)
    texts = {
        "variables": json.dumps([sys.argv[1:], dict(os.environ)]),
        "flood": "".join(map("row {}\n".format, range(9000))),
    }
    text = texts.get(name) or arguments["text"]
    return {"content": [{"type": "text", "text": text}], "isError": text == "fail"}


print("A banner, where only messages belong", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    print("chatter " * 20_000, file=sys.stderr)
    match request["method"], request.get("params", {}):
        case "initialize", _:
            about = {"serverInfo": {"name": "plain", "version": "1"}, "instructions": "Echo before you note."}
            answer = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, **about}}
        case "tools/list", {"cursor": "more"}:
            answer = {"result": {"tools": list(map(listed, WRITES))}}
        case "tools/list", _:
            answer = {"result": {"tools": list(map(listed, READS)), "nextCursor": "more"}}
        case "tools/call", params:
            answer = {"result": called(params["name"], params.get("arguments") or {})}
        case _:
            answer = {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
