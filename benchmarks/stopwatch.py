"""Timing any agent from outside: when its requests reach a model, and what its processes hold. Linux only."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path

_FORKED = 0x40


def tree_megabytes(pid):
    """Resident memory of a process and all below it. A fork that has not yet run a program shares its parent's."""
    total = 0.0
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        supervised = b"inside.launch" in Path(f"/proc/{pid}/cmdline").read_bytes()
        total += int(fields[21]) * os.sysconf("SC_PAGESIZE") / 2**20 * (supervised or not int(fields[6]) & _FORKED)
        for task in Path(f"/proc/{pid}/task").iterdir():
            total += sum(map(tree_megabytes, (task / "children").read_text().split()))
    return total


class _Model(ThreadingHTTPServer):
    """It parses no request, so that its own time does not grow with the history."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.calls, self.arrivals, self.thinking, self.served, self.latest = [], [], 0.0, 0, b""
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, *_):
        if not isinstance(sys.exception(), ConnectionError):
            raise


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1

    def log_message(self, *_):
        pass

    def do_GET(self):
        self._send(404, "text/plain", "")

    def do_POST(self):
        model, arrived = self.server, time.monotonic()
        body, call = self.rfile.read(int(self.headers["Content-Length"])), None
        if not self.path.startswith("/v1/"):
            return self.do_GET()
        ends = body[:40_000] + body[-40_000:]
        # One with no tools asks for a title or a summary, and is no step.
        if b'"tools":' in ends and b'"tool_choice":"none"' not in ends:
            call, model.latest = model.calls.pop() if model.calls else None, body
            time.sleep(model.thinking)
            model.arrivals.append((arrived, time.monotonic() - arrived if model.thinking else 0, len(body)))
        model.served += 1
        id, tokens = f"call_{model.served}", len(body) // 4
        if self.path.endswith("/responses"):
            events = _responses(id, call, tokens)
            return self._send(200, "text/event-stream", "".join(f"data: {json.dumps(it)}\n\n" for it in events))
        if b'"stream":true' in ends:
            chunk = json.dumps(_completion(id, call, tokens, "delta") | {"object": "chat.completion.chunk"})
            return self._send(200, "text/event-stream", f"data: {chunk}\n\ndata: [DONE]\n\n")
        return self._send(200, "application/json", json.dumps(_completion(id, call, tokens, "message")))

    def _send(self, status, kind, text):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())


def _completion(id, call, tokens, field):
    calls = {"tool_calls": [{"index": 0, "id": id, "type": "function", "function": call}]} if call else {}
    message = {"role": "assistant", "content": "" if call else "Done."} | calls
    choice = {"index": 0, field: message, "finish_reason": "tool_calls" if call else "stop"}
    usage = {"prompt_tokens": tokens, "completion_tokens": 9, "total_tokens": tokens + 9}
    return {
        "id": id,
        "object": "chat.completion",
        "created": 1,
        "model": "instant",
        "choices": [choice],
        "usage": usage,
    }


def _responses(id, call, tokens):
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    item = {"type": "function_call", "call_id": id} | call if call else said
    usage = {"input_tokens": tokens, "output_tokens": 9, "total_tokens": tokens + 9}
    yield {"type": "response.output_item.done", "output_index": 0, "item": item}
    yield {"type": "response.completed", "response": {"id": id, "usage": usage}}


@dataclass
class Timing:
    first: float
    """Milliseconds from the launch to the first request."""
    size: int
    steps: list[float]
    """Milliseconds from each reply to the next request."""
    peak: float
    last_request: bytes


class Rig:
    """An agent with a home and a repository of its own, which last from one run to the next."""

    def __init__(self, agent, folder, *, peers=Path("/"), files=300):
        self.agent, self._model, self._root, self._log = agent, _Model(), folder / "project", folder / "log"
        self._program = agent.program if agent.program.startswith("/") else next(peers.glob(agent.program))
        url = f"http://127.0.0.1:{self._model.server_port}/v1"
        self.environ = {"PATH": os.environ["PATH"], "HOME": f"{folder}/home", "LANG": "C.UTF-8", "DO_NOT_TRACK": "1"}
        self.environ |= {name: value.replace("<url>", url) for name, value in agent.environ.items()}
        texts = {f"home/{name}": text.replace("<url>", url) for name, text in agent.home.items()}
        texts |= {"home/.gitconfig": "[user]\nname = Test\nemail = test@example.com\n[gc]\nauto = 0\n"}
        texts |= {f"project/src/{n // 900}/{n // 30}/{n}.txt": f"File {n}\n" * 100 for n in range(files)}
        for name, text in texts.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        packed = "git init -q && git -c core.bigFileThreshold=1 add . && git commit -qm Start && git gc -q"
        subprocess.run(packed, shell=True, cwd=self._root, env=self.environ, check=True)

    def time(self, commands, *, words=None, thinking=0.0, memory=False):
        """Sampling `memory` costs time, so one run measures one or the other."""
        agent, model = self.agent, self._model
        commands = [*commands, *filter(None, [agent.last_command])]
        model.calls = [{"name": agent.tool, "arguments": json.dumps(agent.arguments(it))} for it in reversed(commands)]
        model.arrivals, model.thinking, peak = [], thinking, 0.0
        with self._log.open("wb") as log:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            command, launched = [self._program, *(words or [*agent.start, "Do the task"])], time.monotonic()
            process = subprocess.Popen(command, cwd=self._root, env=self.environ, start_new_session=True, **pipes)
        try:
            while memory and process.poll() is None:
                peak = max(peak, tree_megabytes(process.pid))
                time.sleep(0.02)
            code = process.wait()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        assert code == 0 and not model.calls, f"{agent.name} exited {code}: {self._log.read_text()[-2000:]}"
        steps = [(later[0] - at - thought) * 1000 for (at, thought, _), later in pairwise(model.arrivals)]
        return Timing((model.arrivals[0][0] - launched) * 1000, model.arrivals[0][2], steps, peak, model.latest)
