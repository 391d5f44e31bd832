"""A `program`: many effects in one step. Each of its calls goes the way of any other, and only the model is spared."""

import asyncio
import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

import msgspec

from longstride.agent import effects, hooks, interpreter, wording
from longstride.agent.interpreter import Raised, ScriptError
from longstride.agent.run import Run
from longstride.agent.session import Inner
from longstride.journal import events as ev
from longstride.journal.records import Call, Observation, Status
from longstride.settings import Mode
from longstride.text import clip, count, one_line, valid
from longstride.tools import output, quoting, registry
from longstride.tools.registry import Context, Reach

MOST_CALLS = 5000
MOST_BYTES = 256 * 2**20
"""Of all that its calls give it, which the journal keeps."""
LONGEST_SLEEP = 600
MOST_IMAGES = 4


async def run(code: str, context: Context) -> Observation:
    program, failure = _Program(context), ""
    try:
        value = await interpreter.run(code, program, seed=context.call, most_calls=3 * MOST_CALLS)
        if not program.output and value is not None:
            program.output.append(value if isinstance(value, str) else repr(value))
    except ScriptError as error:
        failure = str(error)
    except (RecursionError, ValueError, OverflowError) as error:
        failure = f"A value is too large or too deep to leave the program: {one_line(str(error), 120)}"
    finally:
        for sleep in program.sleeps:
            sleep.cancel()
    made = list(program.run.session.inner.values())
    printed = "".join(program.output).rstrip("\n")
    if any(it.observation and it.observation.quoted for it in made):
        shown = quoting.observed(context, "", printed)
    else:
        shown = output.within_bounds(context, printed)
    notes = _notes(made)
    images = tuple(image for it in made if it.observation for image in it.observation.images)
    notes += [f"Only the last {MOST_IMAGES} of its {len(images)} images are shown."] * (len(images) > MOST_IMAGES)
    images = images[-MOST_IMAGES:]
    if not failure:
        summary = f"ran {wording.tally(made)}" + ", and printed nothing" * (not printed)
        return Observation(Status.OK, summary, "\n".join(filter(None, [shown.body, *notes])), shown.rest, images)
    summary, _, more = failure.partition("\n")
    lines = [more, wording.already_ran(made), *notes, shown.body and f"It had printed:\n{shown.body}"]
    return Observation(Status.FAILED, summary, "\n".join(filter(None, lines)), shown.rest, images)


class _Program(interpreter.Host):
    reach = "Use `read`, `search`, `edit`, `write` and `shell`."

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.run: Run = context.caller
        self.output: list[str] = []
        self.sleeps: list[asyncio.Future[None]] = []
        self._id, self._tools = context.call, registry.offered(Mode.AUTO) | registry.rare(Mode.AUTO)
        self._calls = self._bytes = 0
        self._slept = 0.0
        self._now: float = self.run.session.replied_at
        self._lost: set[tuple[str, str]] = set()

    def knows(self, name: str) -> bool:
        return name in self._tools or name.startswith("mcp__")

    def now(self) -> float:
        return self._now + self._slept

    def sleep(self, seconds: float) -> "asyncio.Future[None]":
        self._slept += seconds
        if self._slept > LONGEST_SLEEP:
            raise ScriptError(f"A program may sleep for {LONGEST_SLEEP} s in all.")
        replaying = self._calls < len(self.run.session.inner)
        self.sleeps.append(asyncio.ensure_future(asyncio.sleep(0 if replaying else seconds)))
        return self.sleeps[-1]

    def printed(self, text: str) -> None:
        self.output.append(text)

    async def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], line: int) -> Any:
        call, session = self._call(name, args, kwargs), self.run.session
        self._calls += 1
        if self._calls > MOST_CALLS or self._bytes > MOST_BYTES:
            limits = f"{MOST_CALLS:,} calls, and be given {MOST_BYTES >> 20} MB"
            raise ScriptError(f"Line {line}: a program may make {limits}. Do the bulk in one `shell` command.")
        if call.id not in session.inner:
            self.run.append(ev.Called(call, self._id, line))
        if (inner := session.inner[call.id]).call != call:
            raise ScriptError(f"Line {line}: when the program was resumed, it made another call than before.")
        if not inner.observation:
            await effects.one(self.run, call)
        assert inner.observation
        self._now = max(self._now, inner.at - self._slept)
        return self._value(call, inner.observation, line)

    def _call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        fields = self._tools[name].__struct_encode_fields__ if name in self._tools else ()
        fields = ("name", "arguments") if name == "use" else fields
        if len(args) > len(fields) or kwargs.keys() & fields[: len(args)]:
            raise Raised(f"`{name}` takes: {', '.join(fields) or 'keyword arguments'}", TypeError)
        try:
            arguments = json.dumps(dict(zip(fields, args, strict=False)) | kwargs, ensure_ascii=False, default=_plain)
        except (TypeError, ValueError) as error:
            raise Raised(f"The arguments of `{name}` must be JSON: {error}", TypeError) from error
        call = Call(f"{self._id}.{self._calls + 1}", name, arguments)
        if (name, arguments) in self._lost:
            raise Raised("This call's result is unknown, so the program does not repeat it.")
        if registry.reach_of(call) in (Reach.PROGRAM, Reach.AGENT):
            raise Raised("A program cannot start programs or agents. Make that call by itself.")
        return call

    def _value(self, call: Call, observation: Observation, line: int) -> Any:
        if observation == wording.OVERTAKEN:
            raise ScriptError(f"Line {line}: {observation.summary}")
        if observation.value:
            content = self.run.journal.blobs.get(observation.value)
            self._bytes += len(content)
            if observation.status is Status.OK or not observation.quoted:
                return msgspec.json.decode(content)
            raise Raised(f"{observation.summary}: {clip(str(msgspec.json.decode(content)), 1500)}")
        if observation.status is Status.OK:
            return observation.body or observation.summary
        if observation.status is Status.UNKNOWN:
            self._lost.add((call.name, call.arguments))
        kind = FileNotFoundError if " does not exist" in observation.summary else RuntimeError
        raise Raised(valid(f"{observation.summary}\n{observation.body}".strip()), kind)


def _plain(value: object) -> object:
    if hasattr(value, "__fspath__"):
        return str(value)
    raise TypeError(f"{type(value).__name__} is not")


def _notes(made: Iterable[Inner]) -> list[str]:
    """What the model must hear of, even if the program caught it or looked away."""
    notes = Counter[str]()
    for inner in made:
        if not (observation := inner.observation):
            continue
        if observation.status in (Status.UNKNOWN, Status.NOT_RUN):
            notes[f"Line {inner.line}, [{observation.status}]: {observation.summary} {observation.body}"] += 1
        for mark in (hooks.OBJECTS.partition("\n")[0], "[sandbox]", "[browser]"):
            if (at := f"\n{observation.body}".find(f"\n{mark}")) >= 0:
                notes[f"Line {inner.line}: {observation.body[at:]}"] += 1
    return [one_line(note, 600) + f" ({count(n, 'time')})" * (n > 1) for note, n in list(notes.items())[:5]]
