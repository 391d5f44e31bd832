"""Idempotency keys: the intent before a write, and its answer after."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import msgspec

from longstride.errors import StrideError, UsageError
from longstride.journal.blobs import digest
from longstride.journal.store import Journal, Kind, Stream, new_id
from longstride.journal.web_events import Requested, Responded
from longstride.surfaces.web.replies import Refusal

_LONGEST_KEY = 255
_PATIENCE = 60
_DECODER = msgspec.json.Decoder(Requested | Responded)


class Attempt(NamedTuple):
    fresh: str
    """The id for whatever it makes. Each attempt under one key has the same."""
    since: float | None = None
    """When an earlier one began that left no receipt, and so may have had its effect."""


def once(
    journal: Journal, device: str, key: str | None, route: str, body: Any, act: Callable[[Attempt], Responded]
) -> tuple[Responded, bool]:
    """The answer, and whether it is an earlier one. A failure of the machine is not kept, so that a retry can work."""
    if key is None:
        return act(Attempt(new_id())), False
    if not 0 < len(key) <= _LONGEST_KEY:
        raise Refusal(400, "invalid", f"An Idempotency-Key has 1 to {_LONGEST_KEY} characters.")
    stream = Stream(f"request-{digest(f'{device} {key}'.encode())[:32]}", Kind.REQUEST, "")
    asked = Requested(device, route, digest(msgspec.json.encode([route, body], order="sorted")), new_id())
    with _in_turn(journal, stream):
        match journal.read_as(stream.id, _DECODER):
            case [(_, Requested(content=content)), *_] if content != asked.content:
                raise Refusal(422, "key_reused", "This Idempotency-Key came with another request. Use a new key.")
            case [_, (_, Responded() as first)]:
                return first, True
            case [(at, Requested(fresh=fresh))]:
                attempt = Attempt(fresh, at)
            case _:
                journal.append(stream, [asked], after=0)
                attempt = Attempt(asked.fresh)
        try:
            answer = act(attempt)
        except (Refusal, StrideError) as error:
            if (refusal := Refusal.of(error)).status >= 500:
                raise
            answer = Responded(refusal.status, refusal.body)
        journal.append(stream, [answer], after=1)
    return answer, False


@contextmanager
def _in_turn(journal: Journal, stream: Stream) -> Iterator[None]:
    """A repeat that comes while the first is at work waits for its answer."""
    deadline = time.monotonic() + _PATIENCE
    with ExitStack() as held:
        with journal.watch([stream.id]) as watch:
            while time.monotonic() < deadline:
                with suppress(UsageError):
                    held.enter_context(journal.hold(stream))
                    break
                watch.wait(0.2)
            else:
                raise Refusal(409, "in_progress", "The first request with this key is still at work. Send it again.")
        yield
