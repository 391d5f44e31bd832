"""The proxy and the certificates that the environment asks for."""

import ipaddress
import ssl
from collections.abc import Mapping
from urllib.parse import SplitResult

import httpx2

from longstride.errors import UsageError

_CERTIFICATE_FILES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
# Commands between two requests take minutes, and httpx2 would drop the connection after five seconds.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=180)


def transport_to(base: SplitResult, environ: Mapping[str, str]) -> httpx2.AsyncHTTPTransport:
    variable = proxy_variable(base, environ)
    proxy_url = environ[variable].strip() if variable else None
    if proxy_url and "://" not in proxy_url:
        proxy_url = f"http://{proxy_url}"
    secure_proxy = proxy_url is not None and proxy_url.lower().startswith("https:")
    # Loading the authorities takes about 100 ms. A context without them costs nothing, and trusts nobody.
    needs_trust = base.scheme == "https" or secure_proxy
    context = _trust(environ) if needs_trust else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        proxy = httpx2.Proxy(proxy_url, ssl_context=context if secure_proxy else None) if proxy_url else None
        return httpx2.AsyncHTTPTransport(verify=context, proxy=proxy, limits=_LIMITS)
    except ImportError:
        raise UsageError(
            f"{variable} names a SOCKS proxy, which needs the socksio package. "
            "Install it beside longstride (`pip install socksio`), or name an HTTP proxy."
        ) from None
    except (ValueError, httpx2.InvalidURL):
        raise UsageError(f"{variable} is not an http, https or socks5 URL. Mend it or unset it.") from None


def proxy_variable(base: SplitResult, environ: Mapping[str, str]) -> str | None:
    """The variable that names the proxy for this address, if one applies."""
    exempt = f"localhost,127.0.0.0/8,::1,{environ.get('no_proxy') or environ.get('NO_PROXY', '')}"
    if any(_covers(entry, base) for entry in exempt.lower().replace(",", " ").split()):
        return None
    names = (f"{base.scheme}_proxy", f"{base.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    return next((name for name in names if environ.get(name, "").strip()), None)


def _covers(entry: str, base: SplitResult) -> bool:
    host = base.hostname or ""
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        port = base.port or (443 if base.scheme == "https" else 80)
        domain = entry.lstrip("*.").removesuffix(f":{port}")
        return entry == "*" or f".{host}".endswith(f".{domain}")


def _trust(environ: Mapping[str, str]) -> ssl.SSLContext:
    variable = next((name for name in _CERTIFICATE_FILES if environ.get(name)), None)
    folder = environ.get("SSL_CERT_DIR") or None
    if not variable and not folder:
        return httpx2.create_ssl_context(trust_env=False)
    try:
        return ssl.create_default_context(cafile=environ[variable] if variable else None, capath=folder)
    except OSError as error:
        raise UsageError(
            f"The certificates in {variable or 'SSL_CERT_DIR'} cannot be read ({error.strerror}). Mend it or unset it."
        ) from None
