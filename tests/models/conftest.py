import asyncio
import json
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

import pytest

from longstride.models import retries
from longstride.models.choice import Choice
from longstride.models.client import Model
from longstride.models.conversation import Prompt, ToolResult, ToolSpec, UserMessage
from longstride.models.providers import PROVIDERS
from longstride.testing import ScriptedModel

READ = ToolSpec("read", "Read a file", {"type": "object", "properties": {"path": {"type": "string"}}})


class Talk:
    """A conversation with one model, held as the agent's loop holds it."""

    def __init__(self, runner, model):
        self.run, self.model = runner.run, model
        self.system, self.tools, self.messages = "Be brief.", [READ], [UserMessage("Fix the bug.")]
        self.shown, self.notices = "", []

    @property
    def prompt(self):
        return Prompt(self.system, self.tools, self.messages, "session-1", str.encode)

    def step(self, result="ok"):
        """Get a reply, and answer its calls, or ask for more."""
        self.shown = ""
        reply = self.run(self.model.reply(self.prompt, on_text=self._show, on_retry=self._retry))
        self.messages += [reply, *([ToolResult(call.id, result) for call in reply.calls] or [UserMessage("Go on.")])]
        return reply

    def _show(self, text):
        self.shown += text

    def _retry(self, notice):
        self.shown = ""
        self.notices.append(notice)


@pytest.fixture
def server():
    with ScriptedModel() as server:
        yield server
    assert server.refused == []


@pytest.fixture
def talk(server, monkeypatch):
    """Opens conversations: by default with the scripted model, a made-up key and next to no back-off."""
    monkeypatch.setattr(retries, "FIRST_DELAY", 0.001)
    with asyncio.Runner() as runner, ExitStack() as stack:

        def open_talk(name="compatible/m", *, base_url=server.base_url, environ=None, **settings):
            if environ is None:
                environ = {PROVIDERS[name.partition("/")[0]].key_variables[0]: "sk-made-up-0123456789"}
            model = Model(Choice(name, base_url, None), environ=environ, **settings)
            stack.callback(lambda: runner.run(model.aclose()))
            return Talk(runner, model)

        yield open_talk


@pytest.fixture(params=["compatible/m", "openai/m", "anthropic/m"])
def name(request):
    """A model on each wire."""
    return request.param


@pytest.fixture
def serve():
    """Starts a loopback server with the given handler class, and gives its port."""
    with ExitStack() as stack:

        def start(handler):
            server = stack.enter_context(ThreadingTCPServer(("127.0.0.1", 0), handler))
            server.daemon_threads = True
            server.handle_error = lambda *_: None
            threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
            stack.callback(server.shutdown)
            return server.server_address[1]

        yield start


@pytest.fixture
def site(serve):
    """Starts a server from {path: JSON, or a function of the request's JSON}, and gives its origin."""

    def start(pages):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                asked = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
                page = pages.get(self.path)
                self.send_response_only(404 if page is None else 200)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(page(asked) if callable(page) else page).encode())

            do_POST = do_GET

        return f"http://127.0.0.1:{serve(Handler)}"

    return start
