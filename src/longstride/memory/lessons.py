"""What a failed run suggests for the next one. It is drawn from the hand-off, with no further model call."""

import re
from collections.abc import Sequence

from longstride.text import one_line

_HEADING = re.compile(r"(?im)(?:^[#* \t\d.-]*|(?<=[.!?] ))(known|ruled out|try next)\b[ *]*(?::|$)[ *]*")


def lesson(task: str, facts: Sequence[str], account: str) -> str:
    """`facts` are the runtime's, and `account` the model's. It names no session, so a second failure is a duplicate."""
    first, *rest = _HEADING.split(account)
    told = {heading.lower(): text for heading, text in zip(rest[::2], rest[1::2], strict=True)}
    parts = {
        "Known": told.get("known") or first or " ".join(facts),
        "Ruled out": told.get("ruled out", ""),
        "Try next": told.get("try next", ""),
    }
    lines = [f"{heading}: {one_line(text, 300)}" for heading, text in parts.items() if text.strip()]
    return "\n".join([f"An earlier run failed at: {one_line(task, 160)}", *lines])
