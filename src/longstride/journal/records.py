"""The values that events hold.

These are a stored format. A new field needs a default; anything else needs a migration (see `migrations.py`).
"""

from enum import StrEnum
from typing import Any

from msgspec import Struct


class Record(Struct, frozen=True, omit_defaults=True):
    pass


class Call(Record, frozen=True):
    """A tool call. `arguments` is the text that the model sent, which may not be JSON."""

    id: str
    name: str
    arguments: str


class Usage(Record, frozen=True):
    """What replies cost. `input_tokens` includes the cached ones. `None` is unknown, which is not zero."""

    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None


class Reply(Record, frozen=True):
    """One whole turn of a model."""

    text: str = ""
    calls: tuple[Call, ...] = ()
    usage: Usage = Usage()
    model: str = ""
    """PROVIDER/NAME. `state` goes back to this model alone."""
    state: Any = None
    """Reasoning, signatures and the like, as JSON in the wire's own shape."""
    cut: bool = False
    """The output limit ended it, so it is no answer and its last call may be incomplete."""


class Image(Record, frozen=True):
    media_type: str
    blob: str


class TestStatus(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"
