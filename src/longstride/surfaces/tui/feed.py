"""The scrolling transcript. It is placed by block and row, so it never lays out more than is on the screen."""

import re
from collections.abc import Iterator
from itertools import islice

from rich.style import Style
from textual import events
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from longstride.surfaces.tui import paint
from longstride.surfaces.tui.blocks import Block

Spot = tuple[int, int]
"""A block's number, and one of its rows."""
_MARGIN = re.compile("  │ |..")
_WHEEL = 3
_REVERSE = Style(reverse=True)


class Feed(Widget):
    ALLOW_SELECT = False

    class Selected(Message):
        def __init__(self, text: str) -> None:
            super().__init__()
            self.text = text

    class Moved(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.blocks: list[Block] = []
        self.top: Spot | None = None
        """`None` follows the end."""
        self.cursor: int | None = None
        """The block that the keyboard is on."""
        self.all_open = False
        self._spots: list[Spot | None] = []
        self._drag: list[tuple[int, int, int]] = []

    def show(self, blocks: list[Block]) -> None:
        self.blocks = blocks
        self.to_end()

    def to_end(self) -> None:
        self.top, self.cursor, self._drag = None, None, []
        self.refresh()

    def to_start(self) -> None:
        self._place((0, 0))

    def move(self, rows: int) -> None:
        if start := self.top or self._last_top():
            self._place([start, *islice(self._walk(start, backwards=rows < 0), abs(rows) + (rows > 0))][-1])

    def move_cursor(self, by: int) -> None:
        """To the next block that opens. Past the last, the keyboard leaves the transcript."""
        on_screen = max((spot[0] for spot in self._spots if spot), default=0) + 1 if self.top else len(self.blocks)
        start = on_screen if self.cursor is None else self.cursor
        numbers = range(start + by, len(self.blocks) if by > 0 else -1, by)
        if (found := next((number for number in numbers if self.blocks[number].opens), None)) is not None:
            self.cursor = found
            if self._head(found) not in self._spots:
                self._place((found, 0))
        elif by > 0:
            self.to_end()
        self.refresh()

    def toggle(self, number: int) -> None:
        """The screen moves as little as will show the block, or as much of it as fits."""
        if (block := self.blocks[number]).opens:
            block.flipped = not block.flipped
            start, end = (number, 0), (number, len(self._rows(number)))
            whole = [start, *islice(self._walk(end, backwards=True), self.size.height)][-1]
            self._place(min(max(self.top or self._last_top() or start, whole), start))

    def toggle_all(self) -> None:
        self.all_open = not self.all_open
        for block in self.blocks:
            block.flipped = False
        self.top = self.top and (self.top[0], 0)
        self.refresh()

    def reveal(self, block: Block) -> None:
        """From its start, if it is taller than the screen."""
        self._place((self.blocks.index(block), 0))

    def lay_out(self) -> None:
        last = self._last_top()
        self.top = self.top if self.top and last and self.top < last else None
        self.cursor = self.cursor and min(self.cursor, len(self.blocks) - 1)
        top = self.top or last
        spots = list(islice(self._walk(top), self.size.height)) if top else []
        self._spots = [*[None] * (self.size.height - len(spots)), *spots]

    def render_lines(self, crop: Region) -> list[Strip]:
        self.lay_out()
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        width = self.size.width
        if y >= len(self._spots) or not (spot := self._spots[y]):
            return Strip.blank(width, self.rich_style)
        strip = self._row(spot)
        if self.cursor is not None and spot == self._head(self.cursor):
            strip = strip.extend_cell_length(width).apply_style(_REVERSE)
        elif span := self._span(spot):
            start, end = (min(at, strip.cell_length) for at in span)
            strip = Strip.join([strip.crop(0, start), strip.crop(start, end).apply_style(_REVERSE), strip.crop(end)])
        return strip.adjust_cell_length(width).apply_style(self.rich_style)

    def on_mouse_scroll_up(self) -> None:
        self.move(-_WHEEL)

    def on_mouse_scroll_down(self) -> None:
        self.move(_WHEEL)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if event.button == 1 and any(self._spots):
            self._drag = [self._under(event)] * 2
            self.capture_mouse()

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._drag and self.app.mouse_captured is self:
            if beyond := (event.y >= self.size.height) - (event.y <= 0):
                self.move(beyond)
            self._drag[1] = self._under(event)
            self.refresh()

    def on_mouse_up(self) -> None:
        if self.app.mouse_captured is not self:
            return
        self.release_mouse()
        if self._drag and self._drag[0] == self._drag[1]:
            self.toggle(self._drag[0][0])
            self._drag = []
        elif self._drag:
            lines = []
            for spot in self._walk(min(self._drag)[:2]):
                if not (span := self._span(spot)):
                    break
                lines.append(self._row(spot).crop(*span).text.rstrip())
            self.post_message(self.Selected("\n".join(lines)))
        self.refresh()

    def _under(self, event: events.MouseEvent) -> tuple[int, int, int]:
        spot = next(filter(None, self._spots[max(0, min(event.y, len(self._spots) - 1)) :]), (0, 0))
        return *spot, max(event.x - self.gutter.left, 0)

    def _span(self, spot: Spot) -> tuple[int, int] | None:
        """The selected cells of a row. The margin's marks are no part of the text."""
        if not self._drag or self._drag[0] == self._drag[1]:
            return None
        first, last = sorted(self._drag)
        if not first[:2] <= spot <= last[:2]:
            return None
        margin = _MARGIN.match(self._row(spot).text)
        start = max(first[2] if spot == first[:2] else 0, margin.end() if margin else 0)
        return start, max(start, last[2] + 1 if spot == last[:2] else self.size.width)

    def _place(self, top: Spot) -> None:
        last = self._last_top()
        self.top = top if last and top < last else None
        self.post_message(self.Moved())
        self.refresh()

    def _last_top(self) -> Spot | None:
        return [None, *islice(self._walk((len(self.blocks), 0), backwards=True), self.size.height)][-1]

    def _walk(self, start: Spot, *, backwards: bool = False) -> Iterator[Spot]:
        """From `start` on; or from just before it, back."""
        first, line = start
        for number in range(min(first, len(self.blocks) - 1), -1, -1) if backwards else range(first, len(self.blocks)):
            lines = range(len(self._rows(number)))
            if number == first:
                lines = lines[:line] if backwards else lines[line:]
            yield from ((number, it) for it in (reversed(lines) if backwards else lines))

    def _head(self, number: int) -> Spot:
        return number, int(self._apart(number))

    def _apart(self, number: int) -> bool:
        group = self.blocks[number].group
        return number > 0 and not (group and group == self.blocks[number - 1].group)

    def _row(self, spot: Spot) -> Strip:
        rows = self._rows(spot[0]) if spot[0] < len(self.blocks) else []
        return rows[spot[1]] if spot[1] < len(rows) else paint.BLANK

    def _rows(self, number: int) -> list[Strip]:
        block = self.blocks[number]
        return block.rows(self.size.width, opened=block.flipped != self.all_open, apart=self._apart(number))
