"""A conversation as the bytes of a request.

Each message is rendered once, and always to the same bytes, so a request only grows at its end and a late step
costs what an early one does. Whatever a model once sent is mended here, so that one bad turn cannot get every later
request refused.
"""

import base64
import re
from collections.abc import Callable, Iterator, Sequence

from longstride.journal.records import Call, Image, Reply
from longstride.models.conversation import Message, Prompt, ToolResult, UserMessage
from longstride.models.draft import arguments_of
from longstride.models.encoding import encode
from longstride.models.quirks import Json
from longstride.models.wires.wire import Content, Picture, Result, Turn, Wire
from longstride.text import clip

_BLANK = "(empty)"
_NO_RESULT = "The result of this call is unknown."
_NO_IMAGE = "[An image ({}) is left out: this model cannot be shown it.]"


class History:
    def __init__(self, wire: Wire, model: str, *, images: bool) -> None:
        self._wire, self._model, self.images = wire, model, images
        self.call_ids: set[str] = set()
        self._refused: dict[int, Reply] = {}
        self._start_over()

    def _start_over(self) -> None:
        self._messages: list[Message] = []
        self._items: list[bytes] = []
        self.image_bytes = 0

    def request(self, prompt: Prompt, fields: Json) -> bytes:
        messages, known = list(prompt.messages), len(self._messages)
        # Lists compare by identity first, so this does not read the messages.
        late_result = known < len(messages) and isinstance(messages[known], ToolResult)
        if messages[:known] != self._messages or late_result:
            self._start_over()
        if not self._messages:
            self.call_ids.update(prompt.call_ids)
        self._items += [encode(item) for item in self._render(messages[len(self._messages) :], prompt.load_blob)]
        self._messages = messages
        items = b",".join([*map(encode, self._wire.opening(prompt)), *self._items])
        return b'%b,"%b":[%b]}' % (encode(fields)[:-1], self._wire.history_field.encode(), items)

    def drop_images(self) -> bool:
        """From now on. Returns whether the last request had any."""
        if not self.image_bytes:
            return False
        self.images = False
        self._start_over()
        return True

    def drop_state(self, prompt: Prompt) -> bool:
        """Of the replies so far, while later ones keep theirs. Returns whether any was still being sent."""
        replies = [message for message in prompt.messages if isinstance(message, Reply) and self._state(message)]
        self._refused |= {id(reply): reply for reply in replies}
        self._start_over()
        return bool(replies)

    def _state(self, reply: Reply) -> object:
        return reply.state if reply.model == self._model and id(reply) not in self._refused else None

    def _render(self, messages: Sequence[Message], load: Callable[[str], bytes]) -> Iterator[Json]:
        for position, message in enumerate(messages):
            if isinstance(message, UserMessage):
                yield from self._wire.user(self._content(message.text, message.images, load))
            elif isinstance(message, Reply):
                self.call_ids.update(call.id for call in message.calls)
                text = message.text if message.calls or message.text.strip() else _BLANK
                yield from self._wire.turn(Turn(text, [_mended(call) for call in message.calls], self._state(message)))
                if message.calls:
                    after = messages[position + 1 : position + 1 + len(message.calls)]
                    yield from self._wire.results([self._result(call, after, load) for call in message.calls])

    def _result(self, call: Call, after: Sequence[Message], load: Callable[[str], bytes]) -> Result:
        for result in after:
            if isinstance(result, ToolResult) and result.call_id == call.id:
                return Result(call.id, self._content(result.text, result.images, load), result.failed)
        return Result(call.id, Content(_NO_RESULT), failed=True)

    def _content(self, text: str, images: Sequence[Image], load: Callable[[str], bytes]) -> Content:
        pictures = []
        if self.images:
            pictures = [Picture(image.media_type, base64.b64encode(load(image.blob)).decode()) for image in images]
            self.image_bytes += sum(len(picture.url) for picture in pictures)
        elif images:
            text = "\n".join([*(_NO_IMAGE.format(image.media_type) for image in images), text])
        return Content(text if text.strip() else _BLANK, pictures)


def _mended(call: Call) -> Call:
    arguments = call.arguments
    if arguments_of(call) is None:
        arguments = encode({"invalid_arguments": clip(arguments, 300)}).decode()
    return Call(call.id, re.sub(r"[^A-Za-z0-9_-]", "_", call.name[:64]) or "unnamed", arguments)
