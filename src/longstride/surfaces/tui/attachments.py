"""Images in a message: named with @, dragged in as a path, or pasted from the clipboard."""

import os
import re
import shlex
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from longstride.errors import UsageError
from longstride.journal.blobs import Blobs
from longstride.journal.records import Image
from longstride.tools.images import LARGEST_IMAGE, image_type

_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")
_MENTION = re.compile(
    r"""\[Image \d+\]|(?<!\S)@"([^"\n]+)"|@([^\s,;:!?，。；：！？)]+)|'(/[^'\n]+)'|(?<!\S)(/(?:\\ |\S)+)"""
)
_LONGEST_PATHS = 8192


class Attachments:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._held: dict[str, Image] = {}

    def hold(self, content: bytes, name: str) -> str:
        """The label that stands for it in the editor."""
        self._held[label := f"[Image {len(self._held) + 1}]"] = self._stored(content, name)
        return f"{label} "

    def pasted(self, text: str, cwd: Path) -> str:
        """A terminal pastes a dragged file as its path: bare, quoted, escaped or as a URL."""
        spellings = [[text.strip()]]
        with suppress(ValueError):
            spellings.append(shlex.split(text[:_LONGEST_PATHS]))
        for names in spellings * (len(text) < _LONGEST_PATHS):
            if names and len(paths := [path for name in names if (path := _image_at(name, cwd))]) == len(names):
                return "".join(self.hold(_content(path), path.name) for path in paths)
        return text

    def of(self, message: str, cwd: Path) -> list[Image]:
        images = []
        for found in _MENTION.finditer(message):
            if found[0] in self._held:
                images.append(self._held[found[0]])
            elif found.lastindex and (path := _image_at(found[found.lastindex].replace("\\ ", " ").rstrip("."), cwd)):
                images.append(self._stored(_content(path), path.name))
        return list(dict.fromkeys(images))

    def _stored(self, content: bytes, name: str) -> Image:
        if len(content) > LARGEST_IMAGE:
            raise UsageError(f"{name} has more than {LARGEST_IMAGE:,} bytes. Scale it down first.")
        if not (media_type := image_type(content)):
            raise UsageError(f"{name} is not a whole PNG, JPEG, GIF or WebP image. Save it again as one.")
        return Image(media_type, self._blobs.put(content))


def _image_at(name: str, cwd: Path) -> Path | None:
    name = unquote(name.removeprefix("file://")) if name.startswith("file://") else name
    with suppress(ValueError):  # no user can have such a name
        if name.lower().endswith(_SUFFIXES) and os.path.isfile(path := cwd / os.path.expanduser(name)):
            return path
    return None


def _content(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.read(LARGEST_IMAGE + 1)
