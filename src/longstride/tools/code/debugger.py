"""A Python program under debugpy, in the commands' sandbox, driven over the Debug Adapter Protocol."""

import asyncio
import itertools
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from longstride.journal.records import Observation, Status
from longstride.text import clip, one_line, plain, valid
from longstride.tools import paths
from longstride.tools.code.channel import Channel, Declined, Gone, Message, understood
from longstride.tools.code.fleet import LIBRARIES
from longstride.tools.code.protocol import Part, Text
from longstride.tools.registry import Context, Gear, ToolError
from longstride.workspace.sandbox.rules import Access
from longstride.workspace.shell import Shell

SECONDS = 30
"""For one answer, such as an expression's value."""
TO_START = 60
TO_PAUSE = 5
MOST_FRAMES = 12
MOST_LOCALS = 30
LONGEST_LOCAL = 200
LONGEST_TEXT = 4000
_KEPT = 64_000
_NO_DEBUGPY = "No module named 'debugpy'"
_RUNNERS = ("pytest", "unittest")
_NO_FAULTS = ("SystemExit", "Skipped", "XFailed", "SkipTest", "StopIteration", "StopAsyncIteration", "GeneratorExit")
_REQUESTS = {"continue": "continue", "next": "next", "step": "stepIn", "out": "stepOut"}
_REASONS = {"breakpoint": "at a breakpoint", "exception": "at an exception", "step": "after the step"}
# A slow expression is interrupted before it would cost the program, and with no page of advice.
_INTERRUPTING = {"PYDEVD_INTERRUPT_THREAD_TIMEOUT": str(SECONDS - 10), "PYDEVD_WARN_EVALUATION_TIMEOUT": "3600"}
_HIDDEN = {"special": "hide", "function": "hide", "class": "hide", "protected": "inline"}

Breakpoints = Mapping[Path, Sequence[tuple[int, str]]]
"""Lines, each with its condition."""


@dataclass(frozen=True)
class Launch:
    python: str
    script: Path | None
    module: str
    args: Sequence[str]
    command: str
    """As the policy judged it."""


class _Source(Part, frozen=True):
    path: str = ""


class _Frame(Part, frozen=True):
    id: int
    name: str
    line: int
    source: _Source = _Source()


class _Variable(Part, frozen=True):
    name: str
    value: str


class _Placed(Part, frozen=True):
    verified: bool = True
    line: int | None = None
    message: str = ""


class _Scope(Part, frozen=True):
    variables_reference: int


class _Thread(Part, frozen=True):
    id: int


class _Body(Part, frozen=True):
    """Of any answer or event."""

    stack_frames: list[_Frame] = []  # noqa: RUF012
    total_frames: int = 0
    scopes: list[_Scope] = []  # noqa: RUF012
    variables: list[_Variable] = []  # noqa: RUF012
    breakpoints: list[_Placed] = []  # noqa: RUF012
    threads: list[_Thread] = []  # noqa: RUF012
    result: str = ""
    reason: str = ""
    text: str = ""
    description: str = ""
    thread_id: int | None = None
    category: str = ""
    output: str = ""
    exit_code: int | None = None


class _Debuggee:
    def __init__(self, context: Context, shell: Shell, launch: Launch) -> None:
        self.launch = launch
        self.stop: _Body | None = None
        self.exit_code: int | None = None
        self.ready = self.over = False
        self.frames: list[_Frame] = []
        self.files: set[Path] = set()
        """Those with breakpoints."""
        self._numbers = itertools.count(1)
        self._head = self._tail = ""
        workspace = context.workspace
        adapter = shlex.join([launch.python, "-m", "debugpy.adapter"])
        self.channel = Channel(shell, adapter, workspace.place.cwd, workspace.folder, self._receive)

    async def ask(self, command: str, seconds: float = SECONDS, **arguments: object) -> _Body:
        id = next(self._numbers)
        request = {"seq": id, "type": "request", "command": command, "arguments": arguments}
        answer = await self.channel.ask(id, request, seconds)
        if not answer.get("success"):
            raise Declined(str(answer.get("message")))
        return understood(answer.get("body") or {}, _Body)

    def printed(self) -> str:
        """Since the last call. Of much, only the start and the end are kept."""
        text, self._head, self._tail = self._head + self._tail, "", ""
        return plain(valid(text).encode())

    def _receive(self, message: Message) -> None:
        if message.get("type") == "response":
            return self.channel.answered(message.get("request_seq"), message)
        event = message.get("event")
        self.ready |= event == "initialized"
        self.over |= event == "terminated"
        if event in ("stopped", "exited", "output"):
            body = understood(message.get("body"), _Body)
            if event == "stopped":
                self.stop = self.stop or body
            elif event == "exited":
                self.exit_code = body.exit_code
            elif body.category != "telemetry" and len(self._head) < _KEPT:
                self._head += body.output
            elif body.category != "telemetry":
                self._tail = (self._tail + body.output)[-_KEPT:]
        return None


class Debugger(Gear):
    """It holds one program at a time."""

    def __init__(self) -> None:
        self._it: _Debuggee | None = None

    @classmethod
    def of(cls, context: Context) -> "Debugger":
        return context.kit.get(cls, cls)

    @property
    def program(self) -> _Debuggee:
        if not self._it or self._it.channel.gone:
            raise ToolError("No program is being debugged. Start one with `debug`.")
        return self._it

    async def start(self, context: Context, launch: Launch, breakpoints: Breakpoints, wait: float) -> Observation:
        await self.close()
        workspace = context.workspace
        it = self._it = _Debuggee(context, await workspace.shell(), launch)
        what = {"program": str(workspace.inside(launch.script))} if launch.script else {"module": launch.module}
        in_a_library = any(not workspace.is_near(path) or LIBRARIES & set(path.parts) for path in breakpoints)
        arguments = what | {
            "args": [workspace.move.text(word) if workspace.move else word for word in launch.args],
            "cwd": str(workspace.place.cwd),
            "env": _INTERRUPTING,
            "console": "internalConsole",
            "justMyCode": not in_a_library,
            "subProcess": False,
            "showReturnValue": True,
            "variablePresentation": _HIDDEN,
        }
        with self._explaining(context, it, fatal=True):
            await it.ask("initialize", TO_START, adapterID="debugpy", pathFormat="path")
            # Its answer comes only after the breakpoints, or at once if it fails.
            launched = asyncio.ensure_future(it.ask("launch", TO_START, **arguments))
            launched.add_done_callback(lambda done: done.cancelled() or done.exception() or None)
            await it.channel.until(lambda: it.ready or it.over or launched.done(), TO_START)
            if not it.ready:
                await launched
            notes = await self._place(context, it, breakpoints)
            # A runner catches a test's exception, so there it counts when it leaves the project's code.
            caught = ["userUnhandled"] * (launch.module in _RUNNERS and not in_a_library)
            await it.ask("setExceptionBreakpoints", filters=["uncaught", *caught])
            await it.ask("configurationDone")
            await launched
            return await self._outcome(context, it, wait, notes)

    async def step(self, context: Context, how: str, breakpoints: Breakpoints | None, wait: float) -> Observation:
        it = self.program
        if how == "stop":
            await self.close()
            return _observed(context, "stopped the program", {"state": "ended", "output": it.printed()}, [])
        with self._explaining(context, it):
            notes = [] if breakpoints is None else await self._place(context, it, breakpoints)
            if it.stop and it.frames:  # a stop that nobody has seen yet is shown first
                await self._resume(it, how)
            return await self._outcome(context, it, wait, notes)

    async def evaluate(self, context: Context, expression: str, frame: int) -> Observation:
        it = self.program
        if not it.frames:
            raise ToolError("The program is running. `debug_step` waits for it to stop.")
        if frame >= len(it.frames):
            raise ToolError(f"The frames are numbered from 0 to {len(it.frames) - 1}.")
        with self._explaining(context, it):
            if not expression:
                found = await _locals(context, it, it.frames[frame])
                value = context.keep(found) if context.for_program else None
                return Observation(Status.OK, f"the locals of frame {frame}", "\n".join(_lines(found)), value=value)
            try:
                answer = await it.ask("evaluate", expression=expression, frameId=it.frames[frame].id, context="repl")
            except Declined as error:
                last = _safe(context, str(error), LONGEST_TEXT).strip().rpartition("\n")[2]
                slow = f", after {SECONDS - 10} s" * last.startswith("KeyboardInterrupt")
                raise ToolError(f"It raised {last}{slow}") from error
        result = _safe(context, answer.result, LONGEST_TEXT)
        if context.for_program:
            return Observation(Status.OK, "evaluated", value=context.keep(result))
        printed = _safe(context, it.printed(), LONGEST_TEXT).rstrip("\n")
        return Observation(Status.OK, "evaluated", "\n".join(filter(None, [result, printed and f"Output:\n{printed}"])))

    async def close(self) -> None:
        if self._it:
            await self._it.channel.end()

    @contextmanager
    def _explaining(self, context: Context, it: _Debuggee, *, fatal: bool = False) -> Iterator[None]:
        try:
            yield
        except (Gone, Declined) as error:
            if _NO_DEBUGPY in str(error):
                install = shlex.join([it.launch.python, "-m", "pip", "install", "debugpy"])
                raise ToolError(
                    f"{it.launch.python} has no debugpy. Run `{install}`, or the project's own installer, with "
                    '`hosts` ["registries"]; or name another `python`.'
                ) from error
            if fatal:
                it.channel.close()
            said = str(error) if isinstance(error, Gone) else f"declined: {one_line(str(error), 300)}"
            ended = " The program has ended with it." * bool(it.channel.gone)
            raise ToolError(f"The debugger {said}.{ended}\n{_safe(context, it.printed(), LONGEST_TEXT)}") from error

    async def _place(self, context: Context, it: _Debuggee, breakpoints: Breakpoints) -> list[str]:
        """In place of all earlier ones. Says which are not where they were asked for."""
        notes = []
        for path in {*it.files, *breakpoints}:
            wanted, name = breakpoints.get(path, ()), context.workspace.name(path)
            points = [{"line": line} | ({"condition": when} if when else {}) for line, when in wanted]
            source = {"path": str(context.workspace.inside(path))}
            answer = await it.ask("setBreakpoints", source=source, breakpoints=points)
            for (line, _), placed in zip(wanted, answer.breakpoints, strict=False):
                if not placed.verified:
                    notes.append(f"The breakpoint {name}:{line} was not set: {one_line(placed.message)}")
                elif placed.line not in (None, line):
                    notes.append(f"{name}:{line} has no code, so that breakpoint is on line {placed.line}.")
        it.files = set(breakpoints)
        return notes

    async def _resume(self, it: _Debuggee, how: str) -> None:
        thread, it.stop, it.frames = it.stop and it.stop.thread_id, None, []
        await it.ask(_REQUESTS[how], threadId=thread)

    async def _outcome(self, context: Context, it: _Debuggee, wait: float, notes: list[str]) -> Observation:
        """A program that neither stops nor ends in time is paused, since where it hangs is the thing to know."""
        deadline = asyncio.get_running_loop().time() + wait
        while await it.channel.until(lambda: it.stop or it.over, deadline - asyncio.get_running_loop().time()):
            if not (it.stop and it.stop.reason == "exception" and _kind(it.stop).rpartition(".")[2] in _NO_FAULTS):
                break
            await self._resume(it, "continue")
        if not (it.stop or it.over):
            for thread in (await it.ask("threads")).threads[:1]:
                await it.ask("pause", threadId=thread.id)
            await it.channel.until(lambda: it.stop or it.over, TO_PAUSE)
        if it.over:
            await self.close()
            state: dict[str, Any] = {"state": "ended", "exit_code": it.exit_code, "output": it.printed()}
            return _observed(context, f"the program ended with exit {it.exit_code}", state, notes)
        if not (stop := it.stop):
            summary = "still running, in a call that cannot be paused; `debug_step` waits more, or stops it"
            seen = _observed(context, summary, {"state": "running", "output": it.printed()}, notes)
            return msgspec.structs.replace(seen, waiting=True)
        trace = await it.ask("stackTrace", threadId=stop.thread_id, levels=MOST_FRAMES)
        it.frames = trace.stack_frames[:MOST_FRAMES]
        if (more := trace.total_frames - len(it.frames)) > 0:
            notes.append(f"{more:,} outer frames are not shown.")
        state = {
            "state": "stopped",
            "reason": stop.reason,
            "exception": _safe(context, f"{_kind(stop)}: {stop.description}", 1000) if stop.text else None,
            "stack": [_frame(context, frame) for frame in it.frames],
            "locals": await _locals(context, it, it.frames[0]) if it.frames else {},
            "output": it.printed(),
        }
        summary = f"stopped {_REASONS[stop.reason]}" if stop.reason in _REASONS else f"paused after {wait:g} s"
        return _observed(context, summary, state, notes)


def _kind(stop: _Body) -> str:
    return stop.text.partition(" ")[0]


async def _locals(context: Context, it: _Debuggee, frame: _Frame) -> dict[str, str]:
    found = {}
    for scope in (await it.ask("scopes", frameId=frame.id)).scopes[:1]:
        for variable in (await it.ask("variables", variablesReference=scope.variables_reference)).variables:
            if not variable.value.startswith("<module ") and not variable.name.startswith("@py"):  # pytest's own
                found[_safe(context, variable.name, 100)] = one_line(_safe(context, variable.value), LONGEST_LOCAL)
    return found


def _frame(context: Context, frame: _Frame) -> dict[str, Any]:
    workspace, name, line = context.workspace, frame.source.path, ""
    if name.startswith("/"):
        name = workspace.name(path := paths.locate(context, name))
        if workspace.access(path) is not Access.HIDDEN and (text := Text.read(path)):
            line = one_line(_safe(context, text.line(frame.line - 1).strip()), 160)
    function = one_line(_safe(context, frame.name))
    return {"path": _safe(context, name, 300), "line": frame.line, "function": function, "text": line}


def _lines(variables: Mapping[str, str]) -> list[str]:
    lines = [f"{name} = {value}" for name, value in list(variables.items())[:MOST_LOCALS]]
    return lines + [f"and {one_line(', '.join(list(variables)[MOST_LOCALS:]), 500)}"] * (len(variables) > MOST_LOCALS)


def _safe(context: Context, text: str, most: int = _KEPT) -> str:
    return clip(valid(context.secrets.mask(text)), most)


def _observed(context: Context, summary: str, state: dict[str, Any], notes: list[str]) -> Observation:
    context.secrets.refresh()
    empty: dict[str, Any] = {"reason": None, "exception": None, "stack": [], "locals": {}, "exit_code": None}
    state = empty | state | {"output": _safe(context, state["output"], _KEPT if context.for_program else LONGEST_TEXT)}
    if context.for_program:
        return Observation(Status.OK, summary, "\n".join(notes), value=context.keep(state))
    lines = [state["exception"]]
    lines += ["#{} {path}:{line} in {function}: {text}".format(n, **it) for n, it in enumerate(state["stack"])]
    lines += [*_lines(state["locals"]), *notes, state["output"].strip() and f"Output:\n{state['output'].rstrip()}"]
    return Observation(Status.OK, summary, "\n".join(filter(None, lines)))
