"""A run as a person sees it: one line a call, never the content, and a status line at a terminal."""

import asyncio
import math
import os
import shutil
import sys
import termios
import time
from contextlib import suppress
from itertools import islice
from typing import Any

from longstride.agent.result import Result
from longstride.errors import UsageError
from longstride.journal import events as ev
from longstride.journal.records import Status, Variant
from longstride.policy.gates import Gate, understand
from longstride.surfaces import summary
from longstride.surfaces.agent_tree import MARKS, Follower, Node, State, state_of
from longstride.surfaces.cli.output import Piece, say, styled
from longstride.surfaces.transcript import aside, headline
from longstride.text import inert, one_line, some

MOST_LINES = 60
"""About a script's single agents, checks and phases. From then on there is one for each `EVERY` agents."""
EVERY = 100
_SLOW = 2
"""Seconds, after which a program's call has a line of its own."""
_LIVE_AGENTS = 6
_MARKS = {Status.OK: ("✓", "green"), Status.FAILED: ("✗", "red")}
_COLOURS = {"verified": "green", "unverified": "yellow", "waiting": "yellow", "cancelled": "yellow"}


class Progress(Follower):
    def __init__(self) -> None:
        self._live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._doing = self._streamed = ""
        self._since = 0.0
        self._checked: tuple[str, bool] | None = None
        self._began: dict[Node, float] = {}
        """When each one's latest inner call did."""
        self._timer: asyncio.TimerHandle | None = None
        self._drawn = 0
        """How many lines the status takes up on the screen."""
        self._held: list[tuple[Piece, ...]] | None = None
        """What would have been printed while a question is on the screen."""
        self._lines = self._reports = 0

    def happened(self, node: Node, event: ev.Event) -> None:
        lead = ("  " * (node.depth + 2) + node.name, "cyan") if node.parent else ""
        match event:
            case ev.Reported(id) if node.scripted:
                self._reports += 1
                if self.has_room():
                    self._reported(self.tree.nodes[id], event)
                elif not self._reports % EVERY:
                    self.print((f"  {self._reports:,} agents have reported", "dim"))
            case _ if _in_a_script(node):  # they are too many for a line a step
                pass
            case ev.Delegated(id, brief=brief) if not node.scripted:
                agent = self.tree.nodes[id]
                terms = f" {agent.role}" + ", in the background" * brief.background
                self.print(
                    "  " * (agent.depth + 1), (f"▸ {agent.name}", "cyan"), (terms, "dim"), f"  {agent.gist[:80]}"
                )
                self.busy("waiting for its agents")
            case ev.Reported(id):
                self._reported(self.tree.nodes[id], event)
            case ev.Phased(name) if self.has_room():
                self.print(lead, "  " * bool(lead), (name, "bold"))
            case ev.Called():
                self._began[node] = time.monotonic()
            case ev.Gated():
                self._began[node] = -math.inf
            case ev.EffectEnded():
                self._effect_ended(lead, node, event)
            case ev.CheckRan(run) if run.variant is not Variant.BASELINE and self._checked != (run.key, run.passed):
                self._checked = (run.key, run.passed)
                mark, ran = _MARKS[Status.OK if run.passed else Status.FAILED], (f"  {summary.ran(run)}", "dim")
                if not node.scripted or self.has_room():
                    self.print(lead, "  ", mark, (" check ", "cyan"), one_line(run.command, 70), ran)
            case _ if said := aside(event):
                self.print(lead, "  " * bool(lead), (said.line, "yellow" if said.warns else "dim"))
            case _ if not node.parent:
                self._its_own(node, event)

    def has_room(self) -> bool:
        """For one more line about a script's single agents, checks and phases."""
        self._lines += 1
        if self._lines == MOST_LINES + 1:
            self.print((f"  … `stride agents {self.tree.top.session}` lists every agent.", "dim"))
        return self._lines <= MOST_LINES

    def _its_own(self, node: Node, event: ev.Event) -> None:
        match event:
            case ev.RunStarted(settings) if settings.agent_command:
                self.print((f"{self.title()} · another agent", "dim"))
            case ev.RunStarted(settings) if settings.model:
                self.print((f"{self.title()} · {settings.model} · mode {settings.mode}", "dim"))
            case ev.Replied(reply):
                self._checked = None
                if reply.calls and reply.text.strip():
                    self.print(one_line(reply.text, 300))
            case ev.EffectStarted() if node.running:
                self.busy(headline(node.running))
            case ev.Claimed(text, code) if code != 0 and text:
                last = [line for line in text.splitlines() if line.strip()][-4:]
                self.print(("\n".join(f"    {one_line(line, 200)}" for line in last), "dim"))

    def _effect_ended(self, lead: Piece, node: Node, event: ev.EffectEnded) -> None:
        call, observation, inner = node.calls.get(event.call), event.observation, event.call in node.programs
        if call and call.name == "check" and self._checked:
            return  # each check has had its own line
        if any(task.key == event.call for agent in node.children for task in agent.tasks):
            return  # and so has the agent
        if inner and time.monotonic() - self._began.get(node, -math.inf) < _SLOW:
            return
        what = headline(call, 70) if call else "an earlier call"
        told = observation.summary.replace(f"{what.partition(' ')[2]}, ", "", 1)
        mark = _MARKS.get(observation.status, ("-", "yellow"))
        self.print(lead, "  ", ("│ " * inner, "dim"), mark, f" {what}  ", (one_line(told, 70), "dim"))

    def _reported(self, agent: Node, report: ev.Reported) -> None:
        state = state_of(report)
        gist = f"  {one_line(agent.gist, 60)}" * _in_a_script(agent)
        why = f": {one_line(report.text, 150)}" * (state is State.FAILED and bool(report.text))
        changed = f", changed {some(list(report.changed), 3)}" * bool(report.changed and not report.tree)
        told = (f"  {state}{why}{changed}, {agent.spent}", "dim")
        self.print("  " * (agent.depth + 1), MARKS[state], (f" {agent.name}", "cyan"), gist, told)

    def text(self, delta: str) -> None:
        self._streamed = (self._streamed + delta)[-200:]

    def notice(self, text: str) -> None:
        self._streamed = ""
        self.print((text, "yellow"))

    def busy(self, text: str) -> None:
        self._doing, self._streamed, self._since = text, "", time.monotonic()
        if self._live and not self._timer and self._held is None:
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
        if self.tree.top.calls or result.answer or result.handoff:
            self.print()
        self.conclude(result)

    def conclude(self, result: Result) -> None:
        first, *more = summary.lines(result)
        self.print((self.worded(first), _COLOURS.get(result.outcome, "red")), *(f"\n  {line}" for line in more))
        for gate in result.gates:
            self.print("\n", self._asks(gate), *gate_pieces(gate, most_lines=40))
        if result.gates:
            self.print(self.worded(f"\nAnswer with `stride answer {result.gates[0]['id']} …`, then `stride resume`."))

    def worded(self, advice: str) -> str:
        return advice

    def title(self) -> str:
        return f"session {self.tree.top.session}"

    def live_lines(self) -> list[str]:
        """What stands above the status line."""
        agents = self.tree.at_work.values()
        lines = [f"{it.name} {it.role}, {it.spent}  {it.doing}" for it in islice(agents, _LIVE_AGENTS)]
        return lines + [f"and {len(agents) - len(lines):,} more at work"] * (len(agents) > len(lines))

    def _asks(self, gate: dict[str, Any]) -> Piece:
        asker = self.tree.asker(gate["agent"])
        return f"From {asker}:\n" * bool(asker), "cyan"

    async def ask(self, gate: Gate) -> ev.GateAnswered | None:
        if not (sys.stdin.isatty() and sys.stderr.isatty()):
            return None
        self.rest()
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # what was typed ahead is no answer to this
        self.print("\n", self._asks(gate.fields), *gate_pieces(gate.fields, most_lines=None))
        self._held = held = list[tuple[Piece, ...]]()
        try:
            return await _typed_answer(gate)
        finally:
            self._held = None
            for pieces in held:
                self.print(*pieces)
            self.busy(self._doing)

    def print(self, *pieces: Piece) -> None:
        if self._held is not None:
            return self._held.append(pieces)
        with suppress(OSError):  # a closed terminal is no reason to stop the work
            sys.stderr.write(self._erased())
            say(*pieces, err=True)
        return None

    def _erased(self) -> str:
        lines, self._drawn = self._drawn, 0
        return "\r\x1b[K" * bool(lines) + "\x1b[A\x1b[K" * (lines - 1)

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(0.1, self._tick)
        seconds = time.monotonic() - self._since
        width, height = shutil.get_terminal_size()
        doing = one_line(" ".join(self._streamed.split())[-50:] or self._doing, width - 12)
        lines = [f"    {line}"[: width - 1] for line in self.live_lines()[: max(height - 2, 0)]]
        lines.append(f"  {'⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏'[int(seconds * 10) % 10]} {seconds:.0f}s {doing}")
        erased, self._drawn = self._erased() or "\r\x1b[K", len(lines)
        status = styled(("\n".join(lines), "dim"))
        with suppress(OSError):  # wrapping is off while it is written, since wide characters could overrun the line
            sys.stderr.write(f"{erased}\x1b[?7l{status}\x1b[?7h")
            sys.stderr.flush()

    def rest(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
            with suppress(OSError):
                sys.stderr.write(self._erased())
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


def _in_a_script(node: Node) -> bool:
    return bool(node.parent and (node.parent.scripted or _in_a_script(node.parent)))


async def _typed_answer(gate: Gate) -> ev.GateAnswered | None:
    while True:
        sys.stderr.write("\a> ")
        sys.stderr.flush()
        if not (line := await _typed_line()):
            return None
        try:
            return understand(gate, line)
        except UsageError as error:
            say((f"{error} Ctrl-D leaves it for later.", "yellow"), err=True)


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
