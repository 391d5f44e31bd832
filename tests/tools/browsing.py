"""Sites on loopback, and a model that reads each result before its next step."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from scratch import PYTHON

from longstride.testing import call, say, shell

DEV_SERVER = shell(
    f"{PYTHON} -m http.server 0 -b 127.0.0.1 >$TMPDIR/log 2>&1 & "
    "until grep -so 'port [0-9]*' $TMPDIR/log; do sleep .05; done"
)


def browser(tool, **arguments):
    return call("use", name=f"browser_{tool}", arguments=arguments)


def found(pattern, text):
    match = re.search(pattern, text)
    assert match, text
    return match[1]


def ref(label, text):
    return found(rf"{re.escape(label)}.*?\[([a-z]+\d+)\]", text)


def play(project, story, task):
    """`story` is a generator of the model's steps, and is sent what each gave. It goes on in a resumed run."""

    def answer(request):
        try:
            return story.send(request.last_message if request.turn else None)
        except StopIteration:
            return say("Done.")

    project.model.answer(answer)
    return project.stride("run", task, "--json", "--no-check")


class _Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.server.seen.append((self.command, self.path, body, self.headers))
        if self.path == "/never":
            self.server.over.wait()
            return
        page = self.server.pages.get(self.path.partition("?")[0], f"Got {self.command} {self.path}")
        self.send_response(302 if page.startswith("http://") else 200)
        self.send_header("Location", page[:100].split()[0])
        self.send_header("Content-Type", "text/html")
        self.send_header("Set-Cookie", "login=yes; Max-Age=3600; SameSite=Strict")
        self.end_headers()
        self.wfile.write(page.encode())

    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    """Starts one, from path to HTML or to the URL that it redirects to. Other 127.x addresses stand for other hosts."""
    started, over = [], threading.Event()

    def start(host, pages=None):
        started.append(server := ThreadingHTTPServer((host, 0), _Pages))
        server.pages, server.seen, server.over, server.handle_error = pages or {}, [], over, lambda *_: None
        server.name = f"{host}:{server.server_port}"
        server.url = f"http://{server.name}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    yield start
    over.set()
    for server in started:
        server.shutdown()
        server.server_close()
