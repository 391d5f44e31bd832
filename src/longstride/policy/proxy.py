"""The only way from the sandbox to a network: an HTTP proxy, outside it, that asks the grants about each connection."""

import asyncio
import base64
import hmac
import ipaddress
import os
import socket
import ssl
from collections.abc import Callable, Collection, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Protocol
from urllib.parse import SplitResult, unquote, urlsplit

from longstride.journal.events import HostDecided
from longstride.policy import hosts
from longstride.policy.lending import Loans
from longstride.workspace.bridges import Connection, splice

LOOPBACK = ("localhost", "127.0.0.1", "::1")
_CONNECT_SECONDS = 30


class _Turned(Exception):
    """The client gets this status and text in place of a connection."""


class Denied(Exception):
    """The grants do not let this connection be made."""


class Guest(Protocol):
    """A client other than the commands: the browser. The same grants hold for it, but nothing is lent to it."""

    password: str

    async def own(self, host: str, port: int) -> Connection | None:
        """A connection that needs no grant, since it leaves no sandbox. May raise `Denied`."""

    def turned(self, name: str, why: Exception) -> None:
        """Its connection is then closed with no answer, which a page would take for the server's."""


class Proxy:
    def __init__(
        self,
        granted: Callable[[], Collection[str]],
        record: Callable[[HostDecided], None],
        root: Path,
        environ: Mapping[str, str],
        loans: Loans,
    ) -> None:
        self._granted, self._record, self._root, self._environ, self._loans = granted, record, root, environ, loans
        self._password = os.urandom(12).hex()

    def files(self) -> Mapping[str, bytes]:
        return self._loans.files(self._environ)

    def environ(self, port: int, tmp: Path) -> Mapping[str, str]:
        """Nothing until a host is granted, since some test suites trip over proxy variables."""
        if not (grants := self._grants()):
            return {}
        granted = {hosts.split_port(grant)[0] for grant in grants}
        direct = ",".join(name for name in LOOPBACK if name not in granted)
        url = f"http://stride:{self._password}@127.0.0.1:{port}"
        lower = {"http_proxy": url, "https_proxy": url, "no_proxy": direct}
        upper = {name.upper(): value for name, value in lower.items()}
        return lower | upper | {"NODE_USE_ENV_PROXY": "1"} | self._loans.environ(tmp)

    async def serve(self, client: Connection, guest: Guest | None = None) -> None:
        try:
            await self._serve(client, guest)
        except _Turned as turned:
            status, text = turned.args
            body = f"Longstride's sandbox: {text}\n".encode()
            head = f"HTTP/1.1 {status}\r\nProxy-Authenticate: Basic realm=stride\r\nConnection: close\r\n"
            client[1].write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)

    async def _serve(self, client: Connection, guest: Guest | None) -> None:
        method, target, version, headers = await _read_head(client[0])
        expected = _basic("stride", guest.password if guest else self._password).encode()
        logins = [value.encode() for key, value in headers if key.lower() == "proxy-authorization"]
        if not any(hmac.compare_digest(login, expected) for login in logins):
            raise _Turned("407 Proxy Authentication Required", "use the proxy variables as they are")
        tunnel = method == "CONNECT"
        try:
            url = urlsplit(f"//{target}" if tunnel else target)
            host, port = (url.hostname or "").rstrip("."), url.port or 80
            name = hosts.tidy(hosts.joined(host, port))
        except ValueError as error:
            raise _Turned("400 Bad Request", "the request names no host") from error
        lent = {} if guest else self._loans.for_host(name)
        authority = name.removesuffix(":443" if tunnel else ":80")
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                inner = await guest.own(host, port) if guest else None
                upstream = None if inner else self._upstream(host, "https" if tunnel else "http")
                server = inner or await self._connect(host, port, upstream, tunnel=tunnel)
        except (Denied, OSError, UnicodeError) as error:
            if guest:
                return guest.turned(name, error)
            if isinstance(error, Denied):
                raise _Turned("403 Forbidden", str(error)) from error
            raise _Turned("502 Bad Gateway", f"{name} is allowed but does not answer: {error}") from error
        with closing(server[1]):
            login = []
            if tunnel:
                client[1].write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                if not lent:
                    return await splice(client, server)
                await client[1].start_tls(self._loans.impersonating(host))
                method, target, version, headers = await _read_head(client[0])
                try:
                    await server[1].start_tls(ssl.create_default_context(), server_hostname=host)
                except OSError as error:
                    raise _Turned("502 Bad Gateway", f"{name} did not prove who it is: {error}") from error
            else:
                target = (url.path or "/") + (f"?{url.query}" if url.query else "")
                lent = lent if host in LOOPBACK else {}  # a secret never crosses a network in the clear
                if upstream:  # most proxies open a tunnel for HTTPS alone
                    target, login = f"http://{authority}{target}", _login(upstream)
            # One request a connection, with our own Host, so that a later or a disguised one cannot go elsewhere.
            own = ("host", "connection", "proxy-connection", "proxy-authorization")
            lines = [f"{key}: {self._loans.fill(value, lent)}" for key, value in headers if key.lower() not in own]
            head = [f"{method} {target} {version}", f"Host: {authority}", "Connection: close", *login, *lines, "", ""]
            server[1].write("\r\n".join(head).encode("latin-1", errors="replace"))
            return await splice(client, server)

    def _grants(self) -> list[str]:
        names = [*self._granted(), *self._loans.hosts]
        return names + (hosts.registries(self._root, self._environ) if hosts.REGISTRIES in names else [])

    def covers(self, name: str) -> bool:
        return any(hosts.matches(grant, name) for grant in self._grants())

    async def admit(self, host: str, port: int, *, proxied: bool) -> list[str]:
        """The addresses that may be connected to; none if the user's own proxy looks the name up. Raises `Denied`."""
        grants, name = self._grants(), hosts.joined(host, port)
        if not any(hosts.matches(grant, name) for grant in grants):
            raise self._deny(host, port, "it is not an allowed host")
        if proxied:
            self._record(HostDecided(host, port, True, "granted; through your own proxy"))
            return []
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        addresses = list(dict.fromkeys(str(info[4][0]) for info in found))
        usable = [it for it in addresses if hosts.address_allowed(ipaddress.ip_address(it), host, port, grants)]
        # A mirror is usually on the user's own network, and the user, not the agent, chose its name.
        if not usable and name in hosts.mirrors(self._root, self._environ):
            usable = addresses
        if not usable:
            raise self._deny(host, port, f"it resolves to the internal address {addresses[0]}")
        self._record(HostDecided(host, port, True, f"granted; at {', '.join(usable[:4])}"))
        return usable

    async def _connect(self, host: str, port: int, upstream: SplitResult | None, *, tunnel: bool) -> Connection:
        usable = await self.admit(host, port, proxied=upstream is not None)
        if upstream:
            return await _through(upstream, hosts.joined(host, port) if tunnel else None)
        # The address that was judged is the one connected to: the name is not looked up twice.
        for address in usable[:-1]:
            with suppress(OSError):
                return await asyncio.wait_for(asyncio.open_connection(address, port), 3)
        return await asyncio.open_connection(usable[-1], port)

    def _deny(self, host: str, port: int, reason: str) -> Denied:
        self._record(HostDecided(host, port, False, reason))
        return Denied(f"{hosts.joined(host, port)} is denied, since {reason}")

    def _upstream(self, host: str, scheme: str) -> SplitResult | None:
        """The user's own proxy, if this host is reached through one."""
        settings = {name.lower(): value for name, value in sorted(self._environ.items())}
        if host in LOOPBACK or not (url := settings.get(f"{scheme}_proxy") or settings.get("all_proxy")):
            return None
        from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

        if proxy_bypass_environment(host, {"no": settings.get("no_proxy", "")}):
            return None
        return urlsplit(url if "://" in url else f"http://{url}")


async def _through(upstream: SplitResult, tunnel_to: str | None) -> Connection:
    if upstream.scheme not in ("http", "https"):
        raise ConnectionError(f"your own proxy speaks {upstream.scheme}, and only an HTTP proxy can be used")
    secure = upstream.scheme == "https"
    port = upstream.port or (443 if secure else 80)
    reader, writer = await asyncio.open_connection(upstream.hostname, port, ssl=secure or None)
    if tunnel_to:
        head = [f"CONNECT {tunnel_to} HTTP/1.1", f"Host: {tunnel_to}", *_login(upstream), "", ""]
        writer.write("\r\n".join(head).encode())
        if (status := (await _read_head(reader))[1]) != "200":
            writer.close()
            raise ConnectionError(f"your own proxy answered {status}")
    return reader, writer


def _login(upstream: SplitResult) -> list[str]:
    user, password = unquote(upstream.username or ""), unquote(upstream.password or "")
    return [f"Proxy-Authorization: {_basic(user, password)}"] if user else []


async def _read_head(reader: asyncio.StreamReader) -> tuple[str, str, str, list[tuple[str, str]]]:
    try:
        first, *lines = (await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 60)).decode("latin-1")[:-4].split("\r\n")
        one, two, three = first.split(" ", 2)
        if any("\n" in line or "\r" in line for line in (first, *lines)):
            raise ValueError("a bare line end")
        return one, two, three, [(key, value.strip()) for key, value in (line.split(":", 1) for line in lines)]
    except (ValueError, EOFError, asyncio.LimitOverrunError) as error:
        raise _Turned("400 Bad Request", "this is an HTTP proxy, and that was not HTTP") from error


def _basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
