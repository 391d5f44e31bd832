"""Certificates, proxies and connections, against relays in front of the scripted model."""

import select
import socket
import ssl
import subprocess
import sys
from socketserver import BaseRequestHandler
from urllib.parse import urlsplit

import pytest
import trustme

from longstride.errors import UsageError
from longstride.models.faults import ModelError
from longstride.models.network import proxy_variable
from longstride.testing import call

AUTHORITY = trustme.CA()


def secured(connection):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    AUTHORITY.issue_cert("127.0.0.1", "model.test").configure_cert(context)
    return context.wrap_socket(connection, server_side=True)


@pytest.fixture
def relay(serve, server):
    """Starts a relay that passes each connection to the scripted model, once `greet` has had it."""

    def start(greet):
        class Handler(BaseRequestHandler):
            def handle(self):
                address = ("127.0.0.1", urlsplit(server.origin).port)
                with socket.create_connection(address) as model, greet(self.request, model) as client:
                    other = {client: model, model: client}
                    while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                        other[ready].sendall(data)

        return serve(Handler)

    return start


@pytest.fixture
def bundle(tmp_path):
    AUTHORITY.cert_pem.write_to_path(tmp_path / "authority.pem")
    return str(tmp_path / "authority.pem")


@pytest.fixture
def https_url(relay):
    return f"https://127.0.0.1:{relay(lambda client, model: secured(client))}/v1"


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_a_private_authority_in_a_file(talk, https_url, bundle, variable):
    assert talk(base_url=https_url, environ={variable: bundle}).step().text == "Done."


def test_a_private_authority_in_a_folder(talk, https_url, tmp_path):
    # OpenSSL finds a certificate in a folder by the hash of its subject.
    pem = AUTHORITY.cert_pem.bytes()
    name = subprocess.run(["openssl", "x509", "-hash", "-noout"], input=pem, capture_output=True, check=True).stdout
    (tmp_path / f"{name.decode().strip()}.0").write_bytes(pem)
    assert talk(base_url=https_url, environ={"SSL_CERT_DIR": str(tmp_path)}).step().text == "Done."


def test_an_untrusted_certificate_fails_at_once(talk, server, https_url):
    chat = talk(base_url=https_url)
    with pytest.raises(ModelError, match=r"not trusted.*SSL_CERT_FILE"):
        chat.step()
    assert (chat.notices, server.requests) == ([], [])


def test_a_missing_bundle_is_named(talk, https_url, tmp_path):
    with pytest.raises(UsageError, match="REQUESTS_CA_BUNDLE cannot be read"):
        talk(base_url=https_url, environ={"REQUESTS_CA_BUNDLE": str(tmp_path / "none.pem")})


@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "https_proxy", "ALL_PROXY"])
def test_https_goes_through_a_tunnel(talk, relay, bundle, variable):
    asked = []

    def tunnel(client, model):
        asked.append(client.recv(1 << 16))
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        return secured(client)

    environ = {variable: f"me:word@127.0.0.1:{relay(tunnel)}", "SSL_CERT_FILE": bundle}
    assert talk(base_url="https://model.test/v1", environ=environ).step().text == "Done."
    assert asked[0].startswith(b"CONNECT model.test:443") and b"Basic bWU6d29yZA==" in asked[0]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_http_goes_through_a_proxy(talk, relay, bundle, scheme):
    def forward(client, model):
        client = secured(client) if scheme == "https" else client
        model.sendall(client.recv(1 << 16).replace(b"POST http://model.test/", b"POST /"))
        return client

    environ = {"HTTP_PROXY": f"{scheme}://127.0.0.1:{relay(forward)}", "SSL_CERT_FILE": bundle}
    assert talk(base_url="http://model.test/v1", environ=environ).step().text == "Done."


def test_a_proxy_that_refuses_is_named(talk, relay, bundle):
    def refuse(client, model):
        client.recv(1 << 16)
        client.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
        return client

    environ = {"HTTPS_PROXY": f"http://127.0.0.1:{relay(refuse)}", "SSL_CERT_FILE": bundle}
    with pytest.raises(ModelError, match="proxy in HTTPS_PROXY: 407"):
        talk(base_url="https://model.test/v1", environ=environ).step()


def test_a_loopback_server_is_reached_directly(talk, site):
    assert talk(environ={"HTTP_PROXY": site({})}).step().text == "Done."


@pytest.mark.parametrize(
    ("url", "no_proxy", "direct"),
    [
        ("http://localhost:1", "", True),
        ("http://[::1]:1", "", True),
        ("https://a.model.test", "other.test, .MODEL.test", True),
        ("https://model.test", "model.test:443", True),
        ("https://model.test", "*", True),
        ("http://10.1.2.3:8000", "10.0.0.0/8", True),
        ("https://mymodel.test", "model.test", False),
        ("https://model.test", "model.test:8443,10.0.0.0/8", False),
    ],
)
def test_no_proxy(url, no_proxy, direct):
    assert proxy_variable(urlsplit(url), {"ALL_PROXY": "proxy.test", "NO_PROXY": no_proxy}) == (
        None if direct else "ALL_PROXY"
    )


@pytest.mark.parametrize(
    ("proxy", "told"), [("socks5://proxy.test:1", "socksio"), ("ftp://me:word@proxy.test", "is not an")]
)
def test_a_proxy_that_cannot_be_used(talk, monkeypatch, proxy, told):
    monkeypatch.setitem(sys.modules, "socksio", None)
    with pytest.raises(UsageError, match=f"ALL_PROXY .*{told}") as caught:
        talk(base_url="http://model.test/v1", environ={"ALL_PROXY": proxy})
    assert "word" not in str(caught.value)


def test_steps_share_one_connection(talk, server, relay, name):
    clients = []
    port = relay(lambda client, model: clients.append(client) or client)
    server.script(call("read"), call("read"))
    chat = talk(name, base_url=f"http://127.0.0.1:{port}/v1")
    for _ in range(3):
        chat.step()
    assert len(clients) == 1
