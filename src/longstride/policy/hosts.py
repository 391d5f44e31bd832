"""Which hosts and addresses a grant covers."""

import ipaddress
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from string import Template
from urllib.parse import urlsplit

REGISTRIES = "registries"
Address = ipaddress.IPv4Address | ipaddress.IPv6Address

# By the files that show that a project uses them.
_PUBLIC_REGISTRIES = {
    ("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt", "Pipfile", "*.py"): (
        "pypi.org",
        "files.pythonhosted.org",
    ),
    ("package.json",): ("registry.npmjs.org", "registry.yarnpkg.com"),
    ("Cargo.toml",): ("index.crates.io", "static.crates.io"),
}
_INDEX_VARIABLE = (
    r"(?i)PIP_(EXTRA_)?INDEX_URL|UV_((EXTRA_)?INDEX_URL|(DEFAULT_)?INDEX)"
    r"|P?NPM_CONFIG_REGISTRY|CARGO_REGISTRIES_\w+_INDEX"
)
# A value goes on over indented lines, as in pip's settings.
_INDEX_LINE = (
    r"(?im)^[ \t]*(?:[@\w-]+:)?(?:(?:extra-)?index[-_]url|registry|index|url)\s*[=:](.*(?:\n[ \t]+[\"']?https?:.*)*)"
)
_USER_SETTINGS = (
    "$PIP_CONFIG_FILE $XDG_CONFIG_HOME/pip/pip.conf $HOME/.pip/pip.conf /etc/pip.conf "
    "$UV_CONFIG_FILE $XDG_CONFIG_HOME/uv/uv.toml /etc/uv/uv.toml "
    "$NPM_CONFIG_USERCONFIG $HOME/.npmrc $XDG_CONFIG_HOME/pnpm/rc $XDG_CONFIG_HOME/pnpm/config.yaml "
    "$CARGO_HOME/config.toml $CARGO_HOME/config"
)
_INTERNAL = (
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.168.0.0/16 "
    "224.0.0.0/3 ::/96 64:ff9b::/96 fc00::/7 fe80::/10 ff00::/8"
)


def tidy(name: str) -> str:
    """A grant as it is stored: HOST, *.DOMAIN or a network, with an optional port. Raises ValueError."""
    name = name.strip().lower()
    if "://" in name:
        name = urlsplit(name).netloc.rpartition("@")[2]
    with suppress(ValueError):
        ipaddress.ip_network(name)
        return name
    if not re.fullmatch(r"((\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*\.?|\[[0-9a-f:]+\])(:\d{1,5})?", name):
        raise ValueError(f"{name!r} is not a host. Write it like example.com, *.example.com or example.com:8443")
    return name


def split_port(name: str) -> tuple[str, int | None]:
    found = re.fullmatch(r"(\[.*\]|[^:]*):(\d+)", name)
    host, port = (found[1], int(found[2])) if found else (name, None)
    return host.strip("[]").rstrip("."), port


def joined(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def matches(grant: str, name: str) -> bool:
    (pattern, allowed_port), (host, port) = split_port(grant), split_port(name)
    if allowed_port not in (None, port):
        return False
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(pattern)
    return host.endswith(pattern[1:]) if pattern.startswith("*.") else host == pattern


def address_allowed(address: Address, host: str, port: int, grants: Collection[str]) -> bool:
    """Whoever controls a name's records could point it at this machine or its network, so a name is not enough."""
    address = getattr(address, "ipv4_mapped", None) or address
    internal = any(address in ipaddress.ip_network(network) for network in _INTERNAL.split())
    if not internal or (host == "localhost" and address.is_loopback):
        return True
    return any(matches(grant, joined(str(address), port)) for grant in grants)


def registries(root: Path, environ: Mapping[str, str]) -> list[str]:
    """The public registries of the project's languages, and the user's own mirrors."""
    public = [
        host
        for signs, hosts in _PUBLIC_REGISTRIES.items()
        if any(any(root.glob(f"{depth}{sign}")) for sign in signs for depth in ("", "*/"))
        for host in hosts
    ]
    return public + mirrors(root, environ)


def mirrors(root: Path, environ: Mapping[str, str]) -> list[str]:
    """Those that the user's own settings name. The project's files name none: the agent can write those."""
    settings = [value for name, value in environ.items() if re.fullmatch(_INDEX_VARIABLE, name)]
    user = environ.get("HOME") or Path.home()
    places = {"HOME": user, "XDG_CONFIG_HOME": f"{user}/.config", "CARGO_HOME": f"{user}/.cargo", **environ}
    for name in _USER_SETTINGS.split():
        with suppress(OSError, KeyError):
            if not (path := Path(Template(name).substitute(places)).resolve()).is_relative_to(root):
                settings += re.findall(_INDEX_LINE, path.read_text("utf-8-sig", "replace"))
    found = []
    for url in re.findall(r"https?://[^\s\"']+", " ".join(settings)):
        with suppress(ValueError):
            host, port = split_port(tidy(url))
            found.append(joined(host, port or (443 if url.startswith("https") else 80)))
    return list(dict.fromkeys(found))
