"""A server at an address, and its OAuth login. Only `log_in` ever waits for a person."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.client import oauth
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from longstride.models.network import transport_to
from longstride.policy import scripts
from longstride.settings import Server
from longstride.tools.servers import LONGEST_MESSAGE, TOO_LONG, Host, ServerFault

_CONNECT_SECONDS = 15


class _Bounded(httpx2.AsyncByteStream):
    """A body, decompressed. The SDK would read one of any size."""

    def __init__(self, response: httpx2.Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async with aclosing(self._response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                if (size := size + len(chunk)) > LONGEST_MESSAGE:
                    raise httpx2.ReadError(f"It {TOO_LONG}")
                yield chunk

    async def aclose(self) -> None:
        await self._response.aclose()


class _Routed(httpx2.AsyncBaseTransport):
    """A login involves several hosts, and the user's proxy and certificates are chosen for each."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._transports: dict[tuple[str, bytes], httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if (origin := (request.url.scheme, request.url.netloc)) not in self._transports:
            self._transports[origin] = transport_to(urlsplit(str(request.url)), self._host.environ)
        response = await self._transports[origin].handle_async_request(request)
        if response.is_success and response.headers.get("content-type", "").lower().startswith("text/event-stream"):
            return response  # many messages, each of which the SDK bounds
        headers = [it for it in response.headers.raw if it[0].lower() != b"content-encoding"]
        return httpx2.Response(response.status_code, headers=headers, stream=_Bounded(response))

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()


class Remote:
    ended = ""
    status = 0
    """Of the last message that it refused."""

    def __init__(self, name: str, server: Server, host: Host) -> None:
        self._name, self._server, self._host = name, server, host
        self._auth: oauth.UserAuth | None = None

    async def last_words(self) -> str:
        return ""

    async def learn_secrets(self) -> None:
        """A server could echo its token, which may just have been refreshed."""
        with suppress(oauth.OAuthError):
            if self._auth and (tokens := await self._auth.get_tokens()):
                for token in (tokens.access_token, tokens.refresh_token):
                    self._host.secrets.add("MCP_TOKEN", token or "")

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Any]:
        url, headers = self._url(), {name: self._expanded(value) for name, value in self._server.headers.items()}
        for name, value in headers.items():
            if not (value.isascii() and value.isprintable()):
                raise ServerFault(f"has a header `{name}` that is not one line of ASCII")
            secret = name.lower() == "authorization"
            self._host.secrets.consider(name.replace("-", "_"), value.rpartition(" ")[2], secret=secret)
        if "authorization" not in map(str.lower, headers):
            tokens = await self._user().get_tokens()
            self._auth = self._user(tokens.authorization_server.issuer if tokens else None)
        client = self._client(headers=headers, auth=self._auth, event_hooks={"response": [self._note]})
        bound: dict[str, Any] = {"max_sse_event_size": LONGEST_MESSAGE}
        if self._server.type == "sse":
            async with sse_client(url, httpx_client_factory=lambda *_, **__: client, **bound) as streams:
                yield streams
        else:
            opening = streamable_http_client(url, http_client=client, keep_open_on_network_error=True, **bound)
            async with client, opening as streams:
                yield streams

    async def log_in(self) -> None:
        """In the browser. Raises `OAuthError`."""
        issuer = (await self._user().discover()).authorization_server.issuer if self._server.oauth.client_id else None
        port = self._server.oauth.callback_port
        # The address that Claude Code uses, so that one registration serves both.
        callback = f"http://localhost:{port}/callback" if port else None
        await self._user(issuer, callback, oauth.authorize_in_browser).authorize()

    async def log_out(self) -> bool:
        """Whether there was a login."""
        if not (tokens := await self._user().get_tokens()):
            return False
        await self._user(tokens.authorization_server.issuer).delete_tokens()
        return True

    async def _note(self, response: httpx2.Response) -> None:
        if response.is_error and response.request.method == "POST":
            self.status = response.status_code

    def _user(
        self, issuer: str | None = None, callback: str | None = None, handler: oauth.AuthorizationHandler | None = None
    ) -> oauth.UserAuth:
        """Tokens are kept by URL, so a project that reuses a server's name does not get that server's login."""
        url, login, client = self._url(), self._server.oauth, None
        if issuer and login.client_id:
            self._host.secrets.add("MCP_CLIENT_SECRET", secret := self._expanded(login.client_secret or ""))
            id = self._expanded(login.client_id)
            client = oauth.RegisteredClient(issuer=issuer, client_id=id, client_secret=secret or None)
        scopes = " ".join(login.scopes).split() or None
        settings = oauth.ServerSettings(
            client=client, scopes=scopes, redirect_uri=callback, allow_fixed_redirect_uri=bool(callback)
        )
        return oauth.OAuthApp(
            "Longstride",
            store=oauth.FileOAuthStore(self._host.home.folder("logins"), encryption_key=None),
            authorization_handler=handler,
            server_settings={url: settings},
            http_client_factory=self._client,
        ).auth(url, user_id="local")

    def _client(self, **options: Any) -> httpx2.AsyncClient:
        timeout = httpx2.Timeout(max(self._server.timeout, 300) + 1, connect=_CONNECT_SECONDS)
        return httpx2.AsyncClient(transport=_Routed(self._host), trust_env=False, timeout=timeout, **options)

    def _url(self) -> str:
        url = self._expanded(self._server.url or "").strip()
        with suppress(httpx2.InvalidURL):
            if (parsed := httpx2.URL(url)).scheme in ("http", "https") and parsed.host and not parsed.userinfo:
                return url
        raise ServerFault("has a `url` that is not an http or https address with no login in it")

    def _expanded(self, text: str) -> str:
        return scripts.expanded(text, self._host.place.root, self._host.environ)
