"""`stride verify --hook`: a stop hook, in the protocol that Claude Code and Codex share.

Called for a prompt, it notes where the turn begins. It always exits 0 with JSON, since exit 2 would tell the
agent to go on, whatever the cause.
"""

import asyncio
import sys
from collections.abc import Mapping
from typing import Any

import msgspec

from longstride.agent import verification
from longstride.agent.observer import Observer
from longstride.errors import StrideError
from longstride.journal.records import Outcome
from longstride.surfaces import summary
from longstride.surfaces.cli.output import emit


class _Event(msgspec.Struct):
    hook_event_name: str = "Stop"
    session_id: str = ""
    cwd: str | None = None
    stop_hook_active: bool = False


def answer(base: str | None, options: Mapping[str, Any], cwd: str | None) -> None:
    try:
        given = b"" if sys.stdin.isatty() else sys.stdin.buffer.read(2**24)
        event = msgspec.json.decode(given.strip() or b"{}", type=_Event)
        cwd, conversation = cwd or event.cwd, event.session_id
        if event.hook_event_name == "UserPromptSubmit":
            verification.begin_turn(cwd, conversation)
            return emit({})
        idle = verification.changed_nothing(base, cwd, conversation)
        if idle and not event.stop_hook_active:
            return emit({})
        verifying = verification.verify(base, options, cwd=cwd, observer=Observer(), conversation=conversation)
        result = asyncio.run(verifying)
    except (StrideError, OSError, msgspec.DecodeError) as error:
        return emit({"systemMessage": f"stride verify could not run: {error}"})
    report = "stride verify: " + "\n".join(summary.lines(result))
    if result.outcome is not Outcome.FAILED or not result.proof:
        return emit({"systemMessage": report})
    if idle:
        return emit({"systemMessage": f"{report}\nThe agent was told, and stopped again without mending it."})
    reason = "\n\n".join(["The work is not done.", *result.proof["problems"]])
    if result.reason:
        reason += (
            "\n\nPut those back and fix the code. If the change is right, tell the user why; they can --unprotect it."
        )
    return emit({"decision": "block", "reason": reason})
