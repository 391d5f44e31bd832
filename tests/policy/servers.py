"""Servers on loopback that note what reaches them. Other 127.x addresses stand for other hosts."""

import select
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

import pytest
import trustme


class Site(ThreadingTCPServer):
    """Serves `files`, and "hello" at any other path. With `tunnels_to`, it is also a proxy that needs no DNS."""

    daemon_threads = True

    def __init__(self, host, certificate=None, tunnels_to=None):
        super().__init__((host, 0), _Handler)
        self.host, self.port = self.server_address
        self.name = f"{host}:{self.port}"
        self.url = f"{'https' if certificate else 'http'}://{self.name}"
        self.files, self.seen, self.tunnels_to = None, [], tunnels_to
        if certificate:
            certificate.configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def paths(self):
        return [path for path, _ in self.seen]

    def handle_error(self, request, client_address):
        """A client that hangs up is no fault."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.seen.append((self.path, self.headers))
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b"hello" + sent if self.server.files is None else self.server.files.get(self.path)
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Type", "text/html" if self.path.endswith("/") else "application/json")
        self.send_header("Content-Length", str(len(body or b"")))
        self.send_header("Cache-Control", "max-age=3600")
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body or b"")

    do_POST = do_HEAD = do_GET

    def do_CONNECT(self):
        self.server.seen.append((self.path, self.headers))
        self.close_connection = True
        with socket.create_connection(self.server.tunnels_to.server_address) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.connection, self.connection: far}
            while chunk := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(chunk)

    def log_message(self, *_):
        pass


@pytest.fixture
def serve(project):
    """Starts a site. With `names` it speaks HTTPS, under an authority that the scratch user trusts."""
    sites, authority = [], trustme.CA()
    authority.cert_pem.write_to_path(bundle := project.home / "authority.pem")
    project.env |= {"SSL_CERT_FILE": str(bundle), "CURL_CA_BUNDLE": str(bundle)}

    def start(host, *, names=(), tunnels_to=None, trusted=True):
        certificate = (authority if trusted else trustme.CA()).issue_cert(*names) if names else None
        sites.append(Site(host, certificate, tunnels_to))
        return sites[-1]

    yield start
    for site in sites:
        site.shutdown()
        site.server_close()


def stored(project):
    """All that Longstride has kept or sent, but for its snapshots of the files."""
    paths = [path for path in project.state.rglob("*") if path.is_file() and "git" not in path.parts]
    return b"".join([*(path.read_bytes() for path in paths), *(request.data for request in project.model.requests)])
