"""The commands by which the user grants, refuses and reviews."""

import os
import sys
from datetime import datetime
from functools import cache, partial
from typing import TYPE_CHECKING

import click

from longstride.surfaces.cli import options
from longstride.surfaces.cli.inputs import open_journal
from longstride.surfaces.cli.options import flag
from longstride.surfaces.cli.output import emit, say
from longstride.text import count

if TYPE_CHECKING:
    from longstride.journal.events import GateOpened
    from longstride.journal.store import Journal


@click.command()
@options.as_json
def inbox(as_json: bool) -> None:
    """List what waits for your answer, in every workspace.

    Each entry is a gate: a question or an approval that only you may answer.
    """
    from longstride.policy.gates import open_gates
    from longstride.surfaces.agent_tree import Tree
    from longstride.surfaces.cli.progress import gate_pieces

    with open_journal() as journal:
        gates, tree = open_gates(journal), cache(partial(Tree.read, journal))
        if as_json:
            return emit([gate.fields for gate in gates])
        for gate in gates:
            opened, command = gate.opened, _going_on(journal, gate.opened)
            asker = opened.agent and tree(opened.session).asker(opened.agent)
            kind = "goal" if opened.goal else "run" if "workflow" in command else "session"
            whose = f"{kind} {opened.goal or opened.session}"
            whose = f"{asker} of {whose}" if asker else whose
            say((gate.id, "cyan"), (f"  {whose} in {opened.root}", "dim"))
            say(*gate_pieces(gate.fields, most_lines=None), (f"\n  Then `{command}` goes on.\n", "dim"))
    return say("Answer with `stride answer GATE TEXT`." if gates else "Nothing is waiting for you.")


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("gate")
@click.argument("text", nargs=-1, required=True)
def answer(gate: str, text: tuple[str, ...]) -> None:
    """Answer a question or an approval from `stride inbox`.

    For an approval, TEXT is allow, session, always, deny [REASON] or mode MODE.
    """
    from longstride.journal.store import Kind
    from longstride.policy.gates import answer_gate, load_gate, understand

    with open_journal() as journal:
        found = load_gate(journal, journal.find(Kind.GATE, gate, listing="stride inbox").id)
        assert found
        answer_gate(journal, found, understand(found, " ".join(text)))
        command = _going_on(journal, found.opened)
    if found.opened.goal:
        say(f"Answered. The goal goes on by itself if it is watched, and otherwise with `{command}`.")
    elif found.opened.agent:
        say(f"Answered. If the work has stopped, `{command}` goes on.")
    else:
        say(f"Answered. `{command}` goes on.")


def _going_on(journal: "Journal", gate: "GateOpened") -> str:
    from longstride.journal.store import Kind

    if gate.goal:
        return f"stride goal run {gate.goal}"
    if journal.streams(Kind.WORKFLOW, prefix=gate.session):
        return f"stride workflow resume {gate.session}"
    return f"stride resume {gate.session}"


@click.command()
@flag("--revoke", metavar="GRANT", multiple=True, help="Take this grant back, also from a running session.")
@options.folder
@options.as_json
def grants(revoke: tuple[str, ...], cwd: str | None, as_json: bool) -> None:
    """List or revoke what you have allowed in this workspace."""
    from longstride.policy.grants import Grants
    from longstride.policy.permissions import describe
    from longstride.workspace.place import Place

    with open_journal() as journal:
        held = Grants(journal, Place.find(cwd).root)
        for id in revoke:
            say(f"Revoked: {describe(held.revoke(id).permission)}.", err=as_json)
        rows = [{"id": it.id, "session": it.session, "allows": describe(it.permission)} for it in held.standing()]
    if as_json:
        return emit(rows)
    for row in rows:
        scope = f"session {row['session']}" if row["session"] else "always"
        say((str(row["id"]), "cyan"), (f"  {scope:<20}", "dim"), str(row["allows"]))
    if not rows:
        say("Nothing is granted in this workspace.")
    return None


@click.command()
@flag("--yes", is_flag=True, help="Trust them without asking.")
@options.folder
def trust(yes: bool, cwd: str | None) -> None:
    """Allow the project's own settings, hooks and MCP servers.

    It first shows what they would be allowed to do. Any change to them ends the trust.
    """
    from longstride.policy import trust
    from longstride.policy.grants import Grants
    from longstride.workspace.place import Place

    place = Place.find(cwd)
    with open_journal() as journal:
        offer = trust.offer(journal, place, os.environ)
        for line in offer.lines:
            say(line)
        if not offer.permissions:
            return say("This project has nothing that needs your trust.")
        if not (yes or (sys.stdin.isatty() and click.confirm("Trust these settings?"))):
            return say("They are not trusted. `stride trust --yes` trusts them.")
        for permission in offer.permissions:
            Grants(journal, place.project).grant(permission, session=None)
    return say("Trusted, until a file changes. `stride grants` can revoke it.")


@click.command()
@click.argument("server")
@options.folder
def login(server: str, cwd: str | None) -> None:
    """Log in to an MCP server, in your browser.

    A model's key is stored by /login in the app.
    """
    from longstride.surfaces.logins import log_in

    log_in(server, cwd)
    say(f"Logged in to {server}. A session that is running can use it at once.")


@click.command()
@click.argument("server")
@options.folder
def logout(server: str, cwd: str | None) -> None:
    """Log out of an MCP server, and have it revoke the tokens."""
    from longstride.surfaces.logins import log_out

    say(f"Logged out of {server}." if log_out(server, cwd) else f"You were not logged in to {server}.")


@click.command()
@options.as_json
def audit(as_json: bool) -> None:
    """List all that was granted or refused, and check the journal.

    Exits 1 if its hash chain is broken, or stored output is lost.
    """
    from longstride.policy.audit import decisions

    with open_journal() as journal:
        breaks = journal.breaks()
        rows = [] if breaks else decisions(journal)
        streams, lost = len(journal.streams()), journal.lost_blobs()
    if as_json:
        emit({"intact": not (breaks or lost), "breaks": breaks, "lost_blobs": lost, "decisions": rows})
    else:
        for row in rows:
            colour = "green" if row.verdict in ("allowed", "granted") else "yellow"
            when = f"{datetime.fromtimestamp(row.at):%Y-%m-%d %H:%M:%S}  {row.session or 'any':<12}"
            say((when, "dim"), (f"{row.verdict:<10}", colour), row.what)
        for line in breaks:
            say((f"Broken: {line}. Restore the journal from a backup, or distrust that stream.", "red"))
        for line in lost:
            say((f"Lost: {line}. Restore it from a backup.", "red"))
        if not breaks:
            say((f"The hash chain is intact over {count(streams, 'stream')}.", "green"))
    sys.exit(bool(breaks or lost))


COMMANDS = (inbox, answer, grants, trust, login, logout, audit)
