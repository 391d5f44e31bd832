"""A run as a person sees it: one line a call, never the content, and a status line at a terminal."""

import asyncio
import os
import shutil
import sys
import termios
import time
from contextlib import suppress
from typing import Any

from longstride.agent.observer import Observer
from longstride.agent.result import Result
from longstride.errors import UsageError
from longstride.journal import events as ev
from longstride.journal.records import Call, Status, Variant
from longstride.policy.gates import Gate, understand
from longstride.surfaces import summary
from longstride.surfaces.cli.output import Piece, say, styled
from longstride.surfaces.transcript import aside, headline
from longstride.text import inert, one_line

_MARKS = {Status.OK: ("✓", "green"), Status.FAILED: ("✗", "red")}
_COLOURS = {"verified": "green", "unverified": "yellow", "waiting": "yellow", "cancelled": "yellow"}


class Progress(Observer):
    def __init__(self) -> None:
        self._live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._session = self._doing = self._streamed = ""
        self._since = 0.0
        self._checked: tuple[str, bool] | None = None
        self._calls: dict[str, Call] = {}
        self._timer: asyncio.TimerHandle | None = None

    def opened(self, session: str) -> None:
        self._session = session

    def event(self, event: ev.Event) -> None:
        match event:
            case ev.RunStarted(settings) if settings.agent_command:
                self.print((f"session {self._session} · another agent", "dim"))
            case ev.RunStarted(settings) if settings.model:
                self.print((f"session {self._session} · {settings.model} · mode {settings.mode}", "dim"))
            case ev.Replied(reply):
                self._calls, self._checked = {call.id: call for call in reply.calls}, None
                if reply.calls and reply.text.strip():
                    self.print(one_line(reply.text, 300))
            case ev.EffectStarted(call) if call in self._calls:
                self.busy(headline(self._calls[call]))
            case ev.EffectEnded(call) if call in self._calls and self._calls[call].name == "check" and self._checked:
                pass  # each check has had its own line
            case ev.EffectEnded(call, observation):
                what = headline(self._calls[call], 70) if call in self._calls else "an earlier call"
                mark = _MARKS.get(observation.status, ("-", "yellow"))
                told = observation.summary.replace(f"{what.partition(' ')[2]}, ", "", 1)
                self.print("  ", mark, f" {what}  ", (one_line(told, 70), "dim"))
            case ev.Claimed(text, code) if code != 0 and text:
                last = [line for line in text.splitlines() if line.strip()][-4:]
                self.print(("\n".join(f"    {one_line(line, 200)}" for line in last), "dim"))
            case ev.CheckRan(run) if run.variant is not Variant.BASELINE and self._checked != (run.key, run.passed):
                self._checked = (run.key, run.passed)
                mark = _MARKS[Status.OK if run.passed else Status.FAILED]
                self.print("  ", mark, (" check ", "cyan"), one_line(run.command, 70), (f"  {summary.ran(run)}", "dim"))
            case _ if said := aside(event):
                self.print((said.line, "yellow" if said.warns else "dim"))

    def text(self, delta: str) -> None:
        self._streamed = (self._streamed + delta)[-200:]

    def notice(self, text: str) -> None:
        self._streamed = ""
        self.print((text, "yellow"))

    def busy(self, text: str) -> None:
        self._doing, self._streamed, self._since = text, "", time.monotonic()
        if self._live and not self._timer:
            self._tick()

    def ended(self, result: Result) -> None:
        self.rest()
        if result.answer and result.outcome in ("verified", "unverified"):
            self.print()
            with suppress(OSError):
                show_answer(result.answer)
        if result.handoff:
            self.print()
            with suppress(OSError):
                say(result.handoff)
        if self._calls or result.answer or result.handoff:
            self.print()
        self.conclude(result)

    def conclude(self, result: Result) -> None:
        first, *more = summary.lines(result)
        self.print((self.worded(first), _COLOURS.get(result.outcome, "red")), *(f"\n  {line}" for line in more))
        for gate in result.gates:
            self.print("\n", *gate_pieces(gate, most_lines=40))
        if result.gates:
            self.print(self.worded(f"\nAnswer with `stride answer {result.gates[0]['id']} …`, then `stride resume`."))

    def worded(self, advice: str) -> str:
        return advice

    def live_lines(self) -> list[str]:
        """What stands above the status line."""
        return []

    async def ask(self, gate: Gate) -> ev.GateAnswered | None:
        if not (sys.stdin.isatty() and sys.stderr.isatty()):
            return None
        self.rest()
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed ahead is no answer to this
        self.print("\n", *gate_pieces(gate.fields, most_lines=None))
        while True:
            sys.stderr.write("\a> ")
            sys.stderr.flush()
            if not (line := await _typed_line()):
                return None
            try:
                return understand(gate, line)
            except UsageError as error:
                self.print((f"{error} Ctrl-D leaves it for later.", "yellow"))

    def print(self, *pieces: Piece) -> None:
        with suppress(OSError):  # a closed terminal is no reason to stop the work
            sys.stderr.write("\r\x1b[K" * bool(self._timer))
            say(*pieces, err=True)

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(0.1, self._tick)
        seconds = time.monotonic() - self._since
        doing = one_line(" ".join(self._streamed.split())[-50:] or self._doing, shutil.get_terminal_size().columns - 12)
        line = styled((f"  {'⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏'[int(seconds * 10) % 10]} {seconds:.0f}s {doing}", "dim"))
        with suppress(OSError):  # wrapping is off while it is written, since wide characters could overrun the line
            sys.stderr.write(f"\r\x1b[K\x1b[?7l{line}\x1b[?7h")
            sys.stderr.flush()

    def rest(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
            with suppress(OSError):
                sys.stderr.write("\r\x1b[K")
                sys.stderr.flush()


class Report(Progress):
    """For `stride verify`, whose answer is the proof itself."""

    def __init__(self, *, markdown: bool) -> None:
        super().__init__()
        self._markdown = markdown

    def event(self, event: ev.Event) -> None:
        pass

    def ended(self, result: Result) -> None:
        self.rest()
        if self._markdown:
            return say(summary.markdown(result))
        first, *more = summary.lines(result)
        problems = result.proof["problems"] if result.proof and result.outcome == "failed" else []
        pieces: list[Piece] = [
            *(f"{problem}\n\n" for problem in problems),
            (first, _COLOURS.get(result.outcome, "red")),
        ]
        return say(*pieces, *(f"\n  {line}" for line in more))


def gate_pieces(gate: dict[str, Any], *, most_lines: int | None) -> list[Piece]:
    pieces: list[Piece] = [(gate["question"], "bold")]
    detail = gate["detail"].splitlines()
    pieces += [(f"\n  {line}", {"+": "green", "-": "red"}.get(line[:1], "")) for line in detail[:most_lines]]
    if most_lines is not None and len(detail) > most_lines:
        pieces.append((f"\n  … `stride inbox` shows all {len(detail):,} lines", "dim"))
    for answer, meaning in gate["answers"].items():
        pieces += [(f"\n  {answer:<24}", "cyan"), (meaning, "dim")]
    return pieces


def show_answer(answer: str) -> None:
    if not sys.stdout.isatty():
        return say(answer)
    from rich.console import Console
    from rich.markdown import Markdown

    return Console().print(Markdown(inert(answer).replace("&#", "&amp;#"), hyperlinks=False))


async def _typed_line() -> str:
    """Without blocking, so that jobs, the time ceiling and Ctrl-C still work."""
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    loop.add_reader(sys.stdin, readable.set)
    try:
        await readable.wait()
        return os.read(sys.stdin.fileno(), 65536).decode(errors="replace")
    finally:
        loop.remove_reader(sys.stdin)
