"""`stride adapt`: promoting the profile that evaluations speak for, and taking that back."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from longstride.surfaces.cli import options
from longstride.surfaces.cli.inputs import open_journal
from longstride.surfaces.cli.options import flag
from longstride.surfaces.cli.output import emit, say

if TYPE_CHECKING:
    from longstride.journal.eval_events import Subject
    from longstride.strides.adaptation import Adaptation

subject = options.together(
    flag("-m", "--model", metavar="PROVIDER/NAME", help="Only for this model."),
    flag("--work-class", type=options.WORK_CLASSES, help="Only for this kind of work."),
    options.as_json,
)


@click.group(invoke_without_command=True, subcommand_metavar="[COMMAND]")
@subject
@click.pass_context
def adapt(context: click.Context, /, model: str | None, work_class: str | None, as_json: bool) -> None:
    """Show which way of working your evaluations speak for.

    Such a way is a profile. A promoted one is used only by work that has --adapt.
    """
    from longstride.surfaces import eval_views

    if command := context.invoked_subcommand:
        if model or work_class or as_json:
            raise click.UsageError(f"Flags come after the command: `stride adapt {command} …`.")
        return None
    with _adapting(model, work_class) as (adaptation, subjects):
        rows = [adaptation.fields(it) for it in subjects]
    if as_json:
        return emit(rows)
    for row in rows:
        for line in eval_views.adaptation_lines(row):
            say(*line)
        say()
    if any(it["promotable"] for row in rows for it in row["challenges"]):
        say("`stride adapt promote` takes the one that is ticked.")
    if not rows:
        say("Nothing has been evaluated with this version. `stride eval --stage b` is a start.")
    return None


@contextmanager
def _adapting(model: str | None, work_class: str | None) -> Iterator[tuple["Adaptation", list["Subject"]]]:
    from longstride.strides.adaptation import Adaptation

    with open_journal() as journal:
        (adaptation := Adaptation(journal)).review()
        subjects = [it for it in adaptation.subjects() if work_class in (None, it.work_class)]
        yield adaptation, [it for it in subjects if not model or model.lower() == it.model.lower()]


@adapt.command()
@subject
def promote(model: str | None, work_class: str | None, as_json: bool) -> None:
    """Promote each profile that has evidence enough.

    It changes one layer of a profile at a time. Exits 1 if there is nothing to promote.
    """
    with _adapting(model, work_class) as (adaptation, subjects):
        made = [it for it in map(adaptation.promote, subjects) if it]
        if as_json:
            emit([adaptation.fields(it.subject) for it in made])
        else:
            for it in made:
                say(f"Promoted {it.profile.name} for {it.subject.model} · {it.subject.work_class}. {it.evidence}")
                say((f"Work with `--adapt --work-class {it.subject.work_class}` now uses it.", "dim"))
    if not made:
        say("No profile has evidence enough. `stride adapt` shows what each lacks.", err=True)
        sys.exit(1)


@adapt.command()
@subject
def rollback(model: str | None, work_class: str | None, as_json: bool) -> None:
    """Take back the latest promotion of each model and work class. Exits 1 if there is none."""
    with _adapting(model, work_class) as (adaptation, subjects):
        made = [it for it in map(adaptation.roll_back, subjects) if it]
        if as_json:
            emit([adaptation.fields(it.subject) for it in made])
        else:
            for it in made:
                say(f"Rolled back {it.profile.name} for {it.subject.model} · {it.subject.work_class}.")
    if not made:
        say("No profile is promoted there. `stride adapt` shows which are.", err=True)
        sys.exit(1)
