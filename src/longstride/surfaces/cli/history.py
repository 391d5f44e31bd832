"""The commands that look back, and go back."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING

import click

from longstride.surfaces.cli import options
from longstride.surfaces.cli.output import emit, say
from longstride.text import count, one_line, some

if TYPE_CHECKING:
    from longstride.journal.store import Journal, Stream


def open_journal() -> "Journal":
    from longstride.home import Home
    from longstride.journal.store import Journal

    return Journal(Home.find(os.environ))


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
@click.option("--all", "everywhere", is_flag=True, help="Of every workspace.")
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
    for row in (rows := [row for row in rows if not row.goal]):  # `stride goal log` names those of a goal
        when = f"{datetime.fromtimestamp(row.started):%Y-%m-%d %H:%M}"
        where = (f"  {row.workspace}" * everywhere, "dim")
        say(
            (row.session, "cyan"),
            (f"  {when}", "dim"),
            f"  {row.outcome or 'not ended':<14}{one_line(row.task, 60)}",
            where,
        )
    return None if rows else say("No sessions here yet. `stride run TASK` starts one; --all lists other workspaces'.")


@click.command()
@options.session
@click.option("--markdown", is_flag=True, help="Print Markdown.")
@click.option("--full", is_flag=True, help="With each tool result whole.")
@options.folder
@options.as_json
def show(session: str | None, markdown: bool, full: bool, cwd: str | None, as_json: bool) -> None:
    """Print a session's transcript."""
    import json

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
            emit(json.loads(mask(json.dumps(list(filter(None, lines))))))
        else:
            say(mask(transcript(journal, stream, entries, markdown=markdown, full=full)))


@click.command()
@options.session
@click.option("--unmasked", is_flag=True, help="Leave secret values in.")
@options.folder
def diff(session: str | None, unmasked: bool, cwd: str | None) -> None:
    """Print a session's changes, as a patch that `git apply` takes."""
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
@click.option(
    "--to", "step", metavar="STEP", type=click.IntRange(0), default=0, help="Keep the changes up to this step."
)
@click.option("--redo", is_flag=True, help="Take back the last undo.")
@options.folder
def undo(session: str | None, step: int, redo: bool, cwd: str | None) -> None:
    """Take back a session's changes to the files, and nobody else's."""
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
    for line in [f"Brought back {some(done.refs)}."] * bool(done.refs) + [f"Note: {it}." for it in done.caveats]:
        say(line, err=True)


@click.command()
@options.session
@click.option("--at", "step", metavar="STEP", type=click.IntRange(0), help="After this step. Default: the last.")
@click.option("--restore", is_flag=True, help="Also take the files back to that step.")
@options.folder
@options.as_json
def fork(session: str | None, step: int | None, restore: bool, cwd: str | None, as_json: bool) -> None:
    """Start a new session from a step of another, and print its id."""
    from longstride.agent import rewind

    with _found(session, cwd, runs=False) as (journal, stream):
        if restore and step is not None:
            _undo(journal, stream, step, redo=False)
        child, differing = rewind.fork(journal, stream, step=step)
    emit({"type": "session", "session": child}) if as_json else say(child)
    if differing:
        say(f"These files have changed since that step, and stay so without --restore: {some(differing)}.", err=True)
    say(f'`stride resume {child} --message "…"` goes on from there.', err=True)


@click.command()
@click.argument("words", metavar="[SESSION] | cancel NAME [SESSION]", nargs=-1)
@options.folder
@options.as_json
def agents(words: tuple[str, ...], cwd: str | None, as_json: bool) -> None:
    """Print the agents of a session or a run as a tree, or cancel one for good."""
    import json

    from longstride.surfaces import agent_tree
    from longstride.surfaces.transcript import secrets_of

    cancels = words[:1] == ("cancel",)
    if len(words) not in ((2, 3) if cancels else (0, 1)):
        raise click.UsageError("It is `stride agents [SESSION]`, or `stride agents cancel NAME [SESSION]`.")
    with _found(next(iter(words[2 * cancels :]), None), cwd) as (journal, stream):
        tree, mask = agent_tree.Tree.read(journal, stream.id), secrets_of(stream).mask
        if cancels:
            agent_tree.cancel(journal, stream, node := tree.find(words[1]))
            told = f"Cancelled {node.name}. What it had done to your own files stays."
            return emit(json.loads(mask(json.dumps(node.fields)))) if as_json else say(told)
    if as_json:
        return emit(json.loads(mask(json.dumps([it.fields for it in tree.top.children]))))
    for it in tree.top.below():
        name = "  " * it.depth, agent_tree.MARKS[it.state], (f" {it.name}", "cyan")
        facts = f"  {it.state}{f': {one_line(mask(it.doing), 40)}' * bool(it.doing)}, {it.spent}, session {it.session}"
        say(*name, f" {it.role}  {one_line(mask(it.gist), 50)}", (facts, "dim"))
    return None if tree.top.children else say(f"Session {stream.id} has started no agent.")


COMMANDS = (sessions, agents, show, diff, undo, fork)
