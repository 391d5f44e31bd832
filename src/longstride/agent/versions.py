"""What a result depends on beside the model, so that a change in it can be told from a change in the model."""

import functools

import msgspec

from longstride.agent import opening, tools  # noqa: F401  (which are among the default ones)
from longstride.journal.blobs import digest
from longstride.settings import Mode, Settings
from longstride.tools import registry


@functools.cache
def tool_version() -> str:
    """Of the system prompt and all default tools, whatever the mode or profile."""
    return hashed(opening.system_prompt() + tools_hash(Mode.AUTO, programs=True))


@functools.cache
def tools_hash(mode: Mode, *, programs: bool) -> str:
    return hashed(msgspec.json.encode(registry.specs(mode, programs=programs)).decode())


def hashed(text: str) -> str:
    return digest(text.encode())[:12]


def tools_of(settings: Settings) -> str:
    return tools_hash(settings.mode, programs=registry.has_programs(settings))
