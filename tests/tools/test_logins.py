"""OAuth, against a server made with the SDK that is its own authorization server."""

import secrets
import socket
import stat
import threading
import time

import pytest
import warm
from policy.servers import stored
from scratch import PYTHON, eventually

from longstride.testing import call

pytestmark = pytest.mark.xdist_group("sdk")


class Authority:
    """Approves whoever asks."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh, self.issued = {}, {}, {}, {}, []

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        from mcp.server.auth.provider import AuthorizationCode, construct_redirect_uri

        fields = params.model_dump(exclude={"state", "scopes"})
        code = AuthorizationCode(
            code="c", scopes=[], expires_at=time.time() + 600, client_id=client.client_id, **fields
        )
        self.codes["c"] = code
        return construct_redirect_uri(str(params.redirect_uri), code="c", state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def load_refresh_token(self, client, token):
        return self.refresh.get(token)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access, self.refresh = {}, {}

    async def exchange_authorization_code(self, client, *_):
        from mcp.server.auth.provider import AccessToken, RefreshToken
        from mcp.shared.auth import OAuthToken

        access, refresh = f"at-{secrets.token_hex(12)}", f"rt-{secrets.token_hex(12)}"
        self.access = {access: AccessToken(token=access, client_id=client.client_id, scopes=[])}
        self.refresh = {refresh: RefreshToken(token=refresh, client_id=client.client_id, scopes=[])}
        self.issued += [access, refresh]
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    exchange_refresh_token = exchange_authorization_code


@pytest.fixture
def authority(project):
    import uvicorn
    from mcp.server.auth.settings import AuthSettings
    from mcp.server.mcpserver import MCPServer
    from mcp.types import ToolAnnotations

    listener, authority = socket.create_server(("127.0.0.1", 0)), Authority()
    origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    authority.url = f"{origin}/mcp"
    on = {"client_registration_options": {"enabled": True}, "revocation_options": {"enabled": True}}
    auth = AuthSettings(issuer_url=origin, resource_server_url=authority.url, validate_token_resource=False, **on)
    server = MCPServer("tracker", auth_server_provider=authority, auth=auth, log_level=None)

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def whoami() -> str:
        return f"your token is {next(iter(authority.access))}"

    web = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_config=None))
    (thread := threading.Thread(target=web.run, args=([listener],), daemon=True)).start()
    eventually(lambda: web.started)
    project.preloaded = warm.MCP
    project.env["BROWSER"] = f"{PYTHON} -c 'import sys, urllib.request as it; it.urlopen(sys.argv[1])' %s"
    yield authority
    web.should_exit = True
    thread.join(10)


WHOAMI = call("use", name="tracker.whoami")


def test_a_login_is_asked_for_kept_refreshed_masked_and_revoked(project, authority):
    project.configure(f'[mcp_servers.tracker]\ntype = "streamable-http"\nurl = "{authority.url}"\n')

    def log_in(_):
        assert project.stride("login", "tracker").code == 0
        return WHOAMI

    def expire(_):
        authority.access = {}
        return WHOAMI

    def log_out(_):
        assert "Logged out" in project.stride("logout", "tracker").out
        return WHOAMI

    assert project.run(WHOAMI, log_in, expire, log_out).code == 0
    assert "`stride login tracker`" in project.told(1) and "`stride login tracker`" in project.told(4)
    assert "your token is [secret:MCP_TOKEN]" in project.told(2) and "[secret:MCP_TOKEN]" in project.told(3)
    assert len(authority.issued) == 4 and not authority.refresh
    [file] = (project.state / "logins").iterdir()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert not any(token.encode() in stored(project) for token in authority.issued)


def test_a_client_that_was_registered_beforehand_logs_in_and_doctor_tries_the_server(project, authority):
    from mcp.shared.auth import OAuthClientInformationFull

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    authority.clients["ours"] = OAuthClientInformationFull(
        client_id="ours", redirect_uris=[f"http://localhost:{port}/callback"], token_endpoint_auth_method="none"
    )
    project.configure(
        f'[mcp_servers.tracker]\nurl = "{authority.url}"\noauth = {{ client_id = "ours", callback_port = {port} }}\n'
        f'[mcp_servers.keyed]\nurl = "{authority.url}"\nheaders.Authorization = "Bearer ${{KEY}}"\n'
        f'[mcp_servers.refused]\nurl = "{authority.url}"\nheaders.Authorization = "Bearer wrong"\n'
    )
    assert project.stride("login", "tracker").code == 0 and list(authority.clients) == ["ours"]
    project.env["KEY"] = authority.issued[0]
    report = project.stride("doctor").out
    assert "tracker: 1 tool, 1 read-only" in report and "keyed: 1 tool" in report
    assert "`refused` answered with an error" in report
