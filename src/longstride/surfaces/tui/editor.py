"""Where the user types. It always has the keyboard, and offers each key to the app first."""

import re
from collections.abc import Awaitable, Callable
from typing import ClassVar

from rich.text import Text
from textual import events
from textual._ansi_sequences import ANSI_SEQUENCES_KEYS
from textual.binding import Binding, BindingType
from textual.keys import Keys
from textual.widgets import TextArea

from longstride.text import count, inert

# Many terminals send this for Alt+Enter or Shift+Enter, and Textual would take it for a plain Enter.
ANSI_SEQUENCES_KEYS["\x1b\r"] = (Keys.ControlJ,)  # type: ignore[index]
_NEWLINE_KEYS = ("ctrl+j", "shift+enter", "alt+enter", "ctrl+enter")
_UNSEEN = "\u3000\u00a0\u200c\u200d"
"""Spaces and joiners that input methods send, and that Python does not call printable."""
_LONG_PASTE = 12, 2000
"""In lines and in characters."""


class Editor(TextArea):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("alt+b,alt+left", "cursor_word_left"),
        Binding("alt+f,alt+right", "cursor_word_right"),
        Binding("alt+d", "delete_word_right"),
        Binding("ctrl+underscore", "undo"),
    ]

    def __init__(
        self,
        offer: Callable[[events.Key], Awaitable[bool]],
        pasted: Callable[[str, float], str],
        earlier: Callable[[], list[str]],
    ) -> None:
        super().__init__(compact=True, highlight_cursor_line=False)
        self.cursor_blink = False
        self.secret = False
        self._offer, self._pasted, self._earlier = offer, pasted, earlier
        self._history: list[str] | None = None
        self._back, self._unsent = 0, ""
        self._pastes: dict[str, str] = {}

    @property
    def whole(self) -> str:
        """With each long paste in place of its label."""
        return re.sub(r"\[Paste \d+: [^]]*\]", lambda found: self._pastes.get(found[0], found[0]), self.text)

    @property
    def before_cursor(self) -> str:
        return self.get_text_range((0, 0), self.cursor_location)

    @property
    def past(self) -> list[str]:
        """The newest first."""
        if self._history is None:
            self._history = self._earlier()
        return self._history

    @property
    def recalling(self) -> bool:
        return self._back > 0 and self.text == inert(self.past[self._back - 1])

    def put(self, text: str) -> None:
        self.load_text(inert(text))
        self.move_cursor(self.document.end)

    def put_away(self) -> None:
        """Empty the editor, into the history unless it holds a secret."""
        if (text := self.whole).strip() and not self.secret:
            self._history = [text, *(it for it in self.past if it != text)]
        self._back = 0
        self.put("")

    def replace_word(self, word: str, by: str) -> None:
        line, column = self.cursor_location
        self.replace(by, (line, column - len(word)), (line, column), maintain_selection_offset=False)

    def get_line(self, line_index: int) -> Text:
        line = super().get_line(line_index)
        return Text("•" * len(line), end="", no_wrap=True) if self.secret else line

    async def _on_key(self, event: events.Key) -> None:
        event.stop()
        event.prevent_default()
        if event.key == "enter" and self.before_cursor.endswith("\\"):
            self.replace_word("\\", "\n")
        elif await self._offer(event):
            pass
        elif event.key in _NEWLINE_KEYS:
            self._type("\n")
        elif event.key == "up" and self.navigator.is_first_wrapped_line(self.cursor_location):
            self._recall(+1)
        elif event.key == "down" and self.navigator.is_last_wrapped_line(self.cursor_location):
            self._recall(-1)
        elif bindings := self._bindings.key_to_bindings.get(event.key):
            # Here and now: by way of the app, a Backspace would be overtaken by the keys that follow it.
            await self.run_action(bindings[-1].action)
        elif event.character and (event.is_printable or event.character in _UNSEEN):
            self._type(event.character)

    async def _on_paste(self, event: events.Paste) -> None:
        event.stop()
        event.prevent_default()
        text = self._pasted(re.sub(r"\r\n?", "\n", event.text), event.time)
        lines = len(text.splitlines())
        if (lines > _LONG_PASTE[0] or len(text) > _LONG_PASTE[1]) and not self.secret:
            size = count(lines, "line") if lines > 1 else count(len(text), "character")
            self._pastes[label := f"[Paste {len(self._pastes) + 1}: {size}]"] = text
            text = label
        self._type(inert(text))

    def _type(self, text: str) -> None:
        self.replace(text, *self.selection, maintain_selection_offset=False)

    def _recall(self, by: int) -> None:
        if not self.secret and 0 <= self._back + by <= len(self.past):
            self._unsent = self._unsent if self.recalling else self.text or self._unsent * bool(self._back)
            self._back += by
            self.put(self.past[self._back - 1] if self._back else self._unsent)
