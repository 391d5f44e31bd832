"""What to swap for a pointer, and where to cut for a summary. Pure. Sizes are estimates, as in `Part.tokens`."""

import math
import re
from collections.abc import Sequence

from longstride.agent import wording
from longstride.agent.conversation import BULKY, WORDY, Conversation, Part
from longstride.journal.records import Call, Image, Reply, Swap
from longstride.models.conversation import Message, ToolResult
from longstride.models.encoding import encode, json_object
from longstride.models.tokens import tokens_in
from longstride.text import clip, one_line
from longstride.workspace.workspace import OUTPUT

RECENT = 16_000
"""The latest tokens, which are left as they are."""
WORTH = 24_000
"""Pruning spoils the provider's cache from its first swap on, so with room to spare it waits until it frees this."""
_READ_BACK = re.compile(rf"\[ok\] ({OUTPUT}\d+), lines ")


class Outputs:
    """What must be saved before an event points to it. Outputs take their numbers from the same row as effects."""

    def __init__(self, last: int) -> None:
        self.last = last
        self.files: dict[int, str | Image] = {}

    def save(self, content: str | Image) -> str:
        self.last += 1
        self.files[self.last] = content
        return f"{OUTPUT}{self.last}"


def last_step(talk: Conversation) -> int:
    """Where the last reply is. The model has not yet seen what follows it."""
    places = range(len(talk.parts) - 1, -1, -1)
    return next((at for at in places if isinstance(talk.messages[at], Reply)), len(talk.parts))


def recent(talk: Conversation, tokens: float) -> int:
    """Where the latest whole steps begin that come to at most `tokens`, or else the last one."""
    start = last_step(talk)
    for at in range(len(talk.parts) - 1, talk.head - 1, -1):
        if (tokens := tokens - talk.parts[at].tokens) < 0:
            break
        if not isinstance(talk.messages[at], ToolResult):
            start = min(start, at)
    return start


def is_worth_it(talk: Conversation) -> bool:
    if talk.bulk < WORTH:
        return False
    latest = talk.parts[recent(talk, RECENT) :]
    freed = talk.bulk - sum(part.tokens for part in latest if part.bulky and not part.lasting)
    # What stays must be cached anew, so the cheapest stride grows with its square root.
    return freed >= max(WORTH, math.sqrt(WORTH * (talk.total - freed)))


def pointers(talk: Conversation, parts: Sequence[Part], outputs: Outputs) -> list[Swap]:
    jobs = {it.call_id for it in talk.messages if isinstance(it, ToolResult) and " job " in it.text[:80]}
    return [
        _lightened(part.id, part.message, outputs, jobs) if isinstance(part.message, Reply) else _cut(part, 0, outputs)
        for part in parts
        if part.bulky
    ]


def excerpts(parts: Sequence[Part], tokens: float, outputs: Outputs) -> list[Swap]:
    """Brings what the model has not yet seen down to `tokens`. Small results stay whole; large ones share the rest."""
    large = sorted((part for part in parts if part.bulky and not part.order), key=lambda part: -part.tokens)
    tokens -= sum(part.tokens for part in parts if not part.bulky and not part.order)
    while large and large[-1].tokens <= tokens / len(large):
        tokens -= large.pop().tokens
    return [_cut(part, tokens / len(large), outputs) for part in large]


def summary_cut(talk: Conversation, *, keep: float, most: float, pending: bool) -> int | None:
    """The parts before this are summarised: all but about `keep` tokens, as far as a request of `most` holds them.

    It is always at least one step beside an earlier summary, so that summarising comes to an end.
    """
    last = last_step(talk)
    steps = [at for at, it in enumerate(talk.messages) if isinstance(it, Reply) and it.model]
    places = [at for at, it in enumerate(talk.messages) if not isinstance(it, ToolResult)] + [len(talk.parts)]
    places = [at for at in places if steps and at > steps[0] and not (pending and at > last)]
    if not places:
        return None
    wanted = recent(talk, keep) if keep else next((at for at in places if at > last), last)
    fitting, total = 0, talk.overhead
    for part in talk.parts[:wanted]:
        if (total := total + part.tokens) > most:
            break
        fitting += 1
    return max((at for at in places if at <= fitting), default=places[0])


def transcript(messages: Sequence[Message]) -> str:
    blocks = []
    for it in messages:
        if isinstance(it, Reply):
            blocks.append("\n".join(["## You", it.text, *(f"{call.name} {call.arguments}" for call in it.calls)]))
        else:
            blocks.append(f"## {'Result' if isinstance(it, ToolResult) else 'Message'}\n{it.text}")
    return "\n".join(blocks)


def _cut(part: Part, tokens: float, outputs: Outputs) -> Swap:
    """A pointer, with as much of the start and the end as `tokens` allows."""
    message = part.message
    assert not isinstance(message, Reply)
    images = [wording.PRUNED_IMAGE.format(output=outputs.save(image)) for image in message.images]
    text, size = message.text, tokens_in(message.text)
    if part.order or size <= max(tokens, BULKY / 2):
        return Swap(part.id, "\n".join([text, *images]))
    # What was read from an output points back to it, or pointers could lead to pointers for ever.
    output = part.output or (found[1] if (found := _READ_BACK.match(text)) else outputs.save(text))
    if not tokens:
        first = one_line(text.partition("\n")[0], 200)
        return Swap(part.id, "\n".join([first, wording.PRUNED.format(output=output), *images]))
    share = max(tokens - BULKY / 2, BULKY / 4) / size
    advice = wording.TOO_LARGE.format(output=output, lines=max(int(text.count("\n") * share * 0.8), 1))
    return Swap(part.id, "\n".join([clip(text, int(len(text) * share)), advice, *images]), output=output)


def _lightened(part: int, reply: Reply, outputs: Outputs, jobs: set[str]) -> Swap:
    text = reply.text
    if tokens_in(text) > WORDY:
        text = f"{clip(text, 1500)}\n{wording.PRUNED.format(output=outputs.save(text))}"
    calls = (call for call in reply.calls if call.id not in jobs and call.name.strip().lower() != "ask")
    return Swap(part, text, {call.id: short for call in calls if (short := _arguments(call, outputs))})


def _arguments(call: Call, outputs: Outputs) -> str | None:
    """A pointer goes under another name, so a model that copies it gets an error, not a file that holds a pointer."""
    whole, short = json_object(call.arguments) or {}, {}
    for name, value in whole.items():
        if isinstance(value, str | dict) and tokens_in(text := _text(value)) > BULKY:
            short[f"{name}_pruned"] = f"{one_line(text, 60)} ({outputs.save(text)})"
        else:
            short[name] = value
    return None if short == whole else encode(short).decode()


def _text(value: object) -> str:
    return value if isinstance(value, str) else encode(value).decode()
