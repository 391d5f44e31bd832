"""A language server for files of words: `bad` is an error, and `fun NAME` a declaration. It only pushes its errors.

Words in a file set it off: HANG, DIE, FLOOD and BABBLE; WAIT, until the file `go` is there.
"""

import json
import os
import re
import sys
import time
from pathlib import Path

texts = {}


def send(**message):
    body = json.dumps(message).encode()
    sys.stdout.buffer.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
    sys.stdout.flush()


def span(line, start=0, end=0, last=None):
    return {"start": {"line": line, "character": start}, "end": {"line": last or line, "character": end}}


def found(pattern, uri):
    for number, line in enumerate(texts[uri].split("\n")):
        yield from ((it, span(number, *it.span(1))) for it in re.finditer(pattern, line))


def check(uri, version):
    text = texts[uri]
    if "DIE" in text:
        sys.exit("out of luck")
    if "BABBLE" in text:
        print("x" * 10_000, flush=True)
    while "HANG" in text or ("WAIT" in text and not os.path.exists("go")):
        time.sleep(0.02)
    while "FLOOD" in text:
        sys.stdout.buffer.write(b'Content-Length: 14\r\n\r\n{"method":"x"}' * 1000)
    errors = [{"range": at, "message": f"no {it[1]}"} for it, at in found(r"(bad\w*)", uri)]
    errors += [{"range": at, "message": "a warning", "severity": 2} for _, at in found("(meh)", uri)]
    if "WRITE" in text:
        try:
            Path("written").touch()
        except OSError:
            errors.append({"range": span(0), "message": "cannot write"})
    send(method="textDocument/publishDiagnostics", params={"uri": uri, "version": version, "diagnostics": errors})


def rename(uri, position, new):
    """Whole files, with their line ends lost. Two new names also change a file that is out of bounds."""
    [old] = (it[1] for it, at in found(r"(\w+)", uri) if at["start"] == position)
    changes = {
        uri: [{"range": span(0, last=text.count("\n") + 1), "newText": text.replace(old, new).replace("\r", "")}]
        for uri, text in texts.items()
        if old in text
    }
    if target := {"to_outside": "../outside.w", "to_hook": ".git/hooks/w.w"}.get(new):
        changes[Path(target).resolve().as_uri()] = [{"range": span(0), "newText": new}]
    return {"changes": changes}


while header := sys.stdin.buffer.readline():
    sys.stdin.buffer.readline()
    message = json.loads(sys.stdin.buffer.read(int(header.split(b":")[1])))
    method, params, result = message.get("method"), message.get("params", {}), None
    document = params.get("textDocument", {})
    if method == "initialize":
        result = {"capabilities": {}}
    elif method in ("textDocument/didOpen", "textDocument/didChange"):
        texts[document["uri"]] = params.get("contentChanges", [document])[0]["text"]
        check(document["uri"], document["version"])
    elif method == "textDocument/documentSymbol":
        places = found(r"fun (\w+)", document["uri"])
        result = [{"name": it[1], "kind": 12, "location": {"uri": document["uri"], "range": at}} for it, at in places]
    elif method == "textDocument/rename":
        result = rename(document["uri"], params["position"], params["newName"])
    if "id" in message:
        send(id=message["id"], result=result)
