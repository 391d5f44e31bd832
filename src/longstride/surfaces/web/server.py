"""Listening: on loopback, or beyond it with TLS."""

import asyncio
import errno
import hashlib
import os
import re
import socket
import ssl
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from longstride.errors import StrideError, UsageError
from longstride.home import Home
from longstride.journal.store import Journal, Kind
from longstride.policy.devices import Device, hashed, new_token
from longstride.surfaces.web import actions, live, peers
from longstride.surfaces.web.guard import OWNER, Access, Guard, is_loopback
from longstride.surfaces.web.hosting import Host
from longstride.surfaces.web.receipts import Attempt
from longstride.surfaces.web.replies import with_journal
from longstride.surfaces.web.routes import Routes
from longstride.text import count, one_line, some

_EVERYWHERE = ("0.0.0.0", "::")


@dataclass(frozen=True)
class Flags:
    host: str
    port: int
    tls: bool
    cert: str | None
    key: str | None
    origins: Sequence[str]
    goals: Sequence[str]
    paired_only: bool


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The command has them, as it does for any run."""
        yield


async def serve(flags: Flags, announce: Callable[[str, list[str]], None]) -> int:
    """Until it is cancelled. `announce` gets the address, and what else to tell the user."""
    origins, tls, near = list(map(_origin, flags.origins)), flags.tls or bool(flags.cert), is_loopback(flags.host)
    if not (near or tls):
        raise UsageError(
            f"Tokens would cross the network in clear at {one_line(flags.host)!r}. Pass --tls, or --tls-cert; or stay "
            "on loopback behind a tunnel, and name that with --origin."
        )
    if flags.key and not flags.cert:
        raise UsageError("--tls-key needs --tls-cert.")
    machine = socket.gethostname().lower()
    names = [] if near else [machine, f"{machine.partition('.')[0]}.local", flags.host.lower()]
    cert, notes = _certificate(flags, names) if tls else (None, [])
    with _listening(flags.host, flags.port) as listener:
        # asyncio sets this only on sockets of its own making. Without it, each answer's body waits for a delayed ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port, token = listener.getsockname()[1], new_token()
        owner = None if flags.paired_only else Device(OWNER, "This computer", hashed(token))
        access, host, pulse = Access(owner, port, tls, names, origins), Host(), live.Pulse()

        def address(everywhere: str) -> str:
            name = everywhere if flags.host in _EVERYWHERE else flags.host
            return f"{'https' if tls else 'http'}://{f'[{name}]' if ':' in name else name}:{port}"

        abroad = next(iter(origins), None if near else address(machine))
        app = Guard(Routes(access, host, pulse, abroad).app(), access)
        config = uvicorn.Config(
            app,
            log_level="error",
            timeout_graceful_shutdown=5,
            ssl_certfile=cert,
            ssl_keyfile=flags.key,
            lifespan="off",
            http="h11",  # which bounds a request's head, whatever else is installed
            h11_max_incomplete_event_size=2**16,
            ws="none",
            proxy_headers=False,
            server_header=False,
            log_config=None,
        )
        try:
            notes += await with_journal(lambda journal: _take_up(journal, host, flags.goals))
            notes += [f"Other devices reach it at {abroad}, once `stride serve pair` has let them in."] * bool(abroad)
            if not peers.can_tell():
                notes.append("Here a sandbox cannot be told from you, so keep tokens out of files and command lines.")
            server = _Server(config)
            serving = asyncio.create_task(server.serve([listener]))
            announce(address("localhost") + "/" + f"?token={token}" * bool(owner), notes)
            try:
                await asyncio.shield(serving)
            finally:
                pulse.close()
                server.should_exit = True
                await serving
        finally:
            await asyncio.to_thread(host.close)
    return 0


def _take_up(journal: Journal, host: Host, goals: Sequence[str]) -> list[str]:
    named = [journal.find(Kind.GOAL, name, listing="stride goal list --all") for name in goals]
    for goal in named:
        actions.Resume().carry_out(actions.Desk(journal, host, Attempt(""), goal.id))
    ids = [it.id for it in host.take_up(journal)]
    return [f"It keeps {count(len(ids), 'piece')} of work going: {some(ids)}."] * bool(ids)


def _origin(text: str) -> str:
    if not re.fullmatch(r"https://([a-z0-9._-]+|\[[0-9a-f:]+\])(:\d{1,5})?", origin := text.lower().removesuffix("/")):
        raise UsageError(f"--origin {one_line(text)!r} is no https:// address with no path, like https://box.example.")
    return origin.removesuffix(":443")


def _listening(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except (OSError, ValueError, TypeError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise UsageError(
                f"Port {port} is in use, perhaps by another `stride serve`. Pass another --port."
            ) from error
        raise UsageError(f"Cannot listen at {one_line(host)!r}, port {port}: {error}. Choose another.") from error


def _certificate(flags: Flags, names: list[str]) -> tuple[str, list[str]]:
    if flags.cert:
        try:
            ssl.create_default_context(ssl.Purpose.CLIENT_AUTH).load_cert_chain(flags.cert, flags.key, password="")
        except OSError as error:
            raise UsageError(
                f"Cannot use the certificate {flags.cert}: {error.strerror or error}. It and --tls-key must be PEM "
                "files that belong together, with no passphrase."
            ) from error
        return flags.cert, []
    own = _own_certificate(sorted({"localhost", "127.0.0.1", "::1", *names}.difference(_EVERYWHERE)))
    if not (found := re.search(r"(?s)-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", own.read_text())):
        raise StrideError(f"{own} is damaged. Remove it, and a new one is made.")
    fingerprint = hashlib.sha256(ssl.PEM_cert_to_DER_cert(found[0])).digest().hex(":").upper()
    told = f"A browser warns once of its certificate. Accept that only with the SHA-256 fingerprint {fingerprint}."
    return str(own), [told, f"Scripts can trust {own.with_suffix('.crt')}."]


def _own_certificate(names: list[str]) -> Path:
    """It is kept, so that devices need not accept another. Its authority's key is not, so that signs nothing else."""
    from datetime import UTC, datetime, timedelta

    import trustme

    path = Home.find(os.environ).folder("dashboard") / f"{hashed(' '.join(names))[:12]}.pem"
    now = datetime.now(UTC)
    if not path.exists() or path.stat().st_mtime < (now - timedelta(700)).timestamp():
        authority = trustme.CA(organization_name="Longstride dashboard")
        issued = authority.issue_cert(*names, not_before=now - timedelta(1), not_after=now + timedelta(800))
        authority.cert_pem.write_to_path(path.with_suffix(".crt"))
        (draft := path.with_suffix(".new")).touch(0o600)
        issued.private_key_and_cert_chain_pem.write_to_path(draft)
        draft.replace(path)
    return path
