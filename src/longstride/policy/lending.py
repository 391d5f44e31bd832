"""Lending a secret to one host. Commands hold a stand-in, which the proxy replaces in requests to that host alone."""

import base64
import os
import ssl
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from longstride.errors import UsageError
from longstride.policy import hosts

if TYPE_CHECKING:
    import trustme

_BUNDLE = "stride-certificates.pem"
_BUNDLE_VARIABLES = (
    "SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS CARGO_HTTP_CAINFO PIP_CERT"
)


class Loans:
    def __init__(self, loans: Iterable[str], values: Mapping[str, str]) -> None:
        """Each loan is NAME=HOST."""
        self._loans: list[tuple[str, str, str]] = []
        self._stand_ins: dict[str, str] = {}
        for name, host in (loan.split("=", 1) for loan in loans):
            if not values.get(name) or not values[name].isprintable():
                raise UsageError(f"--lend: {name} is not set to one line of text. Export it, or put it in .env.")
            stand_in = self._stand_ins.get(name) or f"lent-{os.urandom(16).hex()}"
            # One token is often exported under two names, such as GH_TOKEN and GITHUB_TOKEN.
            self._stand_ins |= {other: stand_in for other, value in values.items() if value == values[name]}
            self._loans.append((host, stand_in, values[name]))
        self.hosts = [host for host, _, _ in self._loans]

    def for_host(self, name: str) -> dict[str, str]:
        return {stand_in: value for host, stand_in, value in self._loans if hosts.matches(host, name)}

    @staticmethod
    def fill(header: str, lent: Mapping[str, str]) -> str:
        def filled(text: str) -> str:
            for stand_in, value in lent.items():
                text = text.replace(stand_in, value)
            return text

        if lent and header.startswith("Basic "):
            with suppress(ValueError):
                return "Basic " + base64.b64encode(filled(base64.b64decode(header[6:]).decode()).encode()).decode()
        return filled(header)

    def environ(self, tmp: Path) -> dict[str, str]:
        return self._stand_ins | dict.fromkeys(_BUNDLE_VARIABLES.split() if self._loans else (), str(tmp / _BUNDLE))

    def files(self, environ: Mapping[str, str]) -> dict[str, bytes]:
        """One bundle replaces all of the user's, so it holds all that they hold."""
        if not self._loans:
            return {}
        bundles = {ssl.get_default_verify_paths().cafile, *map(environ.get, _BUNDLE_VARIABLES.split())}
        trusted = [Path(name).read_bytes() for name in bundles if name and os.path.isfile(name)]
        return {_BUNDLE: b"\n".join([*trusted, self._authority.cert_pem.bytes()])}

    def impersonating(self, host: str) -> ssl.SSLContext:
        """To put a secret into an HTTPS request, the proxy must be the other end of the command's connection."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._authority.issue_cert(host).configure_cert(context)
        return context

    @cached_property
    def _authority(self) -> "trustme.CA":
        """Made for this run, and trusted inside its sandbox alone. Its key is never stored."""
        import trustme

        return trustme.CA(organization_name="Longstride sandbox")
