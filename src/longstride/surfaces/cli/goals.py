"""The commands of goals."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from longstride.errors import UsageError
from longstride.surfaces.cli import options, workers
from longstride.surfaces.cli.history import show_patch
from longstride.surfaces.cli.inputs import open_journal, text_of
from longstride.surfaces.cli.options import flag
from longstride.surfaces.cli.output import emit, say
from longstride.text import count, one_line, some

if TYPE_CHECKING:
    from longstride.goals.files import Draft
    from longstride.goals.ledger import Ledger

which = options.together(click.argument("name", metavar="[GOAL]", required=False), options.folder)
trusting = flag("--trust", is_flag=True, help="Let the file's checks reach beyond the sandbox, as they ask.")
running_flags = options.together(
    options.model_or_agent,
    options.profile,
    options.report_every,
    options.mode("ask", "auto"),
    options.sandbox,
    options.protection,
    flag("--require-verified", is_flag=True, help="Exit 1 if the goal has no acceptance check."),
    options.ceilings,
    flag("--daily-tokens", metavar="N", type=click.IntRange(1), help="A ceiling on tokens a day."),
    flag("--daily-cost", metavar="USD", type=click.FloatRange(0, min_open=True), help="A ceiling on cost a day."),
    options.as_json,
)


@click.group()
def goal() -> None:
    """Hand over a day's work, and come back to a proven branch.

    A goal is a graph of todos, each with its own check. GOAL may be left out where the workspace has only one.

    \b
      stride goal new "Add CSV export, with tests and docs"
      stride goal run
      stride goal apply
    """


@contextmanager
def found(name: str | None, cwd: str | None) -> Iterator["Ledger"]:
    from longstride.goals.ledger import Ledger

    with open_journal() as journal:
        yield Ledger.find(journal, name, cwd)


@goal.command(cls=options.TakesText)
@click.argument("text", required=False)
@flag("--file", "path", metavar="FILE", help="Read the goal and its todos from this TOML file.")
@flag("--check", "checks", metavar="CMD", multiple=True, help="A command that must exit 0 for the whole goal.")
@flag("--scope", metavar="GLOB", multiple=True, help="Only these files may change.")
@flag("--setup", metavar="CMD", help="A command that makes a checkout ready. It runs again when a lock file changes.")
@flag("--every", metavar="WHEN", help="Recur, by a cron schedule or a delay like 6h.")
@trusting
@options.folder
@running_flags
def new(text: str | None, path: str | None, trust: bool, cwd: str | None, as_json: bool, **given: Any) -> None:
    """Make a goal, from a sentence or from a file.

    A model plans the todos of TEXT, which may be - for standard input. A --file lists them, and needs no model. The
    other flags hold for the goal's runs too.
    """
    import asyncio

    from longstride.agent.sitting import LONGEST_TASK, checked
    from longstride.goals import control, files
    from longstride.surfaces import goal_views
    from longstride.workspace.place import Place

    if (text is None) == (path is None):
        raise click.UsageError('Give the goal as text or as a --file: `stride goal new "Add CSV export"`.')
    text = text and checked(text_of(text, LONGEST_TASK), "goal")
    place, given = Place.find(cwd), options.given(given)
    terms: dict[str, Any] = {key: given.pop(key) for key in ("checks", "scope", "setup", "every") if key in given}
    draft = files.with_terms(_trusted(files.read(path), trust) if path else files.Draft(), terms, text)
    with open_journal() as journal:
        options_of_runs = None
        if given or not path:
            from longstride.goals import flags

            control.vet(place, draft)
            options_of_runs, draft = asyncio.run(flags.first(journal, place, draft, given))
        ledger, code = control.create(journal, place, draft, options_of_runs), 0
        if as_json:
            emit({"goal": ledger.goal.id})
        if not path and not draft.terms.every:
            from longstride.surfaces.cli import goal_runs, running

            code = running.interruptibly(goal_runs.plan(ledger, as_json=as_json))
        if not (as_json or code):
            for line in goal_views.plan_lines(ledger.goal):
                say(*line)
            say("\n`stride goal run` starts it. `stride goal edit` changes the plan first.")
    sys.exit(code)


@goal.command()
@which
@flag("-j", "--jobs", metavar="N", type=click.IntRange(1, 1000), help="Todos at once. Default: 3; on workers, 32.")
@flag("--watch", is_flag=True, help="Stay up while the goal waits, and through outages.")
@flag("--detach", is_flag=True, help="As --watch, in the background: the terminal can be closed.")
@flag("--review/--no-review", default=None, help="Have a second agent read each diff before it lands.")
@flag("--review-model", metavar="PROVIDER/NAME", help="As --review, by this model.")
@flag("--pr/--no-pr", default=None, help="Once it is accepted, push the branch and open a draft pull request.")
@flag("--pr-feedback/--no-pr-feedback", default=None, help="As --pr; failed CI and reviews come back as todos.")
@flag("--no-trial", is_flag=True, help="Do not try the set-up and the acceptance checks first.")
@workers.sending
@running_flags
def run(
    name: str | None, cwd: str | None, as_json: bool, watch: bool, detach: bool, no_trial: bool, **given: Any
) -> None:
    """Work on a goal, or go on with it. Ceilings are for the whole goal, and flags hold for its later runs too."""
    from longstride.surfaces.cli import goal_runs, running

    switches = {key: given[key] for key in ("review", "pr", "pr_feedback") if given[key] is not None}
    with found(name, cwd) as ledger:
        given = options.given(given) | switches
        running.finish(goal_runs.run(ledger, given, as_json=as_json, watch=watch, detach=detach, trial=not no_trial))


@goal.command()
@which
@flag("--all", "everything", is_flag=True, help="List every todo, not just 30.")
@options.as_json
def status(name: str | None, cwd: str | None, everything: bool, as_json: bool) -> None:
    """Show what needs you, the progress and the spend."""
    gc.disable()  # a large goal is many objects and no garbage
    with found(name, cwd) as ledger:
        _show_status(ledger, as_json=as_json, everything=everything)
    gc.freeze()


@goal.command()
@which
def watch(name: str | None, cwd: str | None) -> None:
    """Follow a goal live, for as long as it runs. Ctrl-C leaves it running."""
    from longstride.surfaces.cli.goal_watch import follow

    with found(name, cwd) as ledger:
        follow(ledger)


@goal.command("list")
@options.everywhere
@options.folder
@options.as_json
def list_(everywhere: bool, cwd: str | None, as_json: bool) -> None:
    """List this workspace's goals, the newest first."""
    from longstride.goals import status
    from longstride.goals.ledger import Ledger
    from longstride.journal.store import Kind
    from longstride.surfaces.goal_views import COLOURS, progress, standing
    from longstride.workspace.place import Place

    with open_journal() as journal:
        streams = journal.streams(Kind.GOAL, None if everywhere else Place.find(cwd).root)
        goals = [status.of(Ledger(journal, stream), most_todos=0) for stream in streams]
    if as_json:
        return emit([{key: it for key, it in each.items() if key != "todos"} for each in goals])
    for it in goals:
        state = (f"  {standing(it):<13}", COLOURS.get(it["outcome"], "yellow"))
        where = (f"  {it['workspace']}" if everywhere else "", "dim")
        say((it["goal"], "cyan"), state, (f"  {progress(it):<14}  ", "dim"), one_line(it["title"], 60), where)
    if not goals:
        say('There is no goal here. `stride goal new "…"` makes one.', err=True)
    return None


@goal.command()
@which
@options.as_json
def log(name: str | None, cwd: str | None, as_json: bool) -> None:
    """Show what has happened, in order. `stride show SESSION` has each agent's transcript."""
    from longstride.journal.goal_events import Tallied
    from longstride.surfaces.goal_views import event_fields, event_line

    with found(name, cwd) as ledger:
        entries = ledger.journal.read_goal(ledger.goal.id, sparing=Tallied)
    if as_json:
        return emit([{"at": at, **fields} for _, at, event in entries if (fields := event_fields(event))])
    for _, at, event in entries:
        if line := event_line(event):
            say((f"{datetime.fromtimestamp(at):%Y-%m-%d %H:%M:%S}  ", "dim"), *line)
    return None


@goal.command()
@which
@options.unmasked
def diff(name: str | None, cwd: str | None, unmasked: bool) -> None:
    """Print the work that has landed, as a patch for `git apply`."""
    from longstride.goals import control

    with found(name, cwd) as ledger:
        show_patch(control.patch(ledger), ledger.goal.stream, unmasked=unmasked)


@goal.command()
@which
def apply(name: str | None, cwd: str | None) -> None:
    """Merge the work that has landed into the working tree. On a conflict, change nothing and exit 1."""
    from longstride.goals import control, status

    with found(name, cwd) as ledger:
        try:
            changed = control.apply(ledger)
        except control.Conflicted as error:
            say(f"Error: {error}", err=True)
            sys.exit(1)
        now = status.of(ledger, most_todos=0)
    say(f"Applied {count(len(changed), 'file')}: {some(changed)}." if changed else "There is nothing new to apply.")
    if changed and now["outcome"] != "verified":
        say((f"The goal is not verified. {now['reason']}", "yellow"), err=True)


@goal.command()
@click.argument("words", metavar="[GOAL] TEXT", nargs=-1, required=True)
@options.folder
def steer(words: tuple[str, ...], cwd: str | None) -> None:
    """Tell every agent of the goal something, from now on.

    A question about progress only shows the status.
    """
    from longstride.goals import control

    name, words = _goal_among(words)
    with found(name, cwd) as ledger:
        if not control.steer(ledger, " ".join(words)):
            return _show_status(ledger)
        at_work = bool(ledger.world().alive)
    return say("The agents read it before their next step." if at_work else "Noted. `stride goal run` goes on with it.")


@goal.command()
@which
def pause(name: str | None, cwd: str | None) -> None:
    """Stop each agent after its present step."""
    _pause(name, cwd, cancel=False)


@goal.command()
@which
def cancel(name: str | None, cwd: str | None) -> None:
    """Stop all work at once, and end the goal's runners. What has landed stays."""
    _pause(name, cwd, cancel=True)


@goal.command()
@click.argument("words", metavar="[GOAL] TODO", nargs=-1, required=True)
@flag("--message", metavar="TEXT", default="", help="Tell the agent what should be different.")
@options.folder
def redo(words: tuple[str, ...], message: str, cwd: str | None) -> None:
    """Have a todo done again, with all that come after it.

    The new work goes on top of what has landed.
    """
    from longstride.goals import control

    if len(words) > 2:
        raise click.UsageError("Name one todo. Say what should be different with --message.")
    with found(words[0] if words[1:] else None, cwd) as ledger:
        todos = control.redo(ledger, words[-1], message)
        hint = "" if ledger.world().alive else " `stride goal run` does it."
        say(f"To be done again: {some(list(todos))}.{hint}")


@goal.command()
@which
@flag("--file", "path", metavar="FILE", help="Take the goal from this file, in place of opening an editor.")
@trusting
def edit(name: str | None, cwd: str | None, path: str | None, trust: bool) -> None:
    """Change a goal's todos, acceptance, scope or budget. A finished todo that you change is done again."""
    from longstride.goals import control, files

    with found(name, cwd) as ledger:
        goal, length = ledger.goal, ledger.goal.length
        if path:
            known = files.Draft(goal.terms, todos=tuple(files.todos_of(goal).values())).checks
            control.edit(ledger, _trusted(files.read(path, goal.todos), trust, known))
        else:
            _edit_by_hand(ledger)
        say("The goal is changed." if goal.length > length else "Nothing was changed.")


def _edit_by_hand(ledger: "Ledger") -> None:
    from longstride.goals import control, files

    if not sys.stdin.isatty():
        raise click.UsageError("An editor needs a terminal. Change what `stride goal export` gives, and pass --file.")
    seen, text = files.todos_of(ledger.goal), files.written(ledger.goal)
    while True:
        text = click.edit(text, extension=".toml", require_save=False) or ""
        try:
            control.edit(ledger, files.parse(text.removeprefix("\ufeff"), ledger.goal.todos), seen=seen)
            return
        except (ValueError, UsageError) as error:
            say((f"Error: {error}", "red"), err=True)
            click.confirm("Edit it again?", default=True, abort=True)


@goal.command()
@which
def export(name: str | None, cwd: str | None) -> None:
    """Print the goal as a file for `stride goal new --file`."""
    from longstride.goals import files

    with found(name, cwd) as ledger:
        say(files.written(ledger.goal).rstrip("\n"))


def _show_status(ledger: "Ledger", *, as_json: bool = False, everything: bool = False) -> None:
    from longstride.goals import status
    from longstride.surfaces.goal_views import status_lines

    if as_json:
        return emit(status.of(ledger))
    most = None if everything else 30
    for line in status_lines(status.of(ledger, most_todos=most), most_todos=most):
        say(*line)
    return None


def _pause(name: str | None, cwd: str | None, *, cancel: bool) -> None:
    from longstride.goals import control

    with found(name, cwd) as ledger:
        if ledger.finished:
            return say(f"Goal {ledger.goal.id} has ended already.")
        control.pause(ledger, cancel=cancel)
    return say(f"{'Cancelled' if cancel else 'Paused'}. `stride goal run {ledger.goal.id}` goes on.")


def _goal_among(words: tuple[str, ...]) -> tuple[str | None, tuple[str, ...]]:
    """The first of several words is the goal if it could be an id, and is no word of an unquoted sentence."""
    first = words[0].lower()
    like_an_id = len(first) == 10 or (len(first) > 3 and not first.isalpha()) or " " in words[-1]
    named = len(words) > 1 and like_an_id and not first.strip("0123456789abcdef")
    return (words[0], words[1:]) if named else (None, words)


def _trusted(draft: "Draft", trust: bool, known: list[Any] | None = None) -> "Draft":
    """A goal file may have come with a repository, and so cannot grant anything by itself."""
    from longstride.goals.files import reaches_out

    if not trust and (wide := [it for it in draft.checks if reaches_out(it) and it not in (known or ())]):
        for check in wide:
            outside = ["runs outside the sandbox"] if check.outside else []
            grants = [*outside, *check.allow_hosts, *check.allow_local, *check.add_dirs]
            say(f"`{check.command}`: {', '.join(grants)}", err=True)
        if not (sys.stdin.isatty() and click.confirm("These checks reach beyond the sandbox. Allow that?", err=True)):
            raise UsageError("The file's checks reach beyond the sandbox. If you mean them to, pass --trust.")
    return draft


COMMANDS = (goal,)
