import asyncio
import ssl
import threading
from contextlib import contextmanager, suppress

import hpack
import trustme
from crew import todo
from services import ON_SERVICES

from longstride.testing import shell

pytestmark = ON_SERVICES


@contextmanager
def behind_tls(address, authority, key):
    """As a hosted Temporal is: it wants a client's certificate, and drops a request that lacks the key."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])

    async def back(source, sink):
        while data := await source.read(2**16):
            sink.write(data)

    async def carry(reader, writer):
        answers, requests = await asyncio.open_connection(*address.split(":"))
        returning, decoder = asyncio.create_task(back(answers, writer)), hpack.Decoder()
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            requests.write(await reader.readexactly(24))
            while head := await reader.readexactly(9):
                body = await reader.readexactly(int.from_bytes(head[:3]))
                if head[3] == 1 and dict(decoder.decode(body)).get("authorization") != f"Bearer {key}":
                    break
                requests.write(head + body)
        returning.cancel()
        writer.transport.abort()
        requests.close()

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(carry, "127.0.0.1", 0, ssl=context))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    loop.call_soon_threadsafe(server.close)


def test_temporal_behind_tls_takes_a_key_that_no_agent_and_no_message_shows(fleet, project):
    authority, key, folder = trustme.CA(), "tk-0123456789abcdef", project.home
    authority.cert_pem.write_to_path(folder / "ca.pem")
    (client := authority.issue_cert("client")).cert_chain_pems[0].write_to_path(folder / "client.pem")
    client.private_key_pem.write_to_path(folder / "client-private")
    project.env |= {
        "TEMPORAL_API_KEY": key,
        "TEMPORAL_TLS_SERVER_NAME": "localhost",
        "TEMPORAL_TLS_SERVER_CA_CERT_PATH": str(folder / "ca.pem"),
        "TEMPORAL_TLS_CLIENT_CERT_PATH": str(folder / "client.pem"),
        "TEMPORAL_TLS_CLIENT_KEY_PATH": str(folder / "client-private"),
    }
    with behind_tls(fleet.temporal, authority, key) as address:
        wrong = fleet.machine()
        wrong.env["TEMPORAL_API_KEY"] = "tk-another-key-entirely"
        refused = wrong.stride("worker", "--temporal", address)
        assert refused.code == 5 and f"Temporal at {address}" in refused.err and "tk-" not in refused.err

        worker = fleet.machine()
        worker.env["HOME"] = str(folder)
        worker.work(address)
        fleet.new(todo("a"))
        fleet.script(a=[shell("env; cat ~/ca.pem ~/client-private; touch a.txt")])
        assert fleet.run("--temporal", address, *fleet.flags[2:]).outcome == "unverified"
    seen = fleet.told("a", 1)
    assert "BEGIN CERTIFICATE" in seen and "PRIVATE KEY" not in seen and key not in seen and "TEMPORAL_" not in seen
