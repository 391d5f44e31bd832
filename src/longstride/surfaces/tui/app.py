"""The screen and the keyboard."""

import asyncio
import os
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import ClassVar

from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.strip import Strip

from longstride.errors import StrideError, UsageError
from longstride.surfaces import talk
from longstride.surfaces.tui import bars, clipboard, commands, completion, going_back, team
from longstride.surfaces.tui.desk import Desk, Work
from longstride.surfaces.tui.editor import Editor
from longstride.surfaces.tui.feed import Feed
from longstride.surfaces.tui.menu import Question, Typed
from longstride.surfaces.tui.paint import ACCENT, BLANK, Piece, row, spread
from longstride.text import count, inert, one_line

_FRAME = 0.08
_TWICE = 1.5
"""Seconds within which a key counts as pressed again."""


class StrideApp(App[None], inherit_bindings=False):
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+z", "suspend_process", priority=True)]
    CSS = """
    Screen { overflow: hidden hidden; }
    Feed { height: 1fr; margin-right: 1; }
    Bar { height: 0; }
    Horizontal { height: auto; }
    #mark { width: 2; }
    Editor { height: auto; padding: 0; scrollbar-size: 0 0; }
    Editor .text-area--cursor { color: ansi_default !important; background: ansi_default !important; }
    Editor .text-area--cursor, Editor .text-area--selection { text-style: reverse !important; }
    Editor .text-area--selection { color: ansi_default; }
    Editor .text-area--placeholder { color: ansi_default; text-style: dim; }
    """

    def __init__(self, desk: Desk, first: Callable[[], Work]) -> None:
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"
        self.desk, desk.app, self._first = desk, self, first
        self.feed, self.editor = Feed(), Editor(self._offer, self._pasted, partial(commands.said_before, desk))
        self._above, self._below, self._mark = bars.Bar(), bars.Bar(), bars.Bar(id="mark")
        self._questions: list[tuple[Question, Callable[[], None]]] = []
        self._completing, self._word, self._dismissed = Question(), "", ""
        self._files: list[str] = []
        self._references: dict[str, str] = {}
        self._hint: tuple[Piece, float] = ("", 0)
        self._last_key = ("", 0.0)
        self._whole_checklist = self._watched = self._away = False
        self._commands: dict[str, str] = {}
        self._frame: asyncio.TimerHandle | None = None
        self._drawn = self._listed = 0.0
        self.error: Exception | None = None

    def compose(self) -> ComposeResult:
        yield from (self.feed, self._above, Horizontal(self._mark, self.editor), self._below)

    def on_mount(self) -> None:
        asyncio.get_running_loop().set_task_factory(None)  # Textual's eager tasks would run before they are recorded
        self.desk.shown = True
        self.feed.show(self.desk.story.blocks)
        self.editor.focus()
        self.redraw()
        self.call_after_refresh(lambda: self.desk.spawn(self._first()) and None)

    def on_unmount(self) -> None:
        self.desk.shown = False

    def on_resize(self, resize: events.Resize) -> None:
        self.editor.styles.max_height = max(resize.size.height * 2 // 5, 1)
        self.redraw_soon()

    def on_app_focus(self) -> None:
        self._watched = True

    def on_app_blur(self) -> None:
        self._watched = False

    def on_feed_moved(self) -> None:
        self.redraw_soon()

    def on_feed_selected(self, selected: Feed.Selected) -> None:
        self.copy_to_clipboard(selected.text)

    def on_text_area_changed(self) -> None:
        self._follow_draft()

    # What the desk and the commands ask of the screen.

    async def ask(self, question: Question, dismiss: Callable[[], None] | None = None) -> str | None:
        """`None` if the user pressed Escape, unless `dismiss` does something else about that."""
        draft = "" if question.guarded else self.editor.text
        self._questions.append(entry := (question, dismiss or partial(question.settle, None)))
        if not question.guarded:
            self.editor.put(question.initial)
        self.redraw()
        try:
            return await question.answer
        finally:
            self._questions.remove(entry)
            if not question.guarded:
                self.editor.put(draft)
            for waiting, _ in self._questions:
                waiting.begin_again()
            self.editor.secret = False
            self.redraw_soon()

    def give_back(self, message: str) -> None:
        if self.desk.shown:
            self.editor.put(f"{message}\n{self.editor.text}".strip())

    def hint(self, text: str, style: str = "") -> None:
        self._hint = ((text, style), time.monotonic() + max(_TWICE, len(text) / 15))
        self.redraw_soon()

    def call_user(self, text: str, *, urgent: bool) -> None:
        """What is not urgent is spared a user who, by the terminal's word, is looking."""
        if self._driver and self.desk.shown and not self._away and (urgent or not self._watched):
            text = one_line(inert(text), 120)
            speaks_777 = "VTE_VERSION" in os.environ or os.environ.get("TERM", "").startswith(("rxvt", "foot"))
            code = f"\x1b]777;notify;Longstride;{text}\a" if speaks_777 else f"\x1b]9;Longstride: {text}\a"
            self._driver.write("\a" + (f"\x1bPtmux;\x1b{code}\x1b\\" if "TMUX" in os.environ else code))

    def copy_to_clipboard(self, text: str) -> None:
        super().copy_to_clipboard(text)
        self.desk.spawn(asyncio.to_thread(clipboard.copy, text, self.desk.sitting.place.root))
        self.hint(f"Copied {count(len(text), 'character')}")

    def crash(self, error: Exception) -> None:
        self.error = error
        self.exit()

    def leave(self) -> None:
        """On a signal, unless that was meant for the user's own editor."""
        if not self._away:
            self.exit()

    async def _in_own_editor(self, text: str) -> str:
        """The agent works on meanwhile."""
        command = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
        with tempfile.TemporaryDirectory(dir=self.desk.journal.home.folder("drafts")) as folder:
            (path := Path(folder) / "message.md").write_text(text, encoding="utf-8")
            with self.batch_update(), self.suspend():
                self._away = True
                code = await asyncio.to_thread(subprocess.call, f"{command} {shlex.quote(str(path))}", shell=True)
            self._away = False
            self.refresh(layout=True)
            for question, _ in self._questions:
                question.begin_again()
            if code:
                raise UsageError(f"`{command}` ended with {code}, so the text is unchanged. EDITOR names your editor.")
            return path.read_text(encoding="utf-8-sig", errors="replace").rstrip()

    # Drawing.

    def redraw_soon(self, delay: float = 0.01) -> None:
        loop = asyncio.get_running_loop()
        if not self._frame or self._frame.when() > loop.time() + delay:
            if self._frame:
                self._frame.cancel()
            self._frame = loop.call_later(delay, self.call_next, self.redraw)

    def redraw(self) -> None:
        self._frame, desk, now = None, self.desk, time.monotonic()
        if not desk.shown:
            return
        width, question, draft = self.size.width - 1, self._question, self.editor.text
        if question:
            question.drawn(now, draft)
        rule = row(("─" * self.size.width, ACCENT if draft.startswith("!") or desk.sitting.settings.plan else "dim"))
        more = spread(BLANK, row(("↓ more below · ctrl+end", ACCENT)), width) if self.feed.top else BLANK
        self._above.show([more, *self._in_hand(width, question), rule])
        self._mark.show([row(("❯", f"bold {ACCENT}"))])
        self.editor.secret = bool(question and question.secret)
        self.editor.placeholder = self._placeholder(question)
        hint = self._hint[0] if now < self._hint[1] else self._keys(question)
        footer = bars.footer(width, desk.sitting.settings, desk.sitting.session, desk.window, hint)
        self._below.show([rule, *(self._completing.rows(width, 6) or [footer])])
        if now >= self._drawn:  # a reply that is slow to lay out gets fewer frames, and the keyboard the rest
            desk.story.catch_up()
            self.feed.lay_out()
            self._drawn = now + 4 * (time.monotonic() - now)
        self.feed.refresh()
        waits = question and not question.listening and not draft
        if (desk.work and not question) or waits or now < self._hint[1]:
            self.redraw_soon(_FRAME)

    def _in_hand(self, width: int, question: Question | None) -> list[Strip]:
        desk, height = self.desk, self.size.height
        if question:
            return question.rows(width, max(5, height // 2 - 1)) + bars.queued(width, desk.queued)
        rows = bars.activity(width, desk.doing, desk.since, desk.sitting.latest_output()[-3:]) if desk.work else []
        rows += team.in_the_background(width, desk.story.tree.top, max(height // 8, 1))
        items = desk.sitting.session.checklist
        if self._whole_checklist or (desk.story.checklist_is_current and any(it.state != "done" for it in items)):
            most = height - 12 if self._whole_checklist else height // 6 if desk.work else 1
            rows += bars.checklist(width, items, max(most, 1))
        rows += [row((f"  {desk.proposals}", "dim"))] * bool(desk.proposals and not desk.work)
        return rows + bars.queued(width, desk.queued)

    def _placeholder(self, question: Question | None) -> str:
        if question:
            return question.typed or "Type to narrow the list"
        if self.desk.plan:
            return "Enter brings up the plan's approval, or say what to change"
        if self.desk.work:
            return "A message now steers the next step"
        return (
            "Enter goes on, or say what to do instead"
            if self.desk.can_go_on
            else "Say what to do   @ file   / command   ! shell"
        )

    def _keys(self, question: Question | None) -> Piece:
        if question and not question.listening:
            return ("Send or clear your message, and then answer" * bool(self.editor.text) or "…", "yellow")
        if question:
            return (
                "↑↓ choose · " * bool(question.options)
                + "enter confirms · esc "
                + ("stops" if question.guarded else "cancels"),
                "dim",
            )
        if self.feed.cursor is not None:
            return ("↑↓ move · enter opens and closes · esc leaves", "dim")
        return ("This runs as you, outside the sandbox", "dim") if self.editor.text.startswith("!") else ""

    # The keyboard.

    @property
    def _question(self) -> Question | None:
        """One that came unasked waits until the user has done with those that they asked for."""
        waiting = [it for it, _ in reversed(self._questions) if not it.answer.done()]
        return min(waiting, key=lambda it: it.guarded, default=None)

    async def _offer(self, event: events.Key) -> bool:
        key, question = event.key, self._question
        again = self._last_key[0] == key and event.time - self._last_key[1] < _TWICE
        self._last_key = (key, event.time)
        listening = bool(question and question.takes(event.time))
        self._follow_draft()
        try:
            return (
                self._look(event)
                or self._complete(key)
                or bool(question and listening and self._answer(question, key))
                or await self._act(key, again=again)
            )
        except (StrideError, OSError) as error:
            self.desk.note(str(error), "red")
            return True
        finally:
            if key in ("enter", "escape"):
                await self._settle()

    async def _settle(self) -> None:
        """Keys that were typed ahead are meant for what the last one brings up, so they wait for it."""
        deadline = time.monotonic() + _TWICE
        await asyncio.sleep(0.002)
        while self.desk.work and not (self.desk.steerable or self._question) and time.monotonic() < deadline:
            await asyncio.sleep(0.002)

    def _look(self, event: events.Key) -> bool:
        feed, page = self.feed, max(self.feed.size.height - 2, 1)
        actions: dict[str, Callable[[], None]] = {
            "pageup": partial(feed.move, -page),
            "pagedown": partial(feed.move, page),
            "ctrl+home": feed.to_start,
            "ctrl+end": feed.to_end,
            "ctrl+o": feed.toggle_all,
            **dict.fromkeys(("shift+up", "ctrl+up", "ctrl+p"), partial(feed.move_cursor, -1)),
            **dict.fromkeys(("shift+down", "ctrl+down", "ctrl+n"), partial(feed.move_cursor, +1)),
        }
        if feed.cursor is not None:
            actions |= {"up": actions["shift+up"], "down": actions["shift+down"], "escape": feed.to_end}
            actions |= dict.fromkeys(("enter", "space"), partial(feed.toggle, feed.cursor))
        if action := actions.get(event.key):
            action()
        elif event.character:
            feed.cursor = None
        return bool(action)

    def _complete(self, key: str) -> bool:
        menu = self._completing
        if not (option := menu.current) or key not in ("up", "down", "tab", "enter", "escape"):
            return False
        if key in ("up", "down"):
            menu.index += 1 if key == "down" else -1
        elif key == "escape":
            self._dismissed, self._last_key = self._word, ("", 0)
        elif key == "enter" and option.value.strip() == self._word:
            return False
        else:
            self.editor.replace_word(self._word, option.value)
        runs = key == "enter" and option.value.startswith("/")
        self._follow_draft()
        return not runs

    def _answer(self, question: Question, key: str) -> bool:
        text, shown = self.editor.whole.strip(), question.shown
        if key in ("up", "down") and shown and not (question.guarded and text):
            question.index += 1 if key == "down" else -1
        elif question.guarded and not text and key in map(str, range(1, len(shown) + 1)):
            question.settle(shown[int(key) - 1].value)
        elif key != "enter" or (question.guarded and commands.named(self.desk, text)):
            return False
        elif (option := question.current) and not (text and question.typed and not question.narrowed_by):
            question.settle(option.value)
        elif question.typed and (text or not question.guarded):
            question.settle(Typed(text))
            self.editor.put_away() if question.guarded else self.editor.put("")
        return True

    async def _act(self, key: str, *, again: bool) -> bool:
        desk, editor = self.desk, self.editor
        dismiss = next((it for question, it in self._questions if question is self._question), None)
        match key:
            case "enter":
                self.feed.to_end()
                if commands.submit(desk, editor.whole, may_go_on=not dismiss):
                    editor.put_away()
            case "ctrl+c" if editor.selected_text and not editor.secret:
                self.copy_to_clipboard(editor.selected_text)
            case "ctrl+c" if editor.text:
                editor.put_away()
                self._last_key = ("", 0)
            case "escape" | "ctrl+c" if dismiss or desk.work:
                (dismiss or desk.interrupt)()
                self._last_key = ("", 0)
            case "escape" if again and not editor.text and desk.story.turns:
                desk.begin(going_back.fork(desk, ""), "forking")
            case "escape":
                self.feed.to_end()
            case "ctrl+c" | "ctrl+d" if not editor.text:
                self.exit() if again or (key == "ctrl+d" and not desk.work) else self.hint(f"Press {key} again to quit")
            case "shift+tab" if not dismiss:
                order = ["auto", *["plan"] * (not desk.work), "ask"]
                now = talk.mode_of(desk.sitting.settings)
                desk.set_mode(mode := order[(order.index(now) + 1) % len(order)] if now in order else "ask")
                self.hint(talk.MODES[mode], "dim")
            case "ctrl+t":
                self._whole_checklist = not self._whole_checklist
            case "ctrl+r" if not dismiss:
                desk.spawn(commands.search_history(desk))
            case "ctrl+g" if not editor.secret:
                editor.put(await self._in_own_editor(editor.whole))
            case "ctrl+v":
                desk.spawn(self._paste_image())
            case "ctrl+l":
                self.refresh(repaint=True, layout=True)
            case _:
                return False
        return True

    def _pasted(self, text: str, at: float) -> str:
        if question := self._question:
            question.takes(at)
            return text.strip() if question.secret else text
        try:
            return self.desk.attachments.pasted(text, self.desk.sitting.place.cwd)
        except (StrideError, OSError) as error:
            self.desk.note(str(error), "red")
            return text

    async def _paste_image(self) -> None:
        if content := await asyncio.to_thread(clipboard.image, self.desk.sitting.place.root):
            self.editor.insert(
                self.desk.attachments.hold(content, "The clipboard's image"), maintain_selection_offset=False
            )
        else:
            self.hint("The clipboard has no image, or no wl-paste or xclip is here to read it", "yellow")

    def _follow_draft(self, *, afresh: bool = False) -> None:
        question, place = self._question, self.desk.sitting.place
        if question and question.narrows and question.narrowed_by != self.editor.text:
            question.narrowed_by, question.index = self.editor.text, 0
        quiet = self.editor.recalling or (question and not question.guarded)
        word = "" if quiet else completion.word_before(self.editor.before_cursor)
        self._dismissed = self._dismissed if word == self._dismissed else ""
        if (word := "" if self._dismissed else word) != self._word or afresh:
            options = []
            if word.startswith("/"):
                self._commands = self._commands if self._word.startswith("/") else commands.described(self.desk)
                options = completion.commands(word, self._commands)
            elif word:
                options = completion.mentions(word, self._files, self._references, place.cwd)
                if ":" in word and ":" not in self._word:
                    self.desk.spawn(self._list_references())
                if not self._word and time.monotonic() > self._listed:
                    self.desk.spawn(self._list_files())
            self._completing, self._word = Question(options=options), word
        self.redraw_soon()

    async def _list_files(self) -> None:
        self._listed = time.monotonic() + _TWICE
        self._files = await asyncio.to_thread(completion.listing, self.desk.sitting.place)
        self._follow_draft(afresh=True)

    async def _list_references(self) -> None:
        self._references = await self.desk.in_thread(partial(completion.known_references, self.desk.sitting.place))
        self._follow_draft(afresh=True)
