"""`stride mcp` and `stride acp`."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from longstride.surfaces.cli import options, work


@click.command()
@options.proof
@click.option("--base", metavar="REF", help="What `verify` compares with. Default: as for `stride verify`.")
@options.sandbox
@click.option("--checkouts", metavar="DIR", help="Where a claimed todo's checkout goes. Default: the temporary folder.")
@options.folder
def mcp(base: str | None, checkouts: str | None, cwd: str | None, **flags: Any) -> None:
    """Give another agent proofs and goals, as an MCP server on standard input and output. It needs no model."""
    with _importing():
        from longstride.surfaces.cli import running
        from longstride.surfaces.mcp.server import serve
    running.hide_arguments(flags["hidden_checks"])
    running.finish(serve(cwd, base, checkouts, options.given(flags)))


@click.command()
@options.proof
@options.model
@options.pinning
@click.option("--mode", type=options.choice("read-only", "ask", "auto"), help="The mode that a session starts in.")
@options.sandbox
@options.ceilings
@click.option("--login", is_flag=True, help="Open the app instead, to set up a model. Editors pass this.")
@click.pass_context
def acp(context: click.Context, /, login: bool, **flags: Any) -> None:
    """Be the agent of an editor, by the Agent Client Protocol on standard input and output."""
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
