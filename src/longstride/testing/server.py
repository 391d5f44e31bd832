"""The scripted model's HTTP server."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Self

from longstride.testing.requests import Request, objection
from longstride.testing.steps import Raw, Step, raw, say
from longstride.testing.streams import STREAMS


class ScriptedModel:
    """A model on loopback that speaks Chat Completions, Responses and Messages. Use it in a `with` block."""

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self.refused: list[str] = []
        """Why each refused request got a 400. Such a request uses up no step."""
        self._failures: list[BaseException] = []
        self._server = _Server(self._respond)
        self.origin = f"http://127.0.0.1:{self._server.server_address[1]}"
        self.base_url = f"{self.origin}/v1"
        self.script()

    def script(self, *steps: Step) -> None:
        """Play one step a request, then say "Done." for ever. Replaces any earlier script."""
        rest = iter(steps)
        self.answer(lambda request: next(rest, say("Done.")))

    def answer(self, fn: Callable[[Request], Step]) -> None:
        """Ask `fn` on every request. It runs in the server's threads."""
        self._answer = fn

    def __enter__(self) -> Self:
        self._server.thread.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._server.stop()
        if self._failures and error is None:
            raise self._failures[0]

    def _respond(self, request: Request) -> Raw:
        stream = STREAMS.get(request.path.partition("?")[0])
        if stream is None:
            return _error(404, f"nothing is served at {request.path}")
        self.requests.append(request)
        if reason := objection(request):
            self.refused.append(reason)
            return _error(400, reason)
        try:
            step = self._answer(request)
            while callable(step):
                step = step(request)
            return step if isinstance(step, Raw) else raw(stream(step, request))
        except BaseException as failure:  # pytest's own failures are not Exceptions
            self._failures.append(failure)
            return _error(400, f"the script failed: {failure!r}")


def _error(status: int, message: str) -> Raw:
    return raw({"type": "error", "error": {"type": "invalid_request_error", "message": message}}, status)


class _Server(ThreadingTCPServer):
    """Not an `HTTPServer`, whose look-up of its own name can take seconds."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, respond: Callable[[Request], Raw]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond = respond
        self.connections: set[socket.socket] = set()
        self.thread, self._stopping = threading.Thread(target=self._serve, daemon=True), False

    def _serve(self) -> None:
        """Not `serve_forever`, which polls for its end."""
        while not self._stopping:
            self.handle_request()

    def stop(self) -> None:
        self._stopping = True
        with suppress(OSError), socket.create_connection(self.socket.getsockname()):
            self.thread.join()
        self.server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1  # headers and body leave together

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with suppress(OSError):  # tests kill their clients
            super().handle()

    def finish(self) -> None:
        self.server.connections.discard(self.connection)
        with suppress(OSError):
            super().finish()

    def do_GET(self) -> None:
        self._send(_error(404, f"nothing is served at {self.path}"))

    def do_POST(self) -> None:
        size = int(self.headers.get("Content-Length", 0))
        data = self.rfile.read(size)
        if len(data) == size:  # else the client died while sending
            headers = {name.lower(): value for name, value in self.headers.items()}
            self._send(self.server.respond(Request(self.path, headers, data, time.monotonic())))

    def _send(self, response: Raw) -> None:
        body = response.body
        framing = {"Content-Length": str(len(body))} if isinstance(body, bytes) else {"Transfer-Encoding": "chunked"}
        self.send_response_only(response.status)
        for name, value in {**framing, **response.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if isinstance(body, bytes):
            self.wfile.write(body)
            return
        self.wfile.flush()
        for piece in filter(None, body):
            data = piece.encode() if isinstance(piece, str) else piece
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
            self.wfile.flush()
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, format: str, *args: Any) -> None:
        """Standard error belongs to the program under test."""
