"""Workflows."""

import os
from typing import Any

import click

from longstride.surfaces.cli import options


@click.group()
def workflow() -> None:
    """Run many agents from a script."""


@workflow.command()
@click.argument("file")
@click.option("--arg", "pairs", multiple=True)
@options.agent
def run(file: str, pairs: tuple[str, ...], cwd: str | None, as_json: bool, **flags: Any) -> None:
    from longstride.home import Home
    from longstride.surfaces.cli import running
    from longstride.workflows import library, runs
    from longstride.workspace.place import Place

    script = library.load(file, dict(it.split("=", 1) for it in pairs), Place.find(cwd), Home.find(os.environ))
    running.finish(runs.start(script, options.given(flags), cwd=cwd, observer=running.view(as_json)))


@workflow.command()
@click.argument("name", required=False)
@options.agent
def resume(name: str | None, cwd: str | None, as_json: bool, **flags: Any) -> None:
    from longstride.surfaces.cli import running
    from longstride.workflows import runs

    running.finish(runs.resume(name, {}, options.given(flags), cwd=cwd, observer=running.view(as_json)))


COMMANDS = (workflow,)
