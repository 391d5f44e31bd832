"""The commands that do work."""

import gc
import os
import sys
from typing import Any

import click

from longstride.surfaces.cli import options
from longstride.surfaces.cli.inputs import text_of
from longstride.surfaces.cli.options import flag


@click.command(cls=options.TakesText)
@click.argument("task", required=False)
@flag("-c", "--continue", "latest", is_flag=True, help="Go on with this workspace's latest session.")
@flag("-r", "--resume", "session", metavar="SESSION", help="Go on with this session.")
@flag("-p", "--print", "headless", is_flag=True, help="Open no app: act as `stride run`, or `stride resume`.")
@options.of_a_session
@options.setup
@click.pass_context
def app(
    context: click.Context, /, task: str | None, latest: bool, session: str | None, headless: bool, **flags: Any
) -> None:
    """Open the terminal app, as `stride` alone does. TASK is its first message."""
    new = not (latest or session)
    stride = context.find_root().command
    if task and not headless and isinstance(stride, click.Group) and stride.get_command(context, task):
        raise click.UsageError(f"Flags come after the command: `stride {task} …`.")
    if headless and new:
        if task is None and sys.stdin.isatty():
            raise click.UsageError('-p needs a task: `stride -p "Fix the failing test"`.')
        context.invoke(run, task="-" if task is None else task, **flags)
    if headless:
        context.invoke(resume, session=session, message=task, **flags)
    if flags["agent"] or flags["agent_command"]:
        raise click.UsageError("The app talks to a model. For another agent, use `stride run TASK --agent …`.")
    if flags.pop("as_json") or not (sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        raise click.UsageError("The app needs a terminal, and prints no JSON. For scripts, use `stride run TASK`.")
    gc.disable()  # until the first screen is up
    import asyncio

    from longstride.surfaces.cli import running
    from longstride.surfaces.tui.launch import launch

    running.hide_arguments(flags["hidden_checks"])
    cwd = flags.pop("cwd")
    sys.exit(asyncio.run(launch(task, session, options.given(flags), cwd, new=new)))


@click.command(cls=options.TakesText)
@click.argument("task")
@options.of_a_session
@options.setup
def run(task: str, cwd: str | None, as_json: bool, **flags: Any) -> None:
    """Work on TASK until it is proved, or cannot be.

    TASK may be - for standard input. The exit code tells the outcome: 0 verified or unverified, 1 failed, 2 wrong
    usage, 3 waiting for you, 4 out of budget, 5 error, 130 cancelled. `stride resume` goes on after any of them.
    """
    gc.disable()  # until the work begins
    from longstride.agent import sessions
    from longstride.surfaces.cli import running

    task = text_of(task, sessions.LONGEST_TASK)
    running.hide_arguments(flags["hidden_checks"])
    running.finish(sessions.start(task, options.given(flags), cwd=cwd, observer=running.view(as_json)))


@click.command()
@options.session
@flag("--message", metavar="TEXT", help="Say this to the agent first.")
@options.of_a_session
@options.setup
def resume(session: str | None, message: str | None, cwd: str | None, as_json: bool, **flags: Any) -> None:
    """Go on with a session, by default this workspace's latest.

    It keeps its settings, unless flags change them.
    """
    if session and len(session.split()) > 1:
        raise click.UsageError("SESSION is an id. To tell the agent something, use --message TEXT.")
    gc.disable()  # until the work begins
    from longstride.agent import sessions
    from longstride.surfaces.cli import running

    running.hide_arguments(flags["hidden_checks"])
    running.finish(sessions.resume(session, message, options.given(flags), cwd=cwd, observer=running.view(as_json)))


@click.command()
@options.proof
@flag(
    "--base",
    metavar="REF",
    help="Compare with this commit. Default: HEAD if files have changed, else the default branch's merge base.",
)
@options.sandbox
@flag("--on", metavar="ssh://HOST", help="Run the checks on this machine, in a sandbox there.")
@options.setup
@options.folder
@options.as_json
@flag("--markdown", is_flag=True, help="Print Markdown, for a pull request.")
@flag("--hook", is_flag=True, help="Act as a stop hook of Claude Code or Codex.")
def verify(base: str | None, cwd: str | None, as_json: bool, markdown: bool, hook: bool, **flags: Any) -> None:
    """Prove the working tree, whoever changed it. It needs no model."""
    from longstride.agent import verification
    from longstride.surfaces.cli import running, stop_hook
    from longstride.surfaces.cli.progress import Report

    if as_json + markdown + hook > 1:
        raise click.UsageError("Pass only one of --json, --markdown and --hook.")
    if (machine := flags.pop("on")) is not None:
        if "://" not in machine or flags["sandbox"] not in (None, machine):
            raise click.UsageError("--on takes an address like ssh://HOST, and no other --sandbox beside it.")
        flags["sandbox"] = machine
    if hook:
        stop_hook.answer(base, options.given(flags), cwd)
        return
    view = running.view(as_json=True) if as_json else Report(markdown=markdown)
    running.finish(verification.verify(base, options.given(flags), cwd=cwd, observer=view))


@click.command()
@options.model
@options.as_json
def demo(as_json: bool, **flags: Any) -> None:
    """Watch a real bug being fixed and proved.

    It works in a small project of its own, with your model; with none, it replays a transcript.
    """
    from longstride.surfaces import demo
    from longstride.surfaces.cli import running

    running.finish(demo.play(options.given(flags), running.view(as_json)))


@click.command()
@options.folder
@options.as_json
def doctor(cwd: str | None, as_json: bool) -> None:
    """Say what works here, and how to mend the rest."""
    import asyncio

    from longstride.surfaces.cli.output import emit, say
    from longstride.surfaces.doctor import Health, examine

    findings = asyncio.run(examine(cwd))
    if as_json:
        emit(findings)
    else:
        colours = {Health.GOOD: "green", Health.LIMITED: "yellow", Health.BROKEN: "red"}
        for it in findings:
            say((f"{it.health:<8}", colours[it.health]), f"{it.topic:<10}" + it.text.replace("\n", "\n" + " " * 18))
    sys.exit(any(finding.health is Health.BROKEN for finding in findings))


COMMANDS = (app, run, resume, verify, demo, doctor)
