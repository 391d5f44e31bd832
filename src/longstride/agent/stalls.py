"""When a session is going in circles. Pure."""

import json
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from longstride.journal.records import Call, Observation

REMEMBERED = 60
ADVISE_AT, STOP_AT = 3, 5
MOST_FAILED_CLAIMS = 3
MOST_NON_ANSWERS = 4
# What differs between two runs of a command that did the same: times, addresses, and our own numbering.
_NOISE = re.compile(r"\d+\.\d+ ?(m?s|sec)|\d+ ?ms\b|\d\d:\d\d:\d\d(\.\d+)?|0x[0-9a-f]{6,}|(job |output:)\d+|pytest-\d+")


class Attempt(NamedTuple):
    call: Call
    observation: Observation
    tree: str | None
    """The files afterwards. The same test run after a different edit is a new attempt."""
    content: Hashable = None
    """What it read. That alone tells reads apart, however they were spelt or answered."""


def repeats(recent: Sequence[Attempt], attempt: Attempt) -> int:
    """How many of the recent attempts were this one, itself included."""
    if attempt.observation.waiting:
        return 0
    alike = [other for other in recent if other.tree == attempt.tree and other.call.name == attempt.call.name]
    if attempt.content:
        return sum(other.content == attempt.content for other in alike)
    arguments = _arguments(attempt.call.arguments)
    alike = [other for other in alike if other.call is attempt.call or _arguments(other.call.arguments) == arguments]
    return len(alike) if len(alike) < 2 else [_result(other) for other in alike].count(_result(attempt))


@lru_cache(REMEMBERED * 2)
def _arguments(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def _result(attempt: Attempt) -> object:
    observation = attempt.observation
    return observation.status, observation.waiting, _NOISE.sub("", f"{observation.summary}\n{observation.body}")
