"""The commands that look back, and go back."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from longstride.surfaces.cli import options
from longstride.surfaces.cli.inputs import open_journal
from longstride.surfaces.cli.options import flag
from longstride.surfaces.cli.output import emit, say, tell
from longstride.text import count, one_line, some

if TYPE_CHECKING:
    from longstride.journal.store import Journal, Stream


@contextmanager
def _found(session: str | None, cwd: str | None, *, runs: bool = True) -> Iterator[tuple["Journal", "Stream"]]:
    """By default the latest that the user started here, which with `runs` may be a script's."""
    from longstride.agent.catalogue import find
    from longstride.journal.store import Kind
    from longstride.workspace.place import Place

    with open_journal() as journal:
        root = Place.find(cwd).root if session is None and runs else None
        if root and (scripted := journal.streams(Kind.WORKFLOW, root)):
            own = {scripted[0].id, *journal.sessions_by_goal(root).get(None, ())}
            session = next(it.id for it in journal.streams(root=root) if it.id in own)
        yield journal, find(journal, session, cwd)


@click.command()
@options.everywhere
@options.folder
@options.as_json
def sessions(everywhere: bool, cwd: str | None, as_json: bool) -> None:
    """List this workspace's sessions, the newest first."""
    from longstride.agent.catalogue import listing
    from longstride.workspace.place import Place

    with open_journal() as journal:
        rows = listing(journal, None if everywhere else Place.find(cwd).root)
    if as_json:
        return emit(rows)
    rows = [row for row in rows if not row.goal]  # `stride goal log` names those of a goal
    for row in rows:
        when = f"  {datetime.fromtimestamp(row.started):%Y-%m-%d %H:%M}"
        what = f"  {row.outcome or 'not ended':<14}{one_line(row.task, 60)}"
        say((row.session, "cyan"), (when, "dim"), what, (f"  {row.workspace}" if everywhere else "", "dim"))
    if not rows:
        say("No sessions here yet. `stride run TASK` starts one; --all lists other workspaces'.")
    return None


@click.command()
@options.session
@flag("--markdown", is_flag=True, help="Print Markdown.")
@flag("--full", is_flag=True, help="Print each tool result whole.")
@options.folder
@options.as_json
def show(session: str | None, markdown: bool, full: bool, cwd: str | None, as_json: bool) -> None:
    """Print a session's transcript, by default the latest's."""
    from longstride.surfaces.agent_tree import Tree
    from longstride.surfaces.cli.lines import line_in
    from longstride.surfaces.transcript import secrets_of, transcript

    with _found(session, cwd) as (journal, stream):
        entries, mask = journal.read(stream.id), secrets_of(stream).mask
        if as_json:
            tree, lines = Tree(stream.id), []
            for _, event in entries:
                tree.apply(stream.id, event)
                lines.append(line_in(tree, tree.top, event))
            emit(_masked([line for line in lines if line], mask))
        else:
            say(mask(transcript(journal, stream, entries, markdown=markdown, full=full)))


@click.command()
@options.session
@options.unmasked
@options.folder
def diff(session: str | None, unmasked: bool, cwd: str | None) -> None:
    """Print a session's changes, by default the latest's.

    They come as a patch that `git apply` takes.
    """
    from longstride.agent import rewind

    with _found(session, cwd) as (journal, stream):
        show_patch(rewind.patch(journal, stream), stream, unmasked=unmasked)


def show_patch(patch: bytes, stream: "Stream", *, unmasked: bool) -> None:
    from longstride.surfaces.transcript import secrets_of

    shown = patch if unmasked else secrets_of(stream).mask_bytes(patch)
    if sys.stdout.isatty():
        for line in shown.decode(errors="replace").splitlines():
            say((line, {"+": "green", "-": "red", "@": "cyan"}.get(line[:1], "")))
    else:
        sys.stdout.buffer.write(shown)
    if shown != patch:
        say("Secret values are masked, so this patch may not apply. --unmasked gives the exact one.", err=True)


@click.command()
@options.session
@flag("--to", "step", metavar="STEP", type=click.IntRange(0), default=0, help="Keep the changes up to this step.")
@flag("--redo", is_flag=True, help="Take back the last undo.")
@options.folder
def undo(session: str | None, step: int, redo: bool, cwd: str | None) -> None:
    """Take back a session's changes, by default the latest's.

    Your own edits stay. If that cannot be, nothing is changed and the exit code is 1. `stride show` numbers the steps.
    """
    with _found(session, cwd) as (journal, stream):
        _undo(journal, stream, step, redo=redo)


def _undo(journal: "Journal", stream: "Stream", step: int, *, redo: bool) -> None:
    from longstride.agent import rewind

    done = rewind.take_back(journal, stream, step=step, redo=redo)
    if done.conflicts:
        say(
            f"Nothing was changed, since that would destroy later edits to {some(done.conflicts, 20)}.\n"
            f"Move those edits aside and try again, or take what you need from `stride diff {stream.id}`.",
            err=True,
        )
        sys.exit(1)
    again = "" if redo else f" `stride undo {stream.id} --redo` takes this back."
    restored = f"Restored {count(len(done.restored), 'file')}: {some(done.restored)}.{again}"
    say(restored if done.restored else "No file has a change to take back.", err=True)
    if done.refs:
        say(f"Brought back {some(done.refs)}.", err=True)
    for caveat in done.caveats:
        say(f"Note: {caveat}.", err=True)


@click.command()
@options.session
@flag("--at", "step", metavar="STEP", type=click.IntRange(0), help="Fork after this step. Default: the last.")
@flag("--restore", is_flag=True, help="Also take the files back to that step.")
@options.folder
@options.as_json
def fork(session: str | None, step: int | None, restore: bool, cwd: str | None, as_json: bool) -> None:
    """Start a new session from a step of another, and print its id."""
    from longstride.agent import rewind

    with _found(session, cwd, runs=False) as (journal, stream):
        if restore and step is not None:
            _undo(journal, stream, step, redo=False)
        child, differing = rewind.fork(journal, stream, step=step)
    tell({"type": "session", "session": child}, child, as_json=as_json)
    if differing:
        say(f"These files have changed since that step, and stay so without --restore: {some(differing)}.", err=True)
    say(f'`stride resume {child} --message "…"` goes on from there.', err=True)


@click.command()
@click.argument("words", metavar="[SESSION] | cancel NAME [SESSION]", nargs=-1)
@options.folder
@options.as_json
def agents(words: tuple[str, ...], cwd: str | None, as_json: bool) -> None:
    """Show the subagents of a session or run, or cancel one."""
    from longstride.surfaces import agent_tree
    from longstride.surfaces.transcript import secrets_of

    name = None
    if len(words) > 1 and words[0] == "cancel":
        name, words = words[1], words[2:]
    if len(words) > 1 or words == ("cancel",):
        raise click.UsageError("It is `stride agents [SESSION]`, or `stride agents cancel NAME [SESSION]`.")
    session = words[0] if words else None
    with _found(session, cwd) as (journal, stream):
        tree, mask = agent_tree.Tree.read(journal, stream.id), secrets_of(stream).mask
        if name is not None:
            agent_tree.cancel(journal, stream, node := tree.find(name))
            told = f"Cancelled {node.name}. What it had done to your own files stays."
            return tell(_masked(node.fields, mask), told, as_json=as_json)
    if as_json:
        return emit(_masked([it.fields for it in tree.top.children], mask))
    for it in tree.top.below():
        lead = "  " * it.depth, agent_tree.MARKS[it.state], (f" {it.name}", "cyan")
        doing = f": {one_line(mask(it.doing), 40)}" if it.doing else ""
        facts = f"  {it.state}{doing}, {it.spent}, session {it.session}"
        say(*lead, f" {it.role}  {one_line(mask(it.gist), 50)}", (facts, "dim"))
    if not tree.top.children:
        say(f"Session {stream.id} has started no agent.")
    return None


def _masked(value: Any, mask: Callable[[str], str]) -> Any:
    return json.loads(mask(json.dumps(value)))


COMMANDS = (sessions, agents, show, diff, undo, fork)
