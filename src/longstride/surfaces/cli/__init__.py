"""The `stride` command. Each command imports what it needs when it runs, so that the others cost it no time."""

import gc
import os
import sys
from importlib import import_module

import click

from longstride.errors import StrideError, UsageError
from longstride.surfaces.cli import completing
from longstride.text import inert

_MODULES = (
    *("work", "history", "goals", "authority", "workflows", "optimizing", "reports", "evaluating", "exporting"),
    *("serving", "clients", "workers", "journals", "upkeep"),
)
"""Each has `COMMANDS`. They are imported in this order, until one has the command that is asked for."""


class _Stride(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for module in _MODULES:
            if cmd_name not in self.commands:
                self._take_from(module)
        return self.commands.get(cmd_name)

    def list_commands(self, ctx: click.Context) -> list[str]:
        for module in _MODULES:
            self._take_from(module)
        return super().list_commands(ctx)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not (ctx.resilient_parsing or args[0].startswith("-") or self.get_command(ctx, args[0])):
            ctx.fail(f"There is no command {args[0]!r}. {self._instead(args[0].lower())}")
        return super().resolve_command(ctx, args)

    def _instead(self, word: str) -> str:
        from difflib import get_close_matches

        shown = {name: it for name, it in self.commands.items() if not it.hidden}
        below = [f"{name} {it}" for name, group in shown.items() for it in getattr(group, "commands", ())]
        known = [*shown, "--help", "--version", *below]
        last = {it: it.split()[-1].lstrip("-") for it in known}
        close = get_close_matches(word, last.values(), n=1, cutoff=0.75)
        if meant := [f"`stride {it}`" for it in known if last[it] in close]:
            return f"Did you mean {' or '.join(meant[:3])}?"
        return 'To give a task, put it in quotes: `stride "Fix the failing test"`.'

    def _take_from(self, module: str) -> None:
        for command in import_module(f"{__name__}.{module}").COMMANDS:
            self.add_command(command)
            for parameter in (it for it in command.params if it.name == "session"):
                parameter.type = completing.SessionId()

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """With no command it is the app: nothing, a flag, or a sentence, comes first."""
        first = args[0] if args else "-"
        for_the_app = first.startswith("-") or len(first.split()) > 1 or not first.isascii()
        if for_the_app and first not in ("-h", "--help", "--version") and (args or not ctx.resilient_parsing):
            args = ["app", *args]
        return super().parse_args(ctx, args)


@click.group(cls=_Stride, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="longstride", prog_name="stride")
def stride() -> None:
    """A coding agent that you can leave alone. It works in a sandbox, survives a crash, and is believed only when
    its checks pass.

    \b
      stride demo       see it work; this needs no key
      stride            the terminal app; `stride app --help` has its flags
      stride -c         the same, going on with the latest session
      stride run "Fix the failing test" --check "pytest -q"

    A session is one agent's work on one task. A check is a command that must exit 0. A gate is a question that only
    you may answer. The workspace is the repository that you are in. `stride COMMAND --help` has a command's flags.
    """


def main() -> None:
    # Start-up makes many objects and no garbage.
    gc.set_threshold(50_000)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        stride.main(prog_name="stride")
    except StrideError as error:
        click.echo(f"Error: {inert(str(error))}", err=True)
        sys.exit(2 if isinstance(error, UsageError) else 5)
    except OSError as error:
        where = f": {os.fsdecode(error.filename)}" if isinstance(error.filename, str | bytes | os.PathLike) else ""
        click.echo(inert(f"Error: {error.strerror or error}{where}. Mend that and try again."), err=True)
        sys.exit(5)
