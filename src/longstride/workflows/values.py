"""What leaves a script must be JSON."""

import json
import re
from typing import Any

LARGEST = 8 * 2**20
# What has no counterpart outside the interpreter leaves it as a text of this form.
_FOREIGN = re.compile(r'(?<!\\)"<(coroutine|function|gather|task|class|module|generator)\b[^"]{0,80}>"', re.IGNORECASE)


def as_json(value: Any) -> Any:
    """Raises a ValueError that says why it is not."""
    try:
        text = json.dumps(value, allow_nan=False, ensure_ascii=False)
    except (TypeError, RecursionError) as error:
        raise ValueError(str(error)) from error
    if len(text) > LARGEST:
        raise ValueError(f"it has more than {LARGEST:,} characters")
    if foreign := _FOREIGN.search(text):
        raise ValueError(f"it holds {foreign[0][1:-1]}" + "; is an `await` missing?" * (foreign[1] != "function"))
    return json.loads(text)
