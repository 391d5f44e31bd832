"""The URL of a service, which may hold a secret, and so is never shown as it is."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from longstride.errors import UsageError
from longstride.text import one_line

_URL = re.compile(r"([a-z][a-z0-9+]*)://(?:([^/?@:]*)(?::([^/?@]*))?@)?([^?@]*)(?:\?([^@]*))?", re.DOTALL)
_SECRET = re.compile("password|secret|token|key")


class Address:
    def __init__(self, url: str, example: str) -> None:
        # A bare @ or / in a password would pass part of it for the host, which messages do show.
        if not (url.isprintable() and (match := _URL.fullmatch(url))):
            raise UsageError(f"{example} In a password or a key, write @ as %40, / as %2F and ? as %3F.")
        self.scheme, user, password, self.place, query = match.groups("")
        self.user, self.password = unquote(user), unquote(password)
        pairs = [pair.partition("=") for pair in query.split("&") if pair]
        self.options = {unquote(name): unquote(value) for name, _, value in pairs}
        hidden = [password, *(value for name, _, value in pairs if _SECRET.search(name))]
        self.secrets = [*hidden, *map(unquote, hidden)]

    def __str__(self) -> str:
        return f"{self.scheme}://{self.place}"

    def said(self, error: object, secrets: Iterable[str] = ()) -> str:
        """What a library made of a failure, fit to be shown."""
        text = str(error).strip().partition("\n")[0] or type(error).__name__
        for secret in sorted(filter(None, {*self.secrets, *secrets}), key=len, reverse=True):
            text = text.replace(secret, "***")
        return one_line(text, 300)
