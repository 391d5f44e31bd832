"""The order of a turn's parts, on the wires where reasoning lies between them and must not move.

Such a turn's state is a list of its parts. Reasoning is there in full. A text or a call is only a slot, since the
reply holds those already.
"""

from collections.abc import Sequence

from msgspec import Struct

from longstride.journal.records import Call
from longstride.models.draft import Draft, Ending, Tokens
from longstride.models.quirks import Json
from longstride.models.wires.wire import Turn

GAP = "\n\n"


class Said(Struct, frozen=True):
    text: str
    phase: str | None = None


Part = Said | Call | Json


def gathered(parts: Sequence[Part], ending: Ending | None, tokens: Tokens, refusal: str) -> Draft:
    parts = [part for part in parts if not isinstance(part, Said) or part.text.strip()]
    texts = [part for part in parts if isinstance(part, Said)]
    calls = [part for part in parts if isinstance(part, Call)]
    text = GAP.join(said.text for said in texts)
    state = None if parts == laid_out(Turn(text, calls, None)) else [_slot(part) for part in parts]
    return Draft(ending, text, calls, state, tokens, refusal)


def laid_out(turn: Turn) -> list[Part]:
    slots: list[Json] = turn.state if isinstance(turn.state, list) else []
    lengths = [slot["length"] for slot in slots if slot.get("slot") == "text"]
    fits = sum(lengths) + len(GAP) * len(lengths[1:]) == len(turn.text)
    if not fits or sum(slot.get("slot") == "call" for slot in slots) != len(turn.calls):
        # It has no state, or it was mended since it came.
        said = [Said(turn.text)] if turn.text.strip() else []
        return [*(slot for slot in slots if "slot" not in slot), *said, *turn.calls]
    parts: list[Part] = []
    text, calls = turn.text, iter(turn.calls)
    for slot in slots:
        if slot.get("slot") == "text":
            parts.append(Said(text[: slot["length"]], slot.get("phase")))
            text = text[slot["length"] + len(GAP) :]
        else:
            parts.append(next(calls) if "slot" in slot else slot)
    return parts


def _slot(part: Part) -> Json:
    if isinstance(part, Said):
        return {"slot": "text", "length": len(part.text), **({"phase": part.phase} if part.phase else {})}
    return {"slot": "call"} if isinstance(part, Call) else {name: it for name, it in part.items() if name != "slot"}
