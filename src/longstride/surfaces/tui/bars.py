"""What stands around the editor: the work in hand above it, and the footer below. And the first screen."""

import time
from collections.abc import Sequence
from pathlib import Path

from textual.strip import Strip
from textual.widget import Widget

from longstride.agent.session import Session
from longstride.settings import Backend, Mode, Settings
from longstride.surfaces.talk import MODES, mode_of
from longstride.surfaces.tui.paint import ACCENT, BLANK, Piece, beside, fitted, prose, row, spread
from longstride.text import one_line
from longstride.tools.checklist import Item

_MODE_STYLES = {"auto": "green", "ask": "yellow", "plan": ACCENT, "read-only": ACCENT}
_ITEMS = {"done": ("✓ ", "green", "dim"), "current": ("◐ ", ACCENT, "bold"), "open": ("○ ", "dim", "")}
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


class Bar(Widget):
    ALLOW_SELECT = False
    _rows: Sequence[Strip] = ()

    def show(self, rows: list[Strip]) -> None:
        if [list(it) for it in rows] != [list(it) for it in self._rows]:
            self._rows, self.styles.height = rows, len(rows)
            self.refresh()

    def render_line(self, y: int) -> Strip:
        strip = self._rows[y] if y < len(self._rows) else BLANK
        return strip.adjust_cell_length(self.size.width).apply_style(self.rich_style)


def welcome(width: int, settings: Settings, backend: Backend, cwd: Path) -> list[Strip]:
    mode = mode_of(settings)
    sandbox: list[Piece] = [settings.remote or str(backend)]
    if backend is Backend.NONE and not settings.remote:
        asks = settings.sandbox is None and settings.mode is Mode.AUTO
        told = "each change is asked about; see `stride doctor`" if asks else "commands run with all of your rights"
        sandbox = [("none", "yellow"), (f"  {told}", "dim")]
    folder = f"~/{cwd.relative_to(Path.home())}" if Path.home() in cwd.parents else str(cwd)
    facts: dict[str, list[Piece]] = {
        "model": [settings.model or ("none yet", "yellow")],
        "mode": [mode, (f"  {MODES[mode]}", "dim")],
        "sandbox": sandbox,
        "folder": [folder if len(folder) < width - 10 else f"…{folder[11 - width :]}"],
        **({"checks": [", ".join(one_line(it.command) for it in settings.checks)]} if settings.checks else {}),
    }
    name = row(("▁▃▅▇ ", ACCENT), ("Longstride", "bold"), ("  done means proved", "dim"))
    keys = (("shift+tab", ACCENT), (" mode   ", "dim"), ("/resume", ACCENT), (" earlier work   ", "dim"))
    return [name, BLANK, *table(width, facts), BLANK, *prose(width, *keys, ("/help", ACCENT), (" the rest", "dim"))]


def table(width: int, facts: dict[str, list[Piece]], style: str = "dim") -> list[Strip]:
    column = min(max(map(len, facts), default=0) + 2, width // 2)
    return [
        line
        for name, pieces in facts.items()
        for line in beside((one_line(name, column - 1).ljust(column), style), prose(width - column, *pieces))
    ]


def activity(width: int, doing: str, since: float, output: list[str]) -> list[Strip]:
    seconds = time.monotonic() - since
    spent = f"{seconds // 60:.0f}m {int(seconds % 60)}s" if seconds >= 60 else f"{int(seconds)}s"
    tail = row((f"  {spent} · esc interrupts", "dim"))
    head = row((f"{_SPINNER[int(seconds * 10) % len(_SPINNER)]} ", ACCENT), one_line(doing, 400))
    lines = [fitted(row(("  │ ", "dim"), (line, "dim")), width) for line in output]
    return [Strip.join([fitted(head, width - tail.cell_length), tail]), *lines]


def checklist(width: int, items: list[Item], most: int) -> list[Strip]:
    """A long one is shown around the item in hand."""
    at = next((n for state in ("current", "open") for n, it in enumerate(items) if it.state == state), len(items))
    first = max(0, min(at - (most > 1), len(items) - most))
    rows = []
    for item in items[first : first + most]:
        mark, colour, style = _ITEMS[item.state]
        rows.append(fitted(row("  ", (mark, colour), (item.text, style)), width))
    done = f"{sum(it.state == 'done' for it in items)} of {len(items)} done" + " · ctrl+t" * (len(items) > most)
    return [spread(rows[0], row((done, "dim")), width), *rows[1:]] if rows else []


def queued(width: int, messages: list[str]) -> list[Strip]:
    rows = [fitted(row(("  ↳ queued: ", ACCENT), (one_line(text, 400), "dim")), width) for text in messages[-3:]]
    return [row((f"  ↳ {len(messages) - 3} more queued", "dim"))] * (len(messages) > 3) + rows


def footer(width: int, settings: Settings, session: Session, window: int | None, hint: Piece) -> Strip:
    usage, mode = session.usage, mode_of(settings)
    figures: list[Piece] = []
    if session.context_tokens and window:
        share = session.context_tokens / window
        figures.append((f"context {share:.0%}", "yellow" if share >= 0.75 else "dim"))
    elif session.context_tokens:
        figures.append((f"context {session.context_tokens:,} tokens", "dim"))
    if usage.input_tokens and usage.cached_tokens is not None:
        figures.append((f"cache {usage.cached_tokens / usage.input_tokens:.0%}", "dim"))
    if usage.cost_usd is not None:
        figures.append((f"${usage.cost_usd:.{3 if usage.cost_usd < 0.1 else 2}f}", "dim"))
    right = row(*[piece for figure in figures for piece in ((" · ", "dim"), figure)][1:] or [("/help", "dim")])
    left = row("  ", (mode, _MODE_STYLES[mode]), (" · ", "dim"), hint or (settings.model or "no model", "dim"))
    return (
        fitted(left, width) if hint and left.cell_length + right.cell_length + 2 > width else spread(left, right, width)
    )
