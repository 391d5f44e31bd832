"""What goes out: bounded JSON with no secret in it, and refusals."""

import os
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response

from longstride.agent.ending import explain
from longstride.errors import StrideError, UsageError
from longstride.home import Home
from longstride.journal.store import Conflict, Journal, Kind, Stream
from longstride.policy.secrets import Secrets
from longstride.surfaces.transcript import secrets_of
from longstride.text import clip, valid

LONGEST_TEXT = 200_000
LONGEST_LIST = 2000
_DEEPEST = 40
Fields = dict[str, Any]
T = TypeVar("T")


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.body = status, {"error": {"code": code, "message": clip(valid(message), 2000)}}

    @classmethod
    def of(cls, error: "Refusal | StrideError | OSError") -> "Refusal":
        if isinstance(error, Refusal):
            return error
        if isinstance(error, UsageError):
            return cls(400, "refused", str(error))
        return cls(409, "conflict", str(error)) if isinstance(error, Conflict) else cls(503, "failed", explain(error))


def as_json(body: Any, status: int = 200) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return Response(msgspec.json.encode(body), status, headers, "application/json")


def opened_journal() -> Journal:
    """With a home of its own, so that `stride gc` is kept from a workspace only while this one is open."""
    return Journal(Home.find(os.environ))


async def with_journal(work: Callable[[Journal], T]) -> T:
    def opened() -> T:
        with opened_journal() as journal:
            return work(journal)

    return await run_in_threadpool(opened)


def secrets_in(root: str) -> Secrets:
    return _secrets(root, int(time.monotonic() / 10))


@lru_cache(64)
def _secrets(root: str, _period: int) -> Secrets:
    return secrets_of(Stream("", Kind.SESSION, root))


def shown(fields: Fields, root: str) -> Fields:
    """Masked for that workspace. If any text or list had to be cut, it has `cut`."""
    mask, cuts = secrets_in(root).mask, dict[str, bool]()

    def walk(value: Any, depth: int) -> Any:
        if isinstance(value, str):
            cuts.update({"cut": True} if len(value) > LONGEST_TEXT else {})
            return clip(valid(mask(str(value))), LONGEST_TEXT)
        if not isinstance(value, dict | list | tuple):
            return value
        most = LONGEST_LIST * (depth < _DEEPEST)
        cuts.update({"cut": True} if len(value) > most else {})
        if isinstance(value, dict):
            return {walk(str(key), depth): walk(it, depth + 1) for key, it in list(value.items())[:most]}
        return [walk(it, depth + 1) for it in value[:most]]

    return dict(walk(fields, 0), **cuts)
