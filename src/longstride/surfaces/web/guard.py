"""Who gets in. Every request passes here before any route sees it."""

import base64
import hashlib
import hmac
import ipaddress
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from longstride.errors import StrideError
from longstride.policy.devices import Device, Devices, hashed
from longstride.surfaces.web import peers
from longstride.surfaces.web.replies import Refusal, as_json, with_journal

API = "/api/v1"
OWNER = "owner"
_DOOR = (Path(__file__).parent / "door.html").read_text()
_POLICY = (
    "default-src 'none'; script-src {script}; style-src {style}; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY.format(script="'self'", style="'self'"),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Access:
    owner: Device | None
    """Whoever has the printed address. Its token is in no file, and ends with this process."""
    port: int
    tls: bool
    names: Collection[str] = ()
    """That this machine goes by, where it listens beyond loopback."""
    origins: Collection[str] = ()
    """At which a tunnel shows it."""

    @property
    def cookie(self) -> str:
        return f"stride-{self.port}"

    def let_in(self, device: Device, request: Request, response: Response) -> Response:
        """A browser sends a cookie to every port of a host, and so to the agent's own dev server. Hence this one opens
        only the page's own files. The token, which the page keeps, never goes into it."""
        secure = self.tls or not is_loopback(_name_in(request.headers["host"].lower()))
        response.set_cookie(self.cookie, _pass_of(device), 400 * 86400, secure=secure, httponly=True)
        return response

    async def device_of(self, request: Request) -> Device | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        token = token.strip() if scheme.lower() == "bearer" else ""
        of_the_page = not request.scope["path"].startswith("/api/")
        token = token or request.query_params.get("token", "") * of_the_page
        cookie = request.cookies.get(self.cookie, "") * of_the_page
        if not (token or cookie):
            return None

        def fits(device: Device) -> bool:
            given, known = (hashed(token), device.token) if token else (hashed(cookie), hashed(_pass_of(device)))
            return hmac.compare_digest(given, known)

        if self.owner and fits(self.owner):
            return self.owner
        return next(filter(fits, await with_journal(lambda journal: Devices(journal).paired)), None)

    def vet(self, request: Request) -> None:
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        if not self._is_ours(host):
            raise Refusal(403, "host", "This is not a name of the dashboard. For a tunnel, pass it as --origin.")
        if origin not in (None, f"{'https' if self.tls else 'http'}://{host}", *self.origins):
            raise Refusal(403, "origin", "Another site may not use the dashboard. For a tunnel, pass it as --origin.")
        if peers.is_sandboxed(request.scope["client"], request.scope["server"]):
            raise Refusal(403, "sandbox", "An agent's sandbox may not use the dashboard.")

    def _is_ours(self, host: str) -> bool:
        """Rebinding needs a name, so any address will do where we listen beyond loopback. A tunnel changes ports."""
        if not (name := _name_in(host)):
            return False
        with suppress(ValueError):
            if ipaddress.ip_address(name) and self.names:
                return True
        return is_loopback(name) or name in self.names or name in (urlsplit(it).hostname for it in self.origins)


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        request, app = Request(scope), self._app
        try:
            await self._admit(request)
        except (Refusal, StrideError, OSError) as error:
            refusal = Refusal.of(error)
            at_the_door = refusal.status == 401 and scope["path"] == "/"
            app = _door() if at_the_door else as_json(refusal.body, refusal.status)
        await app(scope, receive, guarded)

    async def _admit(self, request: Request) -> None:
        self._access.vet(request)
        if (request.method, request.scope["path"]) == ("POST", f"{API}/pair"):  # its code is its token
            return
        if not (device := await self._access.device_of(request)):
            raise Refusal(401, "token", "Send a token, as `Authorization: Bearer …`. `stride serve token` makes one.")
        if device.read_only and request.method not in ("GET", "HEAD"):
            raise Refusal(403, "read_only", "This token can only read.")
        request.state.device = device


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def _name_in(host: str) -> str:
    """Empty if that is no host, with or without a port."""
    found = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(:\d{1,5})?", host)
    return found[1] or found[2] if found else ""


def _pass_of(device: Device) -> str:
    return hashed(f"page {device.token}")


def _door() -> Response:
    """It stands alone, since no other file is served without a token."""
    sources = {}
    for tag in ("script", "style"):
        [text] = re.findall(f"(?s)<{tag}>(.*)</{tag}>", _DOOR)
        sources[tag] = f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
    return HTMLResponse(
        _DOOR, 401, {"Content-Security-Policy": _POLICY.format(**sources), "WWW-Authenticate": "Bearer"}
    )
