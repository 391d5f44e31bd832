"""The optimizer's command."""

from typing import TYPE_CHECKING, Any

import click

from longstride.errors import UsageError
from longstride.surfaces.cli import completing, options
from longstride.surfaces.cli.inputs import open_journal, text_of
from longstride.surfaces.cli.options import flag

if TYPE_CHECKING:
    from longstride.journal.records import Script
    from longstride.journal.store import Journal, Stream

_TERMS = ("metric", "held_out", "profile", "maximize", "repeats", "timeout")
_FIXED = (*_TERMS, "checks", "no_check", "protect", "unprotect")
_RUN: dict[str, Any] = {"metavar": "[RUN]", "is_flag": False, "flag_value": "", "shell_complete": completing.runs}


@click.command(cls=options.TakesText)
@click.argument("task", required=False)
@flag("--metric", metavar="CMD", help="The command that measures. The last number that it prints is the score.")
@flag("--rounds", metavar="N", type=click.IntRange(1), help="Hypotheses to try. With --resume, that many more.")
@flag("--maximize", is_flag=True, help="A higher score is better. Default: a lower one.")
@flag("--held-out", metavar="CMD", help="A second metric that must not get worse. The model never sees it.")
@options.check
@options.no_check
@flag("--profile", metavar="CMD", help="A profiler. Each round reads its output for the best so far.")
@flag("--repeats", metavar="N", type=click.IntRange(1, 100), help="Measurements that tell the noise. Default: 5.")
@flag("--timeout", metavar="TIME", help="The limit for one run of a metric or the profiler. Default: 10m.")
@flag("--protect", metavar="GLOB", multiple=True, help="More files that no round may change.")
@flag("--unprotect", metavar="GLOB", multiple=True, help="These may change, though they seem to measure or test.")
@flag("--resume", "resumed", help="Go on with a run, by default this workspace's latest.", **_RUN)
@flag("--show", "shown", help="Print a run's tree and plot.", **_RUN)
@options.model_or_agent
@options.mode("ask", "auto")
@options.sandbox
@options.ceilings
@options.folder
@options.as_json
def optimize(
    task: str | None, resumed: str | None, shown: str | None, cwd: str | None, as_json: bool, **flags: Any
) -> None:
    """Improve a number, such as a benchmark's time.

    Each round tries one hypothesis, and only what measures better is kept, on a branch.

    \b
      stride optimize "Make parse() faster" --metric "python bench.py" --check "pytest -q" --rounds 5
      stride optimize --resume --rounds 5
      stride optimize --show
    """
    from longstride.surfaces.cli import optimize_runs, running, script_runs
    from longstride.workflows import runs, status
    from longstride.workflows.optimizer.history import KIND, History

    given = options.given(flags)
    running.hide_arguments([given["held_out"]] if "held_out" in given else ())
    rounds, view = given.pop("rounds", None), script_runs.view(as_json, KIND)
    if resumed is None and shown is None:
        terms = {name: given.pop(name) for name in _TERMS if name in given} | {"rounds": rounds}
        running.finish(runs.start(_script(task, terms, cwd), given, cwd=cwd, observer=view))
    if shown is not None and (task or given or rounds or resumed is not None):
        raise click.UsageError("--show only prints a run, so it takes nothing but -C and --json.")
    if task or given.keys() & _FIXED:
        raise click.UsageError("A run keeps its task, and how it is measured and checked. For others, start a new one.")
    with open_journal() as journal:
        stream = _find(journal, resumed or shown, cwd)
        if shown is not None:
            optimize_runs.show(status.of(journal, stream), as_json=as_json)
            return
        args = {"rounds": History.read(journal, stream.id).rounds_done + rounds} if rounds else {}
    running.finish(runs.resume(stream.id, args, given, cwd=cwd, observer=view))


def _script(task: str | None, terms: dict[str, Any], cwd: str | None) -> "Script":
    from longstride.agent.sitting import LONGEST_TASK, checked
    from longstride.settings import seconds
    from longstride.text import valid
    from longstride.workflows.optimizer.history import Terms
    from longstride.workspace.place import Place

    wanted = {"TASK": task, "--metric": terms.get("metric"), "--rounds": terms["rounds"]}
    if missing := [name for name, value in wanted.items() if value is None]:
        example = 'stride optimize "Make it faster" --metric "python bench.py" --rounds 5'
        raise click.UsageError(f"Missing {', '.join(missing)}. For example: {example}")
    if any(valid(it) != it for it in terms.values() if isinstance(it, str)):
        raise UsageError("A command is not valid UTF-8. Put it in a script, and name that.")
    if "held_out" in terms and terms["held_out"] in (terms["metric"], terms.get("profile")):
        raise UsageError("The model is shown --metric and --profile, so --held-out must be another command.")
    try:
        terms |= {"timeout": seconds(terms["timeout"])} if "timeout" in terms else {}
    except ValueError as error:
        raise UsageError(f"--timeout: {error}.") from error
    if not (place := Place.find(cwd)).git_dir:
        raise UsageError(f"{place.root} is not in a git repository, and the result is a branch. Run `git init` first.")
    return Terms.of(terms).script(checked(text_of(task or "", LONGEST_TASK), "task"))


def _find(journal: "Journal", name: str | None, cwd: str | None) -> "Stream":
    from longstride.journal import events as ev
    from longstride.journal.store import Kind
    from longstride.workflows import runs
    from longstride.workflows.optimizer.history import KIND
    from longstride.workspace.place import Place

    for stream in [runs.find(journal, name, cwd)] if name else journal.streams(Kind.WORKFLOW, Place.find(cwd).root):
        match journal.last(stream.id, ev.Scripted):
            case (_, ev.Scripted(script)) if script.kind == KIND:
                return stream
    which = f"{name} is no run of the optimizer" if name else "The optimizer has not run in this workspace"
    raise UsageError(f"{which}. `stride workflow list` shows the runs that there are.")


COMMANDS = (optimize,)
