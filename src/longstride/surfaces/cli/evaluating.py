"""`stride eval`: measuring a model on a suite of tasks."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from longstride.errors import UsageError
from longstride.surfaces.cli import options
from longstride.surfaces.cli.adapting import adapt
from longstride.surfaces.cli.inputs import open_journal
from longstride.surfaces.cli.options import flag
from longstride.surfaces.cli.output import emit, say
from longstride.text import one_line

if TYPE_CHECKING:
    from longstride.strides.evaluation.ledger import Evaluation
    from longstride.strides.evaluation.suite import Task

which: options.Decorator = click.argument("name", metavar="[EVALUATION]", required=False)
at_once = flag("-j", "--jobs", metavar="N", type=click.IntRange(1, 64), default=1, help="Trials at once. Default: 1.")
selection = options.together(
    flag("--suite", "folder", metavar="DIR", help="A folder of task files. Default: the shipped tasks."),
    flag("--task", "patterns", metavar="GLOB", multiple=True, help="Only the tasks whose id matches."),
    flag(
        "--work-class", "classes", type=options.WORK_CLASSES, multiple=True, help="Only the tasks of this kind of work."
    ),
)


@click.group("eval", invoke_without_command=True, subcommand_metavar="[COMMAND]")
@selection
@flag("--stage", "stages", type=options.choice(*"abcd"), multiple=True, help="Make this comparison; see above.")
@flag(
    "--arm",
    "names",
    metavar="ARM",
    multiple=True,
    help="A way of working to measure: run, goal or parts, or one with a profile, like goal:fine.",
)
@flag("--agent-command", "commands", metavar="CMD", multiple=True, help="Another agent, as an arm.")
@flag("--agent", "agents", type=options.AGENTS, multiple=True, help="Another agent as an arm, by name.")
@flag(
    "--repeats",
    metavar="N",
    type=click.IntRange(1, 1000),
    help="Trials of each task and arm. Default: 5, the fewest that `stride adapt` accepts.",
)
@options.model
@options.context_window
@options.ceilings
@options.report_every
@flag(
    "--sandbox",
    type=options.choice(*options.SANDBOXES),
    help="What confines commands. Default: the best that works here.",
)
@at_once
@flag("-y", "--yes", is_flag=True, help="Do not ask before starting.")
@options.as_json
@click.pass_context
def evaluate(context: click.Context, /, **flags: Any) -> None:
    """Measure a model on a suite of tasks.

    They are graded by checks that it never sees. Ceilings are for each trial: by default 60 steps and 20m.

    \b
      stride eval -m PROVIDER/NAME   plain `stride run`, five times a task
      stride eval --stage a          that, against a goal
      stride eval --stage b          programs, against single calls
      stride eval --stage c          planned todos, against fine and prewritten ones
      stride eval --stage d          reports on events, against periodic ones
    """
    if not (command := context.invoked_subcommand):
        _start(**flags)
    elif any(context.get_parameter_source(name) is not click.core.ParameterSource.DEFAULT for name in flags):
        raise click.UsageError(f"Flags come after the command: `stride eval {command} …`.")


def _start(
    stages: tuple[str, ...],
    names: tuple[str, ...],
    commands: tuple[str, ...],
    agents: tuple[str, ...],
    repeats: int | None,
    jobs: int,
    yes: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    import asyncio

    from longstride.models.agents import command_of
    from longstride.strides.evaluation import design, running, summary
    from longstride.surfaces import eval_runs, eval_views
    from longstride.surfaces.cli.running import finish

    folder, tasks = _tasks(flags.pop("folder"), flags.pop("patterns"), flags.pop("classes"))
    others = [*commands, *(command_of(name, os.environ) for name in agents)]
    if flags["model"] and not (names or stages):
        names = ("run",)
    arms = design.arms(stages, names, others)
    with open_journal() as journal:
        designing = running.designed(journal, folder, tasks, arms, repeats or design.REPEATS, options.given(flags))
        began, notes = asyncio.run(designing)
        plan = eval_views.plan_line(summary.plan(began), len(tasks), [arm.name for arm in arms])
        if not as_json:
            say("\n".join([*notes, plan]), err=True)
        asks = not (yes or as_json) and sys.stdin.isatty() and sys.stderr.isatty()
        if asks and not click.confirm("Start?", default=True, err=True):
            return
        evaluation = running.begin(journal, began)
        finish(eval_runs.run(evaluation, notes if as_json else (), jobs=jobs, skip_errors=False, as_json=as_json))


def _tasks(name: str | None, patterns: tuple[str, ...], classes: tuple[str, ...]) -> tuple[Path | None, list["Task"]]:
    from longstride.strides.evaluation import design, suite

    folder = None if name is None else Path(name).expanduser().resolve()
    return folder, design.chosen(suite.load(folder), patterns, classes)


@contextmanager
def _found(name: str | None) -> Iterator["Evaluation"]:
    from longstride.strides.evaluation.ledger import Evaluation

    with open_journal() as journal:
        yield Evaluation.find(journal, name)


@evaluate.command()
@which
@at_once
@flag("--skip-errors", is_flag=True, help="Count as unknown a trial whose error is no outage, and go on.")
@options.as_json
def resume(name: str | None, jobs: int, skip_errors: bool, as_json: bool) -> None:
    """Go on with an evaluation, by default the latest. No step is paid for twice."""
    from longstride.surfaces import eval_runs
    from longstride.surfaces.cli.running import finish

    with _found(name) as evaluation:
        finish(eval_runs.run(evaluation, (), jobs=jobs, skip_errors=skip_errors, as_json=as_json))


@evaluate.command()
@which
@flag("--trials", "listing", is_flag=True, help="List each trial.")
@flag("--trial", "number", metavar="N", type=click.IntRange(1), help="Print this trial's transcripts.")
@flag("--full", is_flag=True, help="With --trial: print each tool result whole.")
@options.as_json
def show(name: str | None, listing: bool, number: int | None, full: bool, as_json: bool) -> None:
    """Show an evaluation's results, by default the latest's."""
    from longstride.strides.evaluation import summary
    from longstride.surfaces import eval_views

    with _found(name) as evaluation:
        if number:
            return _show_trial(evaluation, number, full=full, as_json=as_json)
        report = summary.of(evaluation)
    if as_json:
        return emit(report)
    trials = [eval_views.trial_line(it, report["planned"]) for it in report["trials"]]
    for line in trials if listing else eval_views.report_lines(report):
        say(*line)
    if listing:
        say(f"`stride eval show {evaluation.id} --trial N` prints a transcript.", err=True)
    return None


def _show_trial(evaluation: "Evaluation", number: int, *, full: bool, as_json: bool) -> None:
    import shlex

    from longstride.journal.store import Journal
    from longstride.strides.evaluation import driving, running, summary
    from longstride.surfaces import eval_views
    from longstride.surfaces.transcript import masked, transcript

    home, root = evaluation.home, running.checkout(evaluation, number)
    if not root.parent.is_dir():
        raise UsageError(f"Trial {number} has not begun, or was cleaned away. --trials lists those that have ended.")
    fields = summary.trial_fields(scored) if (scored := evaluation.scored.get(number)) else {}
    with Journal(home) as lab:
        streams = driving.streams_of(lab, root)
        if as_json:
            return emit(
                fields | {"home": str(home.state), "workspace": str(root), "sessions": [it.id for it in streams]}
            )
        for stream in streams:
            say(masked(stream, transcript(lab, stream, lab.read(stream.id), markdown=False, full=full)), "\n")
    if fields:
        say(*eval_views.trial_line(fields, evaluation.size))
    unset = "".join(f" {name}=" for name in ("STRIDE_JOURNAL", "STRIDE_BLOBS") if os.environ.get(name))
    where = f"STRIDE_HOME={shlex.quote(str(home.state))}{unset}"
    return say((f"With {where}, `stride diff` and `report` know it too.", "dim"))


@evaluate.command("list")
@options.as_json
def list_(as_json: bool) -> None:
    """List evaluations, the newest first."""
    from longstride.strides.evaluation import summary
    from longstride.strides.evaluation.ledger import Evaluation
    from longstride.surfaces import eval_views

    with open_journal() as journal:
        rows = [summary.in_brief(it) for it in Evaluation.all(journal)]
    if as_json:
        return emit(rows)
    for row in rows:
        say(*eval_views.listed_line(row))
    if not rows:
        say("No evaluations yet. `stride eval` starts one.")
    return None


@evaluate.command()
@selection
@options.as_json
def tasks(folder: str | None, patterns: tuple[str, ...], classes: tuple[str, ...], as_json: bool) -> None:
    """List a suite's tasks."""
    found = _tasks(folder, patterns, classes)[1]
    if as_json:
        keys = ("id", "digest", "work_class", "language", "capabilities", "task")
        return emit([{key: getattr(it, key) for key in keys} | {"parts": len(it.parts)} for it in found])
    for task in found:
        say((f"{task.id:<30} ", "cyan"), (f"{task.work_class:<15}", "dim"), one_line(task.task, 60))
    return None


@evaluate.command()
@click.argument("name", metavar="EVALUATION")
def clean(name: str) -> None:
    """Remove an evaluation's checkouts and transcripts. Its results stay."""
    from longstride.workspace.files import remove

    with _found(name) as evaluation, evaluation.held():
        remove(evaluation.home.state)
    say(f"Removed the checkouts and transcripts of {evaluation.id}. Its results stay.", err=True)


COMMANDS = (evaluate, adapt)
