"""`stride memory`: the person's side of what the agent remembers."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from longstride.errors import UsageError
from longstride.surfaces.cli import completing, options
from longstride.surfaces.cli.inputs import open_journal, text_of
from longstride.surfaces.cli.options import flag
from longstride.surfaces.cli.output import emit, say

if TYPE_CHECKING:
    from longstride.memory import Memory, Note

_shared = options.together(options.folder, options.as_json)
_scope = flag(
    "--scope",
    type=options.choice("session", "project", "user"),
    help="Where a note holds: in one session, this project, or all of yours.",
)
_session = flag(
    "--session",
    metavar="ID",
    type=completing.SessionId(),
    help="With --scope session: which session or goal. Default: the latest.",
)


@click.group(invoke_without_command=True)
@_shared
@click.pass_context
def memory(context: click.Context, cwd: str | None, as_json: bool) -> None:
    """Manage the notes that the agent remembers.

    The agent only proposes: no model sees a note until you accept it. With no command, list them.
    """
    context.default_map = {name: {"cwd": cwd, "as_json": as_json} for name in memory.commands}
    if not context.invoked_subcommand:
        context.invoke(listing, cwd=cwd, as_json=as_json)


@memory.command("list")
@flag("--dropped", is_flag=True, help="List the dropped notes, in place of the others.")
@_scope
@_shared
def listing(dropped: bool, scope: str | None, cwd: str | None, as_json: bool) -> None:
    """List the proposals and notes that apply in this workspace."""
    from longstride.memory import State

    states = [State.DROPPED] if dropped else []
    notes = [note for note in _opened(cwd).notes(*states) if scope in (None, note.scope)]
    _show(notes, as_json, "There are no notes. `stride memory add TEXT` makes one.")


@memory.command()
@click.argument("words", nargs=-1, required=True)
@_shared
def search(words: tuple[str, ...], cwd: str | None, as_json: bool) -> None:
    """Find notes, in English or Chinese; the best first."""
    _show(_opened(cwd).search(" ".join(words)), as_json, "No note matches.")


@memory.command()
@click.argument("text", nargs=-1, required=True)
@_scope
@_session
@flag("--file", type=click.Path(), help="The file that it is about. The note is marked stale when that changes.")
@_shared
def add(
    text: tuple[str, ...], scope: str | None, session: str | None, file: str | None, cwd: str | None, as_json: bool
) -> None:
    """Write a note of your own, by default for this project. TEXT may be - for standard input."""
    from longstride.memory import Scope

    chosen = Scope(scope or ("session" if session else "project"))
    about = Path(cwd or ".").expanduser().resolve() / file if file else None
    _done("Added", _opened(cwd, chosen, session).add(_text(text), chosen, about), as_json)


@memory.command()
@click.argument("ids", nargs=-1, required=True, shell_complete=completing.notes)
@_shared
def accept(ids: tuple[str, ...], cwd: str | None, as_json: bool) -> None:
    """Accept proposals. It also brings back a dropped note, and confirms a stale one."""
    notes = _opened(cwd)
    _done("Accepted", [notes.accept(path) for path in _paths(notes, ids)], as_json)


@memory.command()
@click.argument("id", shell_complete=completing.notes)
@click.argument("text", nargs=-1)
@_scope
@_session
@_shared
def edit(
    id: str, text: tuple[str, ...], scope: str | None, session: str | None, cwd: str | None, as_json: bool
) -> None:
    """Change a note's text or scope. With neither, open it in your editor."""
    from longstride.memory import Refused, Scope

    note = _opened(cwd).get(id)
    chosen = Scope(scope or "session") if scope or session else None
    notes = _opened(cwd, chosen, session or note.session)
    if text or chosen:
        return _done("Changed", notes.edit(note.path, _text(text) if text else None, chosen), as_json)
    draft = note.text
    while (draft := click.edit(draft, extension=".md", require_save=False) or "").strip() != note.text:
        try:
            return _done("Changed", notes.edit(note.path, draft), as_json)
        except Refused as error:
            if not (sys.stdin.isatty() and click.confirm(f"{error} Edit it again?", default=True, err=True)):
                raise
    return _done("Unchanged:", note, as_json)


@memory.command()
@click.argument("ids", nargs=-1, required=True, shell_complete=completing.notes)
@_shared
def drop(ids: tuple[str, ...], cwd: str | None, as_json: bool) -> None:
    """Drop notes or proposals. The same will not be proposed again."""
    notes = _opened(cwd)
    _done("Dropped", [notes.drop(path) for path in _paths(notes, ids)], as_json)


def _opened(cwd: str | None, scope: str | None = None, session: str | None = None) -> "Memory":
    from longstride.home import Home
    from longstride.memory import Memory
    from longstride.policy.secrets import Secrets
    from longstride.workspace.place import Place

    place = Place.find(cwd)
    owner = _owner(place.root, session) if scope == "session" else None
    mask = Secrets(os.environ, [place.root, place.cwd]).mask
    return Memory(Home.find(os.environ), place.root, owner, mask, report=lambda it: say((it, "yellow"), err=True))


def _owner(root: Path, name: str | None) -> str:
    from longstride.agent.catalogue import find
    from longstride.journal.store import Kind

    with open_journal() as journal:
        goals = journal.streams(Kind.GOAL, root, name) if name and name.isascii() else []
        stream = goals[0] if len(goals) == 1 else find(journal, name, root)
    if stream.root != str(root):
        raise UsageError(f"Session {stream.id} worked in {stream.root}. Run this there, or name its goal.")
    return stream.id


def _paths(notes: "Memory", ids: tuple[str, ...]) -> list[str]:
    """All are found before any is changed."""
    return list(dict.fromkeys(notes.get(id).path for id in ids))


def _text(words: tuple[str, ...]) -> str:
    from longstride.memory.notes import LONGEST_NOTE

    return text_of(" ".join(words), LONGEST_NOTE)


def _done(verb: str, notes: "Note | list[Note]", as_json: bool) -> None:
    if as_json:
        return emit(notes)
    for note in notes if isinstance(notes, list) else [notes]:
        waits = f" It counts after `stride memory accept {note.id}`." if note.state == "proposed" else ""
        say(f"{verb} {note.id}, a {note.scope} note.{waits}")
    return None


def _show(notes: list["Note"], as_json: bool, otherwise: str) -> None:
    if as_json:
        return emit(notes)
    for note in notes:
        facts = f"{note.scope} {note.session or ''}".strip() + (f", about {note.file}" if note.file else "")
        state = (f"  {note.state} by {note.by}", "yellow") if note.state == "proposed" else (f"  {note.state}", "dim")
        say((note.id, "cyan"), state, (f"  {facts}", "dim"), ("  stale" if note.stale else "", "red"))
        say("  " + note.text.replace("\n", "\n  "))
    if any(note.state == "proposed" for note in notes):
        say("\nDecide with `stride memory accept ID`, `edit ID` or `drop ID`.")
    if not notes:
        say(otherwise)
    return None
