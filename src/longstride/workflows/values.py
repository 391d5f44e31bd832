"""What leaves a script must be JSON."""

import json
import re
from typing import Any

LARGEST = 8 * 2**20
_UNAWAITED = re.compile(r'(?<!\\)"<coroutine external_future\(\d+\)>"')


def as_json(value: Any, *, most: int = LARGEST) -> Any:
    """Raises a ValueError that says why it is not."""
    try:
        text = json.dumps(value, allow_nan=False, ensure_ascii=False)
    except (TypeError, RecursionError) as error:
        raise ValueError(str(error)) from error
    if len(text) > most:
        raise ValueError(f"it has more than {most:,} characters")
    if _UNAWAITED.search(text):
        raise ValueError("an `await` is missing")
    return json.loads(text)
