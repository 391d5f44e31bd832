"""`stride mcp` and `stride acp`."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from longstride.surfaces.cli import options, work
from longstride.surfaces.cli.options import flag


@click.command()
@options.proof
@flag("--base", metavar="REF", help="What `verify` compares with. Default: as for `stride verify`.")
@options.sandbox
@flag("--checkouts", metavar="DIR", help="Where a claimed todo's checkout goes. Default: the temporary folder.")
@options.folder
def mcp(base: str | None, checkouts: str | None, cwd: str | None, **flags: Any) -> None:
    """Give another agent proofs and goals, as an MCP server.

    It speaks on standard input and output, and needs no model.
    """
    with _importing():
        from longstride.surfaces.cli import running
        from longstride.surfaces.mcp.server import serve
    running.hide_arguments(flags["hidden_checks"])
    running.finish(serve(cwd, base, checkouts, options.given(flags)))


@click.command()
@options.proof
@options.model
@options.pinning
@options.mode("read-only", "ask", "auto")
@options.sandbox
@options.ceilings
@flag("--login", is_flag=True, help="Open the app instead, to set up a model. Editors pass this.")
@click.pass_context
def acp(context: click.Context, /, login: bool, **flags: Any) -> None:
    """Be the agent of an editor, such as Zed.

    It speaks the Agent Client Protocol on standard input and output.
    """
    if login:
        context.invoke(work.app)
    with _importing():
        from longstride.surfaces.acp.agent import serve
        from longstride.surfaces.cli import running
    running.hide_arguments(flags["hidden_checks"])
    running.finish(serve(options.given(flags)))


@contextmanager
def _importing() -> Iterator[None]:
    """An SDK makes thousands of classes, and no garbage."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


COMMANDS = (mcp, acp)
