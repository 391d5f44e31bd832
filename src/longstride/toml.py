"""Reading TOML from anyone."""

import re
import tomllib
from typing import Any

MOST_PARTS = 50
# The time and memory that tomllib takes grow with the square of a key's parts.
_LONG_KEY = rf"""(?a)\.(?:[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.){{{MOST_PARTS}}}"""


def loads(text: str) -> dict[str, Any]:
    """Raises a ValueError."""
    if re.search(_LONG_KEY, text):
        raise ValueError(f"a key has more than {MOST_PARTS} parts with dots between them")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError("its lists or tables are nested too deeply") from None
