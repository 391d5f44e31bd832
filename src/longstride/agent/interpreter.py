"""Running a program or a workflow in Monty: a Python that reaches nothing but the functions of its host.

Nothing in it varies from run to run, not even the clock or `random`. So a host resumes a script by running it again,
and answering each call from the journal.
"""

import ast
import asyncio
import datetime
import os
import re
import signal
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import compress
from typing import Any, TypeVar

import pydantic_monty as monty

from longstride.errors import StrideError
from longstride.text import clip, one_line

SECONDS = 10
"""Of the script's own computing. The time of its calls does not count."""
MEMORY = 256 * 2**20
LONGEST_SCRIPT = 200_000
LONGEST_OUTPUT = 2_000_000
MODULES = "re, json, math, collections, itertools, functools, fnmatch, csv, datetime, statistics and asyncio"
_SCRIPT = "<python-input-1>"  # the prelude comes first
T = TypeVar("T")


class Raised(Exception):
    """By a host's function, for the script to catch as a `kind`."""

    def __init__(self, message: str, kind: type[Exception] = RuntimeError) -> None:
        super().__init__(message)
        self.kind = kind


class ScriptError(Exception):
    """The script has ended in it. The message names the line, where that is known."""


class Host:
    reach = ""
    """What a script that tries to open a file is told."""

    def __init__(self) -> None:
        self._woken = asyncio.Event()

    def knows(self, name: str) -> bool:
        raise NotImplementedError

    async def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], line: int) -> Any:
        """A future is for the script to await."""
        raise NotImplementedError

    def now(self) -> float:
        raise NotImplementedError

    def sleep(self, seconds: float) -> "asyncio.Future[Any]":
        raise NotImplementedError

    def printed(self, text: str) -> None:
        raise NotImplementedError

    def wake(self) -> None:
        self._woken.set()

    async def until(self, ready: Callable[[], bool]) -> None:
        while not ready():
            self._woken.clear()
            await self._woken.wait()

    async def next_of(self, awaited: "set[asyncio.Future[Any]]") -> "set[asyncio.Future[Any]]":
        """Those whose results the script gets now. It can do nothing until then."""
        await self.until(lambda: any(it.done() for it in awaited))
        return {it for it in awaited if it.done()}


async def run(
    code: str,
    host: Host,
    *,
    seed: str,
    most_calls: int,
    prelude: str = "",
    inputs: Mapping[str, Any] = {},
    vetted_by: str = "",
) -> Any:
    """Gives the value of its last expression, after passing it through the prelude's function `vetted_by`."""
    _measure(code)
    interpreter = _Interpreter(_wrapped(code, vetted_by) if vetted_by else code, host)
    try:
        await interpreter.turn(partial(interpreter.open, seed, most_calls, prelude, dict(inputs)))
        value = await interpreter.to_the_end()
    except monty.MontyError as error:
        if not interpreter.flooded:
            raise ScriptError(_explained(error, code, interpreter.line)) from None
    finally:
        await interpreter.close()
    if interpreter.flooded:
        raise ScriptError(f"It printed more than {LONGEST_OUTPUT:,} characters, and was stopped there.")
    return value


def parse(code: str) -> None:
    """Raises `ScriptError` for what could not even start. Nothing of it runs."""
    _measure(code)
    with monty.Monty(min_processes=0) as pool, pool.checkout() as session:
        try:
            session.feed_run("pass")
            session.feed_start(f"stop_here()\n{code}")
        except monty.MontyError as error:
            raise ScriptError(_explained(error, code, 0, added_lines=1)) from None


def _wrapped(code: str, function: str) -> str:
    """Only inside can a value be judged: what has no counterpart out here arrives as its description."""
    try:
        with warnings.catch_warnings(action="ignore"):
            *_, last = ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # Monty's Python is newer than ours may be
        return code
    if not (isinstance(last, ast.Expr) and last.end_lineno and last.end_col_offset is not None):
        return code
    lines = code.encode().splitlines(keepends=True)
    for line, column, piece in (
        (last.end_lineno, last.end_col_offset, "))"),
        (last.lineno, last.col_offset, f"{function}(("),
    ):
        lines[line - 1] = lines[line - 1][:column] + piece.encode() + lines[line - 1][column:]
    return b"".join(lines).decode()


def _measure(code: str) -> None:
    if len(code) > LONGEST_SCRIPT:
        raise ScriptError(f"It has more than {LONGEST_SCRIPT:,} characters. Keep bulky data in files.")


class _Interpreter:
    """Monty's blocking interface, on a thread: its asynchronous one can abort the process at exit."""

    def __init__(self, code: str, host: Host) -> None:
        self._code, self._bytes, self._host = code, code.encode(), host
        self._thread, self._held = ThreadPoolExecutor(1), ExitStack()
        self._worker: int | None = None
        self._computing = False
        self._futures: dict[int, asyncio.Future[Any]] = {}
        self._printed: list[str] = []
        self._printed_size = 0
        self.line = 0
        """Of the last call."""

    def open(self, seed: str, most_calls: int, prelude: str, inputs: dict[str, Any]) -> None:
        try:
            pool = self._held.enter_context(monty.Monty(min_processes=0))
        except FileNotFoundError as error:
            raise StrideError("The `monty` program is missing. Install Longstride again.") from error
        checkout = pool.checkout(
            limits={"max_feed_duration_secs": SECONDS, "max_memory": MEMORY, "max_suspensions": most_calls},
            os_policy={"datetime": "call_host", "sleep": "call_host", "random_start": {"seed": seed}},
        )
        self._session = self._held.enter_context(checkout)
        self._session.feed_run(prelude or "pass", inputs=inputs)
        self._worker = self._session.worker_pid

    async def turn(self, work: Callable[[], T]) -> T:
        self._computing = True
        try:
            result = await asyncio.get_running_loop().run_in_executor(self._thread, work)
        except Exception:
            self._computing = False
            raise
        finally:
            if printed := self._printed[:]:
                del self._printed[: len(printed)]
                self._host.printed("".join(printed))
        self._computing = False
        return result

    async def close(self) -> None:
        if self._computing:  # we were cancelled, and it may be in an endless loop
            self._kill()
        await asyncio.get_running_loop().run_in_executor(self._thread, self._held.close)
        self._thread.shutdown(wait=False)

    async def to_the_end(self) -> Any:
        state = await self.turn(partial(self._session.feed_start, self._code, print_callback=self._print))
        while not isinstance(state, monty.MontyComplete):
            if isinstance(state, monty.FutureSnapshot):
                # Thousands may be pending for each that is ready, so no loop of ours goes over them.
                futures = list(map(self._futures.__getitem__, ids := state.pending_call_ids))
                ready = await self._host.next_of(set(futures))
                ids = sorted(compress(ids, map(ready.__contains__, futures)))
                state = await self.turn(partial(state.resume, {id: _settled(self._futures.pop(id)) for id in ids}))
            elif isinstance(state, monty.NameLookupSnapshot):
                known = self._host.knows(name := state.variable_name)
                state = await self.turn(partial(state.resume, value=_named(name)) if known else state.resume)
            else:
                state = await self.turn(partial(state.resume, await self._answer(state)))
        return state.output

    async def _answer(self, call: monty.FunctionSnapshot) -> monty.ExternalResult:
        name, host = str(call.function_name), self._host
        if call.position.filename == _SCRIPT:
            self.line = self._bytes.count(b"\n", 0, call.position.start) + 1
        try:
            if call.is_os_function:
                value = await self._of_the_system(name, call.args)
            elif host.knows(name):
                value = await host.call(name, call.args, call.kwargs, self.line)
            else:
                raise Raised(f"name {name!r} is not defined", NameError)
        except Raised as error:
            return {"exception": error.kind(str(error))}
        if isinstance(value, asyncio.Future):
            self._futures[call.call_id] = value
            value.add_done_callback(lambda _: host.wake())
            return {"future": ...}
        return {"return_value": value}

    async def _of_the_system(self, name: str, args: tuple[Any, ...]) -> Any:
        host = self._host
        match name:
            case "time.time":
                return host.now()
            case "datetime.now":
                return datetime.datetime.fromtimestamp(host.now(), *args)
            case "date.today":
                return datetime.date.fromtimestamp(host.now())
            case "asyncio.sleep":
                return host.sleep(args[0])
            case "time.sleep":
                (sleeping := host.sleep(args[0])).add_done_callback(lambda _: host.wake())
                await host.until(sleeping.done)
                return None
            case "import":
                raise Raised(f"No module named {args[0]!r}. There are few, among them {MODULES}.", ModuleNotFoundError)
        raise Raised(f"`{name}` reaches nothing from here. {host.reach}", PermissionError)

    def _print(self, _: str, text: str) -> None:
        self._printed_size += len(text)
        if self.flooded:
            self._kill()  # Monty would let it run on after an error here
        else:
            self._printed.append(text)

    @property
    def flooded(self) -> bool:
        return self._printed_size > LONGEST_OUTPUT

    def _kill(self) -> None:
        if worker := self._worker:
            self._worker = None
            with suppress(ProcessLookupError):
                os.kill(worker, signal.SIGKILL)


def _settled(future: "asyncio.Future[Any]") -> monty.ExternalSettledResult:
    error = future.exception()
    return {"exception": RuntimeError(str(error))} if error else {"return_value": future.result()}


def _named(name: str) -> Callable[..., None]:
    """Monty calls a host's function by its name, and never runs it."""

    def function() -> None: ...

    function.__name__ = name
    return function


def _explained(error: monty.MontyError, code: str, last_call: int, *, added_lines: int = 0) -> str:
    if not isinstance(error, monty.MontySyntaxError | monty.MontyRuntimeError):
        return f"The interpreter failed: {one_line(str(error), 300)}"
    message = clip(error.display("type-msg"), 3000)
    for pattern, plainly in (
        ("TimeoutError: feed time limit", f"TimeoutError: it computed for more than {SECONDS} s. Is a loop endless?"),
        ("MemoryError: memory limit", f"MemoryError: it needs more than {MEMORY >> 20} MB of memory. Keep less."),
        (r"RuntimeError: .*suspension", "RuntimeError: it made too many calls. Is a loop endless?"),
    ):
        message = plainly if re.match(pattern, message) else message
    message += ". Call it from a loop or a comprehension." * ("cannot suspend" in message)
    if frame := next((it for it in reversed(error.traceback()) if it.filename == _SCRIPT), None):
        line = frame.line - added_lines
        source = "".join(code.split("\n")[line - 1 : line])
        return f"Line {line}, `{one_line(source, 120)}`: {message}"
    return f"After line {last_call}: {message}" if last_call else message
