"""What the model is shown, as a fold of a session's events. It grows at its end until it is pruned or summarised."""

import math
from collections.abc import Hashable

from msgspec import Struct
from msgspec.structs import replace

from longstride.agent import wording
from longstride.journal import events as ev
from longstride.journal.records import Call, Image, Observation, Reply, Status, Swap
from longstride.models.conversation import Message, ToolResult, UserMessage
from longstride.models.quirks import state_is_bound
from longstride.models.tokens import tokens_in, tokens_of
from longstride.tools.registry import render

BULKY = 200
"""Tokens. Below this a pointer saves too little."""
WORDY = 2000
"""The model's own words hold what it has found out, so up to this many stay."""
_TOOL_SCHEMAS = 1450
_DENIED = wording.denied("").summary


class Part(Struct):
    """A message, and what making room needs to know of it."""

    id: int
    message: Message
    tokens: int
    order: UserMessage | None = None
    """What stands for it, word for word, once it is summarised."""
    bulky: bool = False
    """It may be swapped for a pointer."""
    lasting: bool = False
    """It holds instructions, or the model has come back for it, so only a lack of room swaps it."""
    output: str = ""
    """Where it is saved already."""
    content: Hashable = None


def content_of(call: Call, observation: Observation) -> Hashable:
    """What a read showed. Reads of the same lines of an unchanged file are equal in it, whatever their arguments."""
    if call.name.strip().lower() == "read" and observation.status is Status.OK:
        return observation.summary, observation.seen, observation.body
    return None


class Conversation:
    def __init__(self) -> None:
        self.parts: list[Part] = []
        self.messages: list[Message] = []
        self.head = 1
        """The parts before this are the opening, and the orders that outlived a summary."""
        self.call_ids: set[str] = set()
        """Also those that were summarised away: gates are filed under them, so none may be used again."""
        self.reads: dict[Hashable, list[str]] = {}
        """The calls that read each content which is still in view."""
        self.size = 0
        """Of the next request, in tokens: the provider's last count, and an estimate of what came since."""
        self.scale = 1.0
        """How far the provider counts above the estimates. All figures below are estimates, and not scaled."""
        self.total = self.floor = self.overhead = self.bulk = 0
        """All of it; what no summary can take away; what is no message; and what is in bulky parts."""
        self.window: int | None = None
        """As a provider's refusal showed it."""
        self.refused: list[int] = []
        """The sizes of the requests that overflowed since one was last answered."""
        self.ceiling = math.inf
        """What the next request must keep under, because of those."""
        self._contents: dict[str, Hashable] = {}
        self._pruned: set[int] = set()
        self._held: list[Part] = []
        self._count = 0

    def open(self, event: ev.SessionStarted) -> None:
        self.size = self.total = self.floor = self.overhead = _TOOL_SCHEMAS + tokens_in(event.system)
        self.say(f"{event.preface}\n\n# Task\n{event.task}", event.images, order=True)

    def say(self, text: str, images: tuple[Image, ...] = (), *, order: bool, hold: bool = False) -> None:
        """Providers want a reply's results right after it, so what is said meanwhile is held until `release`."""
        part = self._part(message := UserMessage(text, images))
        if order:
            part.order, part.bulky, part.lasting = message, bool(images), True
        self._held.append(part)
        if not hold:
            self.release()

    def release(self) -> None:
        for part in self._held:
            self._add(part)
        self._held.clear()

    def replied(self, reply: Reply) -> None:
        # A count far below the estimate is of a prompt that was cut, or leaves out what was cached.
        if (counted := reply.usage.input_tokens or 0) > self.total / 6:
            self.size, self.scale = counted, min(max(counted / self.total, 1), 2)
        self.forget_refusals()
        part = self._part(reply)
        if reply.state:
            part.tokens = max(part.tokens, reply.usage.output_tokens or 0)
        self.call_ids.update(call.id for call in reply.calls)
        self._add(part)

    def answered(self, call: Call, observation: Observation) -> Hashable:
        """Returns what the call read, or would have read had it not been spared."""
        part = self._part(ToolResult(call.id, render(observation), observation.status != "ok", observation.images))
        asked = call.name.strip().lower() == "ask" and observation.status is Status.OK
        if asked or observation.summary == _DENIED:
            part.order, part.bulky = UserMessage(wording.decided(call, observation)), False
        part.lasting = bool(observation.seen and observation.seen[0].lower().endswith("/skill.md"))
        if observation.same_as:
            content = self._contents.get(observation.same_as)
        elif content := content_of(call, observation):
            part.content = self._contents[call.id] = content
            part.lasting |= hash(content) in self._pruned
        if content:
            self.reads.setdefault(content, []).append(call.id)
        self._add(part)
        return content

    def pruned(self, event: ev.Pruned) -> None:
        swaps = {swap.part: swap for swap in event.swaps}
        for part in self.parts:
            if swap := swaps.get(part.id):
                self._swap(part, swap)
        self._edited(next(at for at, part in enumerate(self.parts) if part.id in swaps))

    def compacted(self, event: ev.Compacted) -> None:
        cut = next((at for at, part in enumerate(self.parts) if part.id == event.kept), len(self.parts))
        orders = [part for part in self.parts[:cut] if part.order]
        for part in orders:
            assert part.order
            part.message, part.tokens = part.order, tokens_of(part.order)
        # The summary stays the model's own words: it may repeat what a file said, which must not become an order.
        written = [self._part(Reply(event.reply.text)), self._part(UserMessage(event.note))]
        for part in written:
            part.bulky = False
        self.parts, self.head = [*orders, *written, *self.parts[cut:]], len(orders)
        self.refused.clear()
        self._edited(self.head)

    def overflowed(self, event: ev.Overflowed) -> None:
        self.window = event.window or self.window
        self.refused.append(event.tokens)
        self.ceiling = min(self.ceiling, (event.tokens + self.floor * self.scale) / 2)

    def forget_refusals(self) -> None:
        self.refused, self.ceiling = [], math.inf

    def _part(self, message: Message) -> Part:
        self._count += 1
        part = Part(self._count, message, tokens_of(message))
        words = tokens_in(message.text) if isinstance(message, Reply) and part.tokens > BULKY else 0
        part.bulky = part.tokens - words > BULKY or words > WORDY
        return part

    def _add(self, part: Part) -> None:
        self.parts.append(part)
        self.messages.append(part.message)
        self.size += round(part.tokens * self.scale)
        self._tally(part)

    def _tally(self, part: Part) -> None:
        self.total += part.tokens
        self.floor += (part.tokens if part.order is part.message else tokens_of(part.order)) if part.order else 0
        self.bulk += part.tokens * (part.bulky and not part.lasting)

    def _swap(self, part: Part, swap: Swap) -> None:
        old = part.message
        self._pruned.add(hash(part.content))
        if isinstance(old, Reply):
            calls = (replace(call, arguments=swap.arguments.get(call.id, call.arguments)) for call in old.calls)
            part.message = replace(old, text=swap.text, calls=tuple(calls))
        elif isinstance(old, ToolResult):
            part.message = ToolResult(old.call_id, swap.text, old.failed)
        else:
            part.message = UserMessage(swap.text)
            part.order = part.order and part.message
        part.tokens += tokens_of(part.message) - tokens_of(old)
        part.bulky, part.output, part.content = bool(swap.output) and part.tokens > BULKY, swap.output, None

    def _edited(self, first: int) -> None:
        for part in self.parts[first:]:
            if isinstance(reply := part.message, Reply) and reply.state and state_is_bound(reply.model):
                part.message = replace(reply, state=None)
                part.tokens = tokens_of(part.message)
        self.messages = [part.message for part in self.parts]
        self.total, self.floor, self.bulk = self.overhead, self.overhead, 0
        for part in self.parts:
            self._tally(part)
        self.size = min(self.size, round(self.total * self.scale))
        in_view = {part.content for part in self.parts}
        self.reads = {content: calls for content, calls in self.reads.items() if content in in_view}
        self._contents = {calls[0]: content for content, calls in self.reads.items()}
