"""Requests that the browser holds back, since it has the user's profile, until the user lets each be sent."""

import os
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import msgspec
from msgspec import Struct

from longstride.tools.registry import Context, ToolError

MOST_KEPT = 100


class Form(Struct):
    method: str
    url: str
    headers: dict[str, str]
    body: bytes
    whole: bool
    """The browser does not hand over a body that is a file or a stream."""
    paused: str
    """The browser's name for it, if a script waits for its answer."""

    def header(self, name: str) -> str:
        return next((value for key, value in self.headers.items() if key.lower() == name), "")

    @property
    def request(self) -> str:
        url = urlsplit(self.url)
        return f"{self.method} {url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"

    @property
    def contents(self) -> str:
        query, body = urlsplit(self.url).query, self.body.decode(errors="replace")
        encoded = "x-www-form-urlencoded" in self.header("content-type") and "=" in body
        fields = parse_qsl(query, keep_blank_values=True) + parse_qsl(body * encoded, keep_blank_values=True)
        lines = [f"{name} = {value}" for name, value in fields] + [body] * (not encoded)
        return "\n".join(filter(None, lines + ["(and a file or a stream, which cannot be shown)"] * (not self.whole)))


class Forms:
    def __init__(self) -> None:
        self._held: dict[str, Form] = {}

    def hold(self, form: Form) -> str:
        self._held[id := f"s{os.urandom(3).hex()}"] = form
        if len(self._held) > MOST_KEPT:
            del self._held[next(iter(self._held))]
        return id

    def keep(self, context: Context, id: str) -> Form:
        """Its gate may outlast this process and its page. The journal is no place for the login that it may hold."""
        form = self.find(context, id)
        _kept(context, id).write_bytes(msgspec.json.encode(msgspec.structs.replace(form, paused="")))
        return form

    def take(self, context: Context, id: str) -> Form:
        """It can be sent only once."""
        form = self.find(context, id)
        self._held.pop(id, None)
        _kept(context, id).unlink(missing_ok=True)
        return form

    def find(self, context: Context, id: str) -> Form:
        try:
            return self._held.get(id) or msgspec.json.decode(_kept(context, id).read_bytes(), type=Form)
        except (FileNotFoundError, ValueError) as error:
            raise ToolError(f"No request {id} is held: it was sent, or the browser has ended since.") from error


def _kept(context: Context, id: str) -> Path:
    return context.workspace.folder / f"form-{id}"
