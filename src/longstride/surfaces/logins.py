"""Logging in to an MCP server, and out."""

import asyncio
import os
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from mcp.client.oauth import OAuthError, PreRegistrationRequiredError

from longstride.agent.catalogue import Folder
from longstride.errors import StrideError, UsageError
from longstride.home import Home
from longstride.journal.store import Journal
from longstride.policy import config
from longstride.policy.secrets import Secrets
from longstride.settings import nearest
from longstride.text import some
from longstride.tools.servers import Host, ServerFault
from longstride.tools.servers.remote import Remote
from longstride.workspace.place import Place
from longstride.workspace.programs import Programs

T = TypeVar("T")


def log_in(name: str, cwd: Folder) -> None:
    _at(name, cwd, Remote.log_in)


def log_out(name: str, cwd: Folder) -> bool:
    return _at(name, cwd, Remote.log_out)


def _at(name: str, cwd: Folder, work: Callable[[Remote], Coroutine[Any, Any, T]]) -> T:
    place, environ = Place.find(cwd), os.environ
    with Journal(home := Home.find(environ)) as journal:
        settings, notes = config.load(journal, place.root, config.ProjectSettings.read(place.root), environ)
    if not (server := settings.mcp_servers.get(name)):
        names = list(settings.mcp_servers)
        known = f"The servers are: {some(names, 20)}." if names else "A model's key is stored by /login in `stride`."
        raise UsageError(" ".join([f"There is no MCP server `{name}`{nearest(name, names)}.", known, *notes]))
    if not server.url:
        raise UsageError(f"`{name}` is a program, and has no login. Give it a key through its `env`.")
    if "authorization" in map(str.lower, server.headers):
        raise UsageError(f"`{name}` has an Authorization header, which is sent in place of a login. Remove it first.")
    host = Host(place, home, environ, Secrets(environ, []), Programs(environ, place.root), list, lambda _: None)
    try:
        return asyncio.run(work(Remote(name, server, host)))
    except (ServerFault, ValueError) as error:
        raise UsageError(f"The MCP server `{name}` {error}. Mend that and try again.") from error
    except PreRegistrationRequiredError as error:
        raise UsageError(
            f"{error.issuer} does not register clients by itself. Register one there for "
            "http://localhost:PORT/callback, and set `client_id` and `callback_port` in the server's `oauth`."
        ) from error
    except OAuthError as error:
        raise StrideError(
            f"The login to `{name}` failed: {str(error).rstrip('.')}. `stride doctor` tries the server."
        ) from error
