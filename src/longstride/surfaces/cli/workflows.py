"""The commands of workflows."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from longstride.surfaces.cli import completing, options, workers
from longstride.surfaces.cli.inputs import open_journal
from longstride.surfaces.cli.options import flag
from longstride.surfaces.cli.output import emit, say, tell
from longstride.text import count, one_line, some

if TYPE_CHECKING:
    from longstride.journal.records import Script
    from longstride.journal.store import Journal, Stream

_LATEST = 20
_workflow: options.Decorator = click.argument("file", metavar="FILE|NAME", shell_complete=completing.workflows)
_run: options.Decorator = click.argument("name", metavar="[RUN]", required=False, shell_complete=completing.runs)
_running = options.together(
    flag("--arg", "pairs", metavar="KEY=VALUE", multiple=True, help="Put this text in the script's `args`."),
    flag(
        "-j", "--jobs", "agents_at_once", metavar="N", type=click.IntRange(1, 128), help="Agents at once. Default: 16."
    ),
    flag("--max-agents", metavar="N", type=click.IntRange(1), help="Agents in all. Default: 1,000."),
    workers.sending,
    options.of_a_session,
)


@click.group()
def workflow() -> None:
    """Run many agents from a Python script.

    Where a command takes a RUN, the default is this workspace's latest.

    \b
      stride workflow list
      stride workflow run review --arg base=main
      stride workflow show sweep > mine.py
    """


@workflow.command()
@_workflow
@_running
def run(file: str, pairs: tuple[str, ...], cwd: str | None, as_json: bool, **flags: Any) -> None:
    """Run a script, or a saved or built-in workflow. Its value goes to standard output."""
    from longstride.surfaces.cli import running, script_runs
    from longstride.workflows import runs

    running.hide_arguments(flags["hidden_checks"])
    script = _load(file, cwd, pairs)
    given = options.given(flags)
    over = script_runs.over(workers.taken_from(given), given, cwd)
    running.finish(runs.start(script, given, cwd=cwd, observer=script_runs.view(as_json), over=over))


@workflow.command()
@_run
@_running
def resume(name: str | None, pairs: tuple[str, ...], cwd: str | None, as_json: bool, **flags: Any) -> None:
    """Go on with a run. Its file is read again, and finished calls that are unchanged cost nothing."""
    from longstride.surfaces.cli import running, script_runs
    from longstride.workflows import runs
    from longstride.workflows.status import Status

    running.hide_arguments(flags["hidden_checks"])
    with _found(name, cwd) as (journal, stream):
        view = script_runs.view(as_json, Status.read(journal, stream.id).script.kind)
    given = options.given(flags)
    over = script_runs.over(workers.taken_from(given), given, cwd)
    running.finish(runs.resume(stream.id, script_runs.args_of(pairs), given, cwd=cwd, observer=view, over=over))


@workflow.command("list")
@options.folder
@options.as_json
def list_(cwd: str | None, as_json: bool) -> None:
    """List the workflows, and this workspace's runs."""
    from longstride.journal.store import Kind
    from longstride.surfaces.cli.script_runs import state_of
    from longstride.workflows import library, status
    from longstride.workspace.place import Place

    place = Place.find(cwd)
    with open_journal() as journal:
        saved = library.saved(place, journal.home).values()
        streams = journal.streams(Kind.WORKFLOW, place.root)
        rows = [status.of(journal, it) for it in streams[: None if as_json else _LATEST]]
    if as_json:
        known = [{"name": it.name, "scope": it.scope, "path": str(it.path), "about": it.about} for it in saved]
        return emit({"workflows": known, "runs": [{key: it[key] for key in it if key != "value"} for it in rows]})
    width = max((len(it.name) + 2 for it in saved), default=0)
    for it in saved:
        say((f"{it.name:<{width}}", "cyan"), (f"{it.scope:<10}", "dim"), one_line(it.about.partition("\n")[0], 100))
    say(("`stride workflow show NAME` prints one, with the args that it takes.", "dim"))
    if rows:
        say()
    for row in rows:
        when = f"  {datetime.fromtimestamp(row['started']):%Y-%m-%d %H:%M}"
        spent = f"  {count(row['agents'], 'agent')}, {count(row['tokens'], 'token')}"
        say((row["run"], "cyan"), (when, "dim"), f"  {state_of(row):<14}{row['name']}", (spent, "dim"))
    if older := len(streams) - len(rows):
        say((f"… and {older:,} older; --json lists all.", "dim"))
    return None


@workflow.command()
@_workflow
@flag("--name", metavar="NAME", help="Save it under this name. Default: the file's.")
@flag("--user", is_flag=True, help="Save it for all your projects, not in this one's .stride/workflows.")
@flag("--force", is_flag=True, help="Replace one of that name.")
@options.folder
@options.as_json
def save(file: str, name: str | None, user: bool, force: bool, cwd: str | None, as_json: bool) -> None:
    """Check a script's syntax, and keep it under a name."""
    from longstride.home import Home
    from longstride.workflows import library
    from longstride.workspace.place import Place

    script, scope, where = _load(file, cwd), "user" if user else "project", (Place.find(cwd), Home.find(os.environ))
    path = library.save(script, script.name if name is None else name, scope, *where, replace=force)
    if as_json:
        return emit({"name": path.stem, "scope": scope, "path": str(path)})
    if (first := library.saved(*where).get(path.stem.lower())) and first.path != path:
        return say(f"Saved as {path}. In this project that name still means {first.path}.")
    return say(f"Saved as {path}. `stride workflow run {path.stem}` runs it.")


@workflow.command()
@_workflow
@options.folder
@options.as_json
def show(file: str, cwd: str | None, as_json: bool) -> None:
    """Print a workflow's script, to read or to copy."""
    script = _load(file, cwd)
    tell({"name": script.name, "path": script.path, "script": script.text}, script.text.rstrip(), as_json=as_json)


@workflow.command()
@_run
@options.folder
@options.as_json
def status(name: str | None, cwd: str | None, as_json: bool) -> None:
    """Show a run's phases, failures, open gates and value."""
    from longstride.surfaces.cli import script_runs
    from longstride.workflows.status import of

    with _found(name, cwd) as (journal, stream):
        fields = of(journal, stream)
    if fields["kind"] == "optimize":
        from longstride.surfaces.cli import optimize_runs

        return optimize_runs.show(fields, as_json=as_json)
    if as_json:
        return emit(fields)
    say((stream.id, "cyan"), f"  {fields['name']}  ", (script_runs.state_of(fields), "bold"))
    facts = [fields["reason"], fields["changed"] and f"changed: {some(fields['changed'])}"]
    for line in [*filter(None, facts), *script_runs.phase_lines(fields["phases"]), *script_runs.failed_lines(fields)]:
        say(line)
    script_runs.show_gates(fields)
    if not fields["running"] and fields["outcome"] in (None, "waiting", "cancelled"):
        say(f"`stride workflow resume {stream.id}` goes on.")
    if fields["value"] is not None:
        say()
        script_runs.show_value(fields["value"])
    return None


@workflow.command()
@_run
@options.folder
@options.as_json
def pause(name: str | None, cwd: str | None, as_json: bool) -> None:
    """Stop a run once each agent has finished the step in hand."""
    _stop(name, cwd, "pause", "pauses once each agent has finished its step", as_json=as_json)


@workflow.command()
@_run
@options.folder
@options.as_json
def cancel(name: str | None, cwd: str | None, as_json: bool) -> None:
    """Stop a run at once, and close its gates. Finished work is kept."""
    _stop(name, cwd, "cancel", "is cancelled", as_json=as_json)


def _stop(name: str | None, cwd: str | None, order: str, told: str, *, as_json: bool) -> None:
    from longstride.journal.records import Order
    from longstride.workflows import runs

    with _found(name, cwd) as (journal, stream):
        was_running = runs.stop(journal, stream, Order(order))
    if as_json:
        return emit({"run": stream.id, "order": order, "was_running": was_running})
    return say(f"Run {stream.id} {told}. `stride workflow resume {stream.id}` goes on with it.")


@contextmanager
def _found(name: str | None, cwd: str | None) -> Iterator[tuple["Journal", "Stream"]]:
    from longstride.workflows import runs

    with open_journal() as journal:
        yield journal, runs.find(journal, name, cwd)


def _load(file: str, cwd: str | None, pairs: tuple[str, ...] = ()) -> "Script":
    from longstride.home import Home
    from longstride.surfaces.cli.script_runs import args_of
    from longstride.workflows import library
    from longstride.workspace.place import Place

    return library.load(file, args_of(pairs), Place.find(cwd), Home.find(os.environ))


COMMANDS = (workflow,)
