"""The `stride` command. Each command imports what it needs when it runs, so that the others cost it no time."""

import gc
import os
import sys

import click

from longstride.errors import StrideError, UsageError
from longstride.surfaces.cli import (
    authority,
    clients,
    completing,
    evaluating,
    exporting,
    goals,
    history,
    journals,
    optimizing,
    reports,
    serving,
    upkeep,
    work,
    workers,
    workflows,
)
from longstride.text import inert


class _Stride(click.Group):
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
      stride                the terminal app; `stride app --help` has its flags
      stride -c             the same, going on with the latest session
      stride demo
      stride run "Fix the failing test" --check "pytest -q"
    """


_WORK = (work, goals, workflows, optimizing, history, authority, reports, evaluating, exporting)
for command in (it for module in (*_WORK, serving, clients, workers, journals, upkeep) for it in module.COMMANDS):
    stride.add_command(command)
    for parameter in command.params:
        if parameter.name == "session":
            parameter.type = completing.SessionId()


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
