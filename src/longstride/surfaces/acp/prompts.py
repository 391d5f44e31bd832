"""A prompt's blocks, as one message and its images."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from acp import schema as acp

from longstride.errors import UsageError
from longstride.journal.blobs import Blobs
from longstride.journal.records import Image
from longstride.surfaces.tui.attachments import Attachments
from longstride.text import fenced, one_line
from longstride.workspace.place import Place

Block = (
    acp.TextContentBlock
    | acp.ImageContentBlock
    | acp.AudioContentBlock
    | acp.ResourceContentBlock
    | acp.EmbeddedResourceContentBlock
)
LONGEST_RESOURCE = 100_000


@dataclass(frozen=True)
class Prompt:
    words: str
    """What the user typed. A mention stands in it by name."""
    context: str = ""
    """What the editor sent of the things mentioned."""
    images: Sequence[Image] = ()

    @property
    def text(self) -> str:
        return f"{self.words}\n\n{self.context}".strip()


def read(blocks: Sequence[Block], place: Place, blobs: Blobs) -> Prompt:
    attachments, words, context, labels = Attachments(blobs), list[str](), list[str](), list[str]()

    def image(data: str, name: str) -> None:
        try:
            labels.append(attachments.hold(base64.b64decode(data), name))
        except ValueError as error:
            raise UsageError(f"{name} is not valid base64. Attach it again.") from error

    for block in blocks:
        match block:
            case acp.TextContentBlock(text=text):
                words.append(text)
            case acp.ImageContentBlock(data=data):
                image(data, "The image")
                words.append(labels[-1].strip())
            case acp.ResourceContentBlock(uri=uri):
                words.append(_name(uri, place))
                if uri.startswith("file:") and (label := attachments.pasted(uri, place.cwd)) != uri:
                    labels.append(label)
            case acp.EmbeddedResourceContentBlock(resource=resource):
                words.append(name := _name(resource.uri, place))
                if isinstance(resource, acp.TextResourceContents):
                    context.append(_embedded(name, resource.text))
                elif (resource.mime_type or "").startswith("image/"):
                    image(resource.blob, name)
                else:
                    context.append(f"The editor's copy of {name} is not text, and was left out.")
            case _:
                raise UsageError("A prompt cannot hold sound. Send text, files or images.")
    return Prompt(_joined(words), "\n\n".join(dict.fromkeys(context)), attachments.of("".join(labels), place.cwd))


def _name(uri: str, place: Place) -> str:
    """Editors give a selection's lines as the fragment."""
    try:
        parts = urlsplit(uri)
    except ValueError:
        return one_line(uri, 2000)
    if parts.scheme != "file":
        return one_line(uri, 2000)
    name = place.name(Path(unquote(parts.path)))
    return one_line(f"@{name}" + f"#{unquote(parts.fragment)}" * bool(parts.fragment), 2000)


def _embedded(name: str, text: str) -> str:
    cut = f"\n[cut] It has {len(text):,} characters. `read` the file for the rest." * (len(text) > LONGEST_RESOURCE)
    return f"{name}, as the editor has it:\n{fenced(text[:LONGEST_RESOURCE].rstrip(chr(10)))}{cut}"


def _joined(pieces: list[str]) -> str:
    """Editors cut a sentence at each mention, and some keep the spaces."""
    text = ""
    for piece in filter(None, pieces):
        text += " " * bool(text and not text[-1].isspace() and not piece[0].isspace()) + piece
    return text.strip()
