"""What the model can ask of language servers and the debugger. The work is in modules that are imported when needed."""

import re
import shlex
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from longstride.journal.records import FileIntent, Observation, Status
from longstride.policy.permissions import Action, Feeding, Running
from longstride.text import count, one_line, some
from longstride.tools import changes, paths
from longstride.tools.changes import Change
from longstride.tools.code import languages
from longstride.tools.edit import Edit
from longstride.tools.output import LONGEST_WAIT
from longstride.tools.registry import Context, Reach, Tool, ToolError, register
from longstride.tools.shell import LONGEST_COMMAND, USUAL_WAIT
from longstride.workspace.sandbox.rules import Access

LONGEST_NAME = 200
MOST_BREAKPOINTS = 100
Seconds = Annotated[float, Meta(ge=0)]


class _Lookup(Tool):
    @classmethod
    def fits(cls, context: Context) -> bool:
        return languages.any_installed(context)


class _OfAName(_Lookup, kw_only=True):
    path: str = ""
    line: int | None = None

    def action(self, context: Context) -> Action:
        return paths.reading(context, self.path or ".")


def _tidy(name: str) -> str:
    if not re.fullmatch(rf"[^\s()]{{1,{LONGEST_NAME}}}", name := name.strip().removesuffix("()")):
        raise ToolError(f"`{one_line(name, 60)}` is not a name. Give one such as `total` or `Cart.total`.")
    return name


@register(Reach.READ, rare=True)
class Definition(_OfAName):
    """Where the symbol `name` (or `Class.name`) is defined, by language server. `path` and `line` say where it is
    used, if it is a local, a library's, or one of several. In a program: a list of {path, line, text}."""

    name: str

    async def run(self, context: Context) -> Observation:
        from longstride.tools.code import lookups

        return await lookups.definition(context, _tidy(self.name), self.path, self.line)


@register(Reach.READ, rare=True)
class References(_OfAName):
    """Every use and caller of the symbol `name` (or `Class.name`), by language server. `path` and `line` say where it
    stands, if it is one of several. In a program: a list of {path, line, text}."""

    name: str

    async def run(self, context: Context) -> Observation:
        from longstride.tools.code import lookups

        return await lookups.references(context, _tidy(self.name), self.path, self.line)


@register(Reach.READ, rare=True)
class Symbols(_Lookup):
    """The outline of the file `path`, or the project's symbols whose names hold `query`. In a program: a list of {path,
    line, end_line, kind, name}. See also `definition(name)`, `references(name)` and `rename(name, to)`."""

    path: str = ""
    query: str = ""

    def action(self, context: Context) -> Action:
        return paths.reading(context, self.path or ".")

    async def run(self, context: Context) -> Observation:
        from longstride.tools.code import lookups

        return await lookups.symbols(context, self.path, self.query and _tidy(self.query))


@register(Reach.WRITE, rare=True)
class Rename(_OfAName, dict=True):
    """Rename the symbol `name` (or `Class.name`) to `to` in all files or none, by language server. `path` and `line`
    say where it stands, if it is one of several. In a program: {changed, left, clashes}."""

    name: str
    to: str

    @cached_property
    def _plan(self) -> list[Change]:
        return []

    async def prepare(self, context: Context) -> None:
        from longstride.tools.code import lookups, renaming

        name, to = _tidy(self.name), lookups.last_part(_tidy(self.to))
        if not re.fullmatch(r"[$#@]?(?!\d)[\w$]+[?!']?", to) or to == lookups.last_part(name):
            raise ToolError("`to` must be a name, and another than the old one.")
        self._plan[:] = await renaming.plan(context, name, to, self.path, self.line)

    def parts(self, context: Context) -> list[tuple[Tool, Action]]:
        return [(Edit(it.name, *it.lines), it.action(context)) for it in self._plan]

    def intent(self, context: Context) -> FileIntent:
        return changes.intent_of(self._plan)

    async def run(self, context: Context) -> Observation:
        from longstride.tools.code import lookups, renaming

        changes.make_all(self._plan)
        old, names = lookups.last_part(_tidy(self.name)), [it.name for it in self._plan]
        left = await renaming.left_over(context, old)
        clashes = renaming.clashes(self._plan, lookups.last_part(_tidy(self.to)))
        value = context.keep({"changed": names, "left": left, "clashes": clashes}) if context.for_program else None
        summary = f"renamed {old} in {count(len(names), 'file')}: {some(names)}"
        notes = [f"`{old}` still stands at {some(left)}."] * bool(left)
        notes += [f"The new name was already used in {some(clashes)}: see that it hides nothing."] * bool(clashes)
        return Observation(Status.OK, summary, "\n".join(notes), value=value)


class _Debugging(Tool):
    @classmethod
    def fits(cls, context: Context) -> bool:
        return context.workspace.remote is None


@register(Reach.COMMAND, rare=True)
class Debug(_Debugging):
    """Run a Python `script` or `module` (such as pytest) in the debugger, up to one of the `breakpoints` ("a.py:12" or
    "a.py:12 if n > 3"), an uncaught exception or a failing test. Gives the stack, locals and output; after `wait`
    seconds (default 60), where it hangs. Go on with `debug_step(action: continue|next|step|out|stop)` and
    `debug_eval(expression, frame)`. In a program: {state, reason, exception, stack, locals, output, exit_code}."""

    script: str = ""
    module: str = ""
    args: tuple[str, ...] = ()
    breakpoints: tuple[str, ...] = ()
    python: str = ""
    wait: Seconds = USUAL_WAIT

    def action(self, context: Context) -> Action:
        from longstride.policy.shell import Reading

        if not self.fits(context):
            raise ToolError("The debugger does not run when commands run on another host. Use `shell`.")
        if bool(self.script) == bool(self.module):
            raise ToolError("Give either a `script` or a `module`.")
        if self.script:
            _file(context, self.script)
        _breakpoints(context, self.breakpoints)
        if len((command := self._command(context)).encode()) > LONGEST_COMMAND or "\0" in command:
            raise ToolError(f"The arguments can have {LONGEST_COMMAND:,} bytes, and no NUL character.")
        return Running(command, Reading(read_only=False, hazard=None, commands=(), simple=None))

    async def run(self, context: Context) -> Observation:
        from longstride.tools.code.debugger import Debugger, Launch

        script = _file(context, self.script) if self.script else None
        launch = Launch(self._python(context), script, self.module, self.args, self._command(context))
        breakpoints = _breakpoints(context, self.breakpoints)
        return await Debugger.of(context).start(context, launch, breakpoints, min(self.wait, LONGEST_WAIT))

    def _python(self, context: Context) -> str:
        return self.python or languages.python(context.workspace)

    def _command(self, context: Context) -> str:
        """With the conditions, which are code too."""
        what = [self.script] if self.script else ["-m", self.module]
        command, code = shlex.join([self._python(context), "-m", "debugpy", *what, *self.args]), _code(self.breakpoints)
        return f"{command} <<< {shlex.quote(code)}" if code else command


@register(Reach.COMMAND, rare=True, name="debug_step")
class DebugStep(_Debugging):
    """Let the program that `debug` started go on: `continue`, to the `next` line, `step` into a call, `out` of this
    one, or `stop` it. `breakpoints`, if given, replace all earlier ones."""

    verb: Literal["continue", "next", "step", "out", "stop"] = msgspec.field(name="action", default="continue")
    breakpoints: tuple[str, ...] | None = None
    wait: Seconds = USUAL_WAIT

    def action(self, context: Context) -> Action:
        return _feeding(context, _code(self.breakpoints or ()))

    async def run(self, context: Context) -> Observation:
        from longstride.tools.code.debugger import Debugger

        breakpoints = None if self.breakpoints is None else _breakpoints(context, self.breakpoints)
        return await Debugger.of(context).step(context, self.verb, breakpoints, min(self.wait, LONGEST_WAIT))


@register(Reach.COMMAND, rare=True, name="debug_eval")
class DebugEval(_Debugging):
    """Evaluate an `expression` or statement in a `frame` of the program that `debug` has stopped. With none, gives that
    frame's locals."""

    expression: Annotated[str, Meta(max_length=LONGEST_COMMAND)] = ""
    frame: Annotated[int, Meta(ge=0)] = 0

    def action(self, context: Context) -> Action:
        return _feeding(context, self.expression)

    async def run(self, context: Context) -> Observation:
        from longstride.tools.code.debugger import Debugger

        return await Debugger.of(context).evaluate(context, self.expression, self.frame)


def _feeding(context: Context, code: str) -> Action:
    from longstride.tools.code.debugger import Debugger

    command = Debugger.of(context).program.launch.command
    return Feeding(command, code) if code else None


def _code(breakpoints: tuple[str, ...]) -> str:
    return "\n".join(it for it in breakpoints if not re.fullmatch(r"\S*:\d+", it))


def _file(context: Context, name: str) -> Path:
    path = paths.locate(context, name)
    if context.workspace.access(path) is Access.HIDDEN:
        raise ToolError(f"The sandbox hides {one_line(name)}.")
    if not path.is_file():
        raise paths.missing(context, path)
    return path


def _breakpoints(context: Context, given: tuple[str, ...]) -> dict[Path, list[tuple[int, str]]]:
    if len(given) > MOST_BREAKPOINTS:
        raise ToolError(f"There can be {MOST_BREAKPOINTS} breakpoints.")
    found: dict[Path, list[tuple[int, str]]] = {}
    for text in given:
        if not (parts := re.fullmatch(r"(?s)(.+?):([1-9]\d{0,8})(?:,?\s+if\s+(.+))?", text.strip())):
            raise ToolError(f'`{one_line(text)}` is not a breakpoint. Write "a.py:12" or "a.py:12 if n > 3".')
        found.setdefault(_file(context, parts[1]), []).append((int(parts[2]), parts[3] or ""))
    return found
