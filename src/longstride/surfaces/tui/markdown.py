"""Rich's Markdown, set for a conversation: flush left, with no background, and with HTML kept as text."""

from collections.abc import Iterator
from typing import ClassVar

from markdown_it import MarkdownIt
from pygments.token import Comment, Generic, Keyword, Name, Number, String  # type: ignore[import-untyped]
from rich.console import Console, ConsoleOptions
from rich.markdown import CodeBlock, Heading, ListItem, Markdown, MarkdownElement
from rich.segment import Segment
from rich.style import Style
from rich.syntax import ANSISyntaxTheme, Syntax
from rich.text import Text
from rich.theme import Theme

_STYLES = {
    "code": "cyan",
    "block_quote": "italic",
    "hr": "dim",
    "link": "none",
    "link_url": "underline",
    "table.border": "dim",
    "table.header": "bold",
    "h1": "bold underline",
    **{f"h{level}": "bold" for level in range(2, 7)},
}
_TOKENS = {
    Comment: "dim",
    Keyword: "magenta",
    Name.Builtin: "cyan",
    Name.Class: "bold",
    Name.Function: "bold",
    Name.Tag: "magenta",
    Number: "cyan",
    String: "green",
    Generic.Inserted: "green",
    Generic.Deleted: "red",
}
_CODE = ANSISyntaxTheme({token: Style.parse(style) for token, style in _TOKENS.items()})
_CONSOLE = Console(theme=Theme({f"markdown.{name}": style for name, style in _STYLES.items()}), force_terminal=True)
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        yield self.text


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Syntax]:
        yield Syntax(str(self.text).rstrip(), self.lexer_name, theme=_CODE, word_wrap=True, padding=(0, 0, 0, 2))


class _Item(ListItem):
    def render_bullet(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        return self._after("• ", console, options)

    def render_number(
        self, console: Console, options: ConsoleOptions, number: int, last_number: int
    ) -> Iterator[Segment]:
        return self._after(f"{number:>{len(str(last_number - 1))}}. ", console, options)

    def _after(self, mark: str, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        lines = console.render_lines(self.elements, options.update(width=options.max_width - len(mark)), pad=False)
        for at, line in enumerate(lines):
            yield from (Segment(" " * len(mark) if at else mark), *line, Segment.line())


class _Markdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {
        "heading_open": _Heading,
        "list_item_open": _Item,
        "fence": _Code,
        "code_block": _Code,
    }


def rendered(text: str, width: int) -> list[list[Segment]]:
    """Nothing, if it is nested so deep that the parser would drop some of it."""
    document = _Markdown("", hyperlinks=False)
    document.parsed = _PARSER.parse(text)
    if any(token.level >= _PARSER.options["maxNesting"] - 1 for token in document.parsed):
        return []
    for token in (child for parent in document.parsed for child in parent.children or ()):
        token.type = "hardbreak" if token.type == "softbreak" else token.type
    return _CONSOLE.render_lines(document, _CONSOLE.options.update_width(width), pad=False)
