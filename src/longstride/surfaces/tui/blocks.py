"""What the transcript is made of. A block is cheap to make, and is laid out only when it comes on the screen."""

import json
import re
from collections.abc import Callable
from contextlib import suppress

from msgspec import to_builtins
from textual.strip import Strip

from longstride.agent import wording
from longstride.journal.records import Call, CheckRun, Decision, Observation, Proof, Status
from longstride.policy.gates import Gate
from longstride.surfaces import summary
from longstride.surfaces.transcript import headline
from longstride.surfaces.tui import paint
from longstride.surfaces.tui.paint import ACCENT, PROOF, Piece, beside, fitted, prose, row, verbatim
from longstride.text import count, one_line

_MARKS = {Status.OK: ("✓", "green"), Status.FAILED: ("✗", "red"), Status.UNKNOWN: ("?", "yellow")}
_VERDICTS = {
    "verified": ("✓", "green"),
    "proven": ("✓", "green"),
    "unverified": ("○", "yellow"),
    "unproven": ("○", "yellow"),
}
_BAR = ("┃ ", PROOF)
INSIDE = ("  │ ", "dim")
_PREVIEW = 10
_LONG_MESSAGE = 20
_DECISIONS = {
    Decision.ONCE: "allowed once",
    Decision.SESSION: "allowed for this session",
    Decision.ALWAYS: "always allowed",
    Decision.DENY: "denied",
    Decision.MODE: "mode",
    Decision.TEXT: "answered",
    Decision.WITHDRAWN: "withdrawn",
}


class Block:
    group = ""
    """Neighbours of one group have no blank row between them."""
    opens = False
    flipped = False
    """Open while the others are closed, or the other way round."""
    _laid: tuple[tuple[int, bool, bool], list[Strip]] | None = None

    def rows(self, width: int, *, opened: bool, apart: bool) -> list[Strip]:
        if not self._laid or self._laid[0] != (width, opened, apart):
            self._laid = (width, opened, apart), [paint.BLANK] * apart + self.draw(max(width, 20), opened)
        return self._laid[1]

    def changed(self) -> None:
        self._laid = None

    def draw(self, width: int, opened: bool) -> list[Strip]:
        raise NotImplementedError


class Drawn(Block):
    """What a command has to show."""

    def __init__(self, draw: Callable[[int], list[Strip]]) -> None:
        self._draw = draw

    def draw(self, width: int, opened: bool) -> list[Strip]:
        return beside("  ", self._draw(width - 2))


class Note(Block):
    """From the runtime or the app. It opens to `detail`."""

    group = "notes"

    def __init__(self, text: str, style: str = "dim", detail: str = "") -> None:
        self.text, self.style, self.detail, self.opens = text, style, detail, bool(detail)

    def draw(self, width: int, opened: bool) -> list[Strip]:
        mark = {"red": "✗ ", "yellow": "▲ ", "green": "✓ "}.get(self.style, "· ")
        head = beside((mark, self.style), prose(width - 2, (self.text, self.style), handle(self, opened)))
        return head + (beside(INSIDE, verbatim(width - 4, self.detail), INSIDE) if opened and self.opens else [])


class Said(Block):
    def __init__(self, text: str, images: int = 0) -> None:
        self.text, self.images = text, images
        self.opens = text.count("\n") > _LONG_MESSAGE or len(text) > _LONG_MESSAGE * 100

    def draw(self, width: int, opened: bool) -> list[Strip]:
        short = self.opens and not opened
        text = "\n".join(self.text[: _PREVIEW * 100].split("\n")[:_PREVIEW]) if short else self.text
        rows = (verbatim(width - 2, text, "bold") if self.opens else prose(width - 2, (text, "bold"))) + [
            row((f"… {count(len(self.text) - len(text), 'more character')} ▸", "dim"))
        ] * short
        return beside(
            ("❯ ", f"bold {ACCENT}"), rows + [row((f"with {count(self.images, 'image')}", "dim"))] * bool(self.images)
        )


class Answer(Block):
    def __init__(self, text: str, *, streaming: bool = False) -> None:
        self.text, self._streaming = text, streaming

    def draw(self, width: int, opened: bool) -> list[Strip]:
        return beside("● ", paint.markdown(width - 2, self.text, streaming=self._streaming))


class Effect(Block):
    group, opens = "calls", True
    observation: Observation | None = None
    running = False
    patch: Callable[[], str] | None = None
    """What it did to the files, if it changed any."""
    recent = False
    """Only a recent edit shows the start of its diff unasked, so that scrolling back never waits for git."""

    def __init__(self, call: Call) -> None:
        self.call = call

    @property
    def mark(self) -> Piece:
        if self.observation:
            return _MARKS.get(self.observation.status, ("–", "yellow"))
        return ("◐", ACCENT) if self.running else ("○", "dim")

    def draw(self, width: int, opened: bool) -> list[Strip]:
        seen, (name, _, subject) = self.observation, headline(self.call, 400).partition(" ")
        told, edits = seen.summary if seen else "", name in ("edit", "write")
        if seen and seen.summary == wording.denied("").summary:
            told = "denied"
        elif told == wording.UNKNOWN.summary:
            told = "cut short, result unknown"
        elif subject:
            told = re.sub(rf"(?:^|(?<= )){re.escape(subject)},? ", "", told, count=1).replace("edited ", "", edits)
        patch = self.patch() if self.patch and (opened or (edits and self.recent)) else ""
        told += ", changed files" * bool(self.patch and not edits)
        told = one_line(told, max(width // 3, width - len(name + subject) - 10))
        tail = row((f"  {told}".rstrip(), "dim"), handle(self, opened))
        head = fitted(row("  ", self.mark, " ", (name, "bold"), f" {subject}".rstrip()), width - tail.cell_length)
        if opened:
            said = [] if edits and patch else self._given(width - 4)
            below = beside(INSIDE, said + self._result(width - 4) + paint.diff(width - 4, patch), INSIDE)
        else:
            below = beside("  ", preview(paint.diff(width - 2, patch, brief=True)))
        return [Strip.join([head, tail]), *below]

    def _given(self, width: int) -> list[Strip]:
        lines = [self.call.arguments]
        with suppress(ValueError, AttributeError, RecursionError):
            lines = [
                ("$ " if key == "command" else f"{key}: ")
                + (it if isinstance(it, str) else json.dumps(it, ensure_ascii=False))
                for key, it in json.loads(self.call.arguments).items()
            ]
        return verbatim(width, "\n".join(lines), "dim") if lines else []

    def _result(self, width: int) -> list[Strip]:
        if not (seen := self.observation):
            return []
        summary = seen.summary * (seen.status is not Status.OK or not (seen.body or self.patch))
        parts = ((summary, "dim"), (seen.body, ""), (seen.rest, "dim"))
        return [it for text, style in parts if text for it in verbatim(width, text, style)]


class Command(Block):
    """The user's own, whose output they asked to see."""

    def __init__(self, command: str, output: str) -> None:
        self.command, self.output, self.opens = command, output, output.count("\n") >= _LONG_MESSAGE

    def draw(self, width: int, opened: bool) -> list[Strip]:
        status, _, output = self.output.partition("\n")
        failed = not status.startswith("[ok]")
        rows = verbatim(width - 4, output) * bool(output)
        rows += verbatim(width - 4, status.partition("] ")[2], "red" if failed else "dim") * (failed or not output)
        if self.opens and not opened:
            rows = [row((f"… {len(rows) - _LONG_MESSAGE:,} earlier lines ▸", "dim")), *rows[-_LONG_MESSAGE:]]
        head = beside(("! ", f"bold {ACCENT}"), verbatim(width - 2, self.command, "bold"))
        return head + beside(INSIDE, rows, INSIDE)


class Checked(Block):
    group, opens = "proof", True

    def __init__(self, run: CheckRun, output: Callable[[], str]) -> None:
        self.run, self._output = run, output

    def draw(self, width: int, opened: bool) -> list[Strip]:
        mark = _MARKS[Status.OK if self.run.passed else Status.FAILED]
        tail = fitted(row((f"  {summary.ran(self.run)}", "dim"), handle(self, opened)), width * 2 // 3)
        head = row(_BAR, mark, (" check ", f"bold {PROOF}"), one_line(self.run.command, 400))
        whole = (
            [*verbatim(width - 4, f"$ {self.run.command}", "dim"), *verbatim(width - 4, self._output())]
            if opened
            else []
        )
        return [Strip.join([fitted(head, width - tail.cell_length), tail]), *beside(_BAR, beside("  ", whole), _BAR)]


class Verdict(Block):
    """How a turn or a proof came out, and what the proof does and does not show."""

    group = "proof"

    def __init__(self, word: str, meaning: str, proof: Proof | None, facts: list[tuple[str, str]], more: str) -> None:
        self.word, self.meaning, self.proof, self.facts, self.more = word, meaning, proof, facts, more

    def draw(self, width: int, opened: bool) -> list[Strip]:
        mark, colour = _VERDICTS.get(self.word, ("✗", "red"))
        rows = prose(width - 4, (self.word.replace("_", " "), f"bold {colour}"), f"  {self.meaning}")
        for name, text in [*summary.proof_facts(to_builtins(self.proof) or {}), *self.facts]:
            rows += prose(width - 4, (f"{name}: {text}", "dim")) if text else []
        rows += prose(width - 4, self.more) if self.more else []
        return beside(_BAR, beside((f"{mark} ", colour), rows), _BAR)


class Asked(Block):
    """A gate: whole while it waits, since that is what the user approves, and a line once it is answered."""

    opens = True

    def __init__(self, load: Callable[[], Gate | None], asker: str = "") -> None:
        self._load, self._asker = load, asker

    def draw(self, width: int, opened: bool) -> list[Strip]:
        if not (gate := self._load()):
            return []
        question, detail, answer = gate.opened.question, gate.opened.detail, gate.answer
        shown = beside("  ", [*paint.diff(width - 2, detail), paint.BLANK]) if detail else []
        if question.startswith(inside := f"May the agent change {gate.opened.root}/"):
            question = f"May the agent change {question.removeprefix(inside)}"
        if self._asker:
            ours = question.startswith("May the agent ")
            question = question.replace("the agent", self._asker, 1) if ours else f"From {self._asker}: {question}"
        if not answer:
            asked = beside(("? ", "bold yellow"), prose(width - 2, (question, "bold")))
            return shown + asked if "\n" in detail else asked + shown[:-1]  # a long one must not push it out of sight
        whole = opened or not gate.opened.permissions
        asked = prose(width - 2, question) if whole else [fitted(row((one_line(question, 400), "dim")), width - 2)]
        colour = "green" if gate.allowed else "red" if answer.decision is Decision.DENY else ACCENT
        told = prose(width - 4, (_DECISIONS[answer.decision], colour), f"  {answer.text}".rstrip())
        return beside(("? ", "yellow"), asked + beside(("→ ", "dim"), told)) + shown[:-1] * opened


def preview(diff: list[Strip]) -> list[Strip]:
    if len(diff) <= _PREVIEW + 1:
        return diff
    return [*diff[:_PREVIEW], row((f"    … {len(diff) - _PREVIEW:,} more", "dim"))]


def handle(block: Block, opened: bool) -> Piece:
    return (" ▾" if opened else " ▸") * block.opens, "dim"
