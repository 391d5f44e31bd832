"""How many tokens a text is, without the model's tokenizer. It errs on the high side."""

import string

from longstride.journal.records import Reply
from longstride.models.conversation import Message

IMAGE = 1600
_FRAME = 8
_KINDS = bytes(
    ord("w" if byte > 127 else "d" if chr(byte).isdigit() else "a" if chr(byte) in string.ascii_letters + " " else "m")
    for byte in range(256)
)


def tokens_in(text: str) -> int:
    """Many tokenizers spend a whole token on a digit, more on a Chinese character, and most of one on a mark."""
    kinds = text.encode(errors="replace").translate(_KINDS)
    digits, marks, wide = kinds.count(b"d"), kinds.count(b"m"), kinds.count(b"w")
    return int((len(kinds) - digits - marks - wide) / 4.4 + digits + marks * 0.7 + wide / 2.3)


def tokens_of(message: Message) -> int:
    if not isinstance(message, Reply):
        return _FRAME + tokens_in(message.text) + IMAGE * len(message.images)
    return _FRAME + tokens_in(message.text) + sum(2 * _FRAME + tokens_in(call.arguments) for call in message.calls)
