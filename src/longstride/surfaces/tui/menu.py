"""A question to the user, and the list that it is answered from. Gates, pickers, set-up and completion all use it."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from rich.cells import cell_len
from textual.strip import Strip

from longstride.surfaces.tui.paint import ACCENT, beside, fitted, prose, row

QUIET = 0.6
"""For how many seconds a guarded question must have been on the screen, with no key pressed, before it listens."""


class Option(NamedTuple):
    value: str
    label: str
    meaning: str = ""


class Typed(str):
    """An answer that was written, not picked."""


@dataclass(eq=False)
class Question:
    title: str = ""
    options: Sequence[Option] = ()
    typed: str = ""
    """If text is an answer too, the words that ask for it."""
    initial: str = ""
    secret: bool = False
    guarded: bool = False
    """It came unasked, so what the user was typing is not meant for it."""
    narrows: bool = False
    """Typing narrows the options."""
    index: int = 0
    narrowed_by: str = ""
    _shown: tuple[str, list[Option]] | None = None
    _quiet_since: float = math.inf
    _listening_since: float = math.inf
    answer: "asyncio.Future[str | None]" = field(default_factory=lambda: asyncio.get_running_loop().create_future())

    @property
    def shown(self) -> list[Option]:
        """Each frame asks for it, so it is worked out only when more is typed."""
        if not self._shown or self._shown[0] != self.narrowed_by:
            self._shown = self.narrowed_by, self._narrowed()
        return self._shown[1]

    @cached_property
    def _column(self) -> int:
        return max((cell_len(it.label) for it in self.options if it.meaning), default=0)

    def _narrowed(self) -> list[Option]:
        found = list(self.options)
        for word in set(self.narrowed_by.lower().split()):
            found = [it for it in found if word in f"{it.label} {it.meaning}".lower()]
        written = self.narrowed_by.strip()
        as_written = self.typed and "/" in written  # a name is not to be taken for a longer one that it begins
        return [Option(written, written), *(it for it in found if it.value != written)] if as_written else found

    @property
    def current(self) -> Option | None:
        return shown[self.index % len(shown)] if (shown := self.shown) else None

    @property
    def listening(self) -> bool:
        return not self.guarded or self._listening_since < math.inf

    def drawn(self, now: float, draft: str) -> None:
        self._quiet_since = min(self._quiet_since, now)
        if not draft and now - self._quiet_since >= QUIET:
            self._listening_since = min(self._listening_since, now)

    def takes(self, pressed_at: float) -> bool:
        """By when the key was pressed, not when it is read. One that came too early starts the wait again."""
        if self.guarded and pressed_at < self._listening_since:
            self.begin_again()
        return self.listening

    def begin_again(self) -> None:
        self._quiet_since = self._listening_since = math.inf

    def settle(self, answer: str | None) -> None:
        if not self.answer.done():
            self.answer.set_result(answer)

    def rows(self, width: int, most: int) -> list[Strip]:
        shown, live = self.shown, self.listening
        index = self.index % len(shown) if shown else 0
        first = max(0, min(index - most // 2, len(shown) - most))
        window = enumerate(shown[first : first + most], first)
        column = min(self._column, width * 2 // 3)
        rows = beside("  ", prose(width - 2, (self.title, "bold"))) if self.title else []
        for number, option in window:
            here = live and number == index
            style = f"bold {ACCENT}" if here else "" if live else "dim"
            lead = row(("❯ " if here else "  ", style), (f"{number + 1}. " * self.guarded, "dim"))
            label = fitted(row((option.label, style)), column if option.meaning else width)
            lead = Strip.join([lead, label.extend_cell_length(column + 2)])
            # What an approval grants is never cut short.
            meaning = (
                prose(width - lead.cell_length, (option.meaning, "dim")) if self.guarded and option.meaning else []
            )
            first_row, *more = meaning or [row((option.meaning, "dim"))]
            rows.append(fitted(Strip.join([lead, first_row]), width))
            rows += [Strip.join([row(" " * lead.cell_length), it]) for it in more]
        if len(shown) > most:
            rows.append(row((f"  {index + 1} of {len(shown):,}", "dim")))
        return rows + [row(("  Nothing matches.", "dim"))] * bool(self.options and not shown and not self.typed)
