"""The live view of a goal. It only reads the journal, so any number can be open, and closing one stops nothing."""

import sys
import time
from collections import deque
from contextlib import suppress
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.text import Text

from longstride.goals import status
from longstride.goals.ledger import Ledger
from longstride.journal import events as ev
from longstride.journal.goal_events import GoalEvent
from longstride.surfaces.cli.output import say
from longstride.surfaces.goal_views import Line, duration, event_line, status_lines
from longstride.surfaces.transcript import headline
from longstride.text import inert

_BETWEEN_FRAMES = 0.5
_RECENT = 5


def follow(ledger: Ledger) -> None:
    """Where there is no terminal, each event is a line."""
    console, recent = Console(), deque[Line](maxlen=_RECENT)
    drawn = sys.stdout.isatty() and not console.is_dumb_terminal

    def hear(event: GoalEvent) -> None:
        line = event_line(event)
        if line and drawn:
            recent.append(line)
        elif line:
            say(*line)

    ledger.listener = hear
    with suppress(KeyboardInterrupt), Live(console=console, auto_refresh=False, transient=True) as live:
        while (now := status.of(ledger))["running"]:
            if drawn:
                live.update(_frame(ledger, now, list(recent), console.height), refresh=True)
            time.sleep(_BETWEEN_FRAMES)
    for line in status_lines(status.of(ledger)):
        say(*line)


def _frame(ledger: Ledger, now: dict[str, Any], recent: list[Line], height: int) -> Text:
    for todo in (it for it in now["todos"] if it["state"] == "running" and it["session"]):
        todo["doing"] = _doing(ledger, todo["session"])
    room = height - len(status_lines(now, most_todos=0)) - len(recent) - 2
    lines = [*status_lines(now, most_todos=max(room, 3)), *([[], *recent] if recent else [])]
    rows = (Text.assemble(*((inert(text), style) for text, style in line)) for line in lines)
    return Text("\n", no_wrap=True, overflow="ellipsis").join(rows)


def _doing(ledger: Ledger, session: str) -> str:
    match ledger.journal.last(session, ev.Replied, ev.EffectEnded, ev.RuntimeSaid, ev.RunStarted, ev.Claimed):
        case (at, ev.Replied(reply)) if reply.calls:
            what = headline(reply.calls[0], 70)
        case (at, ev.Replied() | ev.Claimed()):
            what = "being proved"
        case (at, _):
            what = "thinking"
        case _:
            return "getting its checkout ready"
    return f"{what}  {duration(time.time() - at)}"
