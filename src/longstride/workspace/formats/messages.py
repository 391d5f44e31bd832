"""What the opener is asked, and what it answers."""

from msgspec import Struct, field

from longstride.workspace.formats import Window

LARGEST_TEXT = 16 * 2**20
MOST_IMAGES = 4


class Request(Struct, frozen=True):
    name: str
    """As the model is to write it, with the parts that led here."""
    file: str
    """Its own name, whose suffix may tell its format."""
    part: str
    window: Window
    for_program: bool = False
    """All that was asked for is wanted, or else an error."""
    room: int = 0
    """The characters after which no further page, cell or row is needed."""
    path: bytes = b""
    """Where it is, if it is a file on disk."""
    joint: str = ":"
    """What stands between its name and a part's."""
    seconds: float = 15
    """Of CPU time, after which the answer is what there is so far."""

    def naming(self, part: object) -> str:
        return f"{self.name}{self.joint}{part}"


class Text(Struct, tag=True):
    """To be shown as a plain file would be."""

    name: str
    content: bytes
    file: str = ""
    images: list[bytes] = field(default_factory=list)
    note: str = ""
    windowed: bool = False
    """The window has been used, to choose pages or the like."""
    excerpt: bool = False
    skipped: int = 0
    """The lines before an excerpt."""
    more: bool = False


class Unit(Struct):
    title: str
    text: str = ""
    outputs: list[str] = field(default_factory=list)
    part: str = ""
    """Names all of it."""


class Units(Struct, tag=True):
    """Pages, cells, members or tables."""

    name: str
    noun: str
    first: int
    total: int
    units: list[Unit]
    until: int
    """The last that was asked for."""
    note: str = ""
    left_out: str = ""


class Bare(Struct):
    """A value that is not shown as a string."""

    text: str


Cell = int | float | str | Bare | None


class Rows(Struct, tag=True):
    name: str
    columns: list[str]
    first: int
    total: int | None
    rows: list[list[Cell]]


class Failure(Struct, tag=True):
    message: str


Answer = Text | Units | Rows | Failure
