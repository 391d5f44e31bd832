"""A goal's heads and its branch, where other machines take part. All of it blocks."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from longstride.agent.depot import Depot, trees_in
from longstride.agent.session import Session
from longstride.goals import rules
from longstride.goals.ledger import Ledger
from longstride.journal import events as ev
from longstride.journal.goal_events import Head
from longstride.journal.store import Journal, Kind, Stream
from longstride.workspace.remotes import Rejected
from longstride.workspace.snapshots import Snapshots

_KEPT = "kept-"
"""Begins the name of a hidden ref whose commit need not lead to the head."""


def depot_of(ledger: Ledger) -> Depot | None:
    cluster = ledger.goal.options.cluster
    return Depot(ledger.journal, ledger.place, cluster.remote, ledger.goal.id) if cluster else None


def bring(depot: Depot, packs: Sequence[ev.Packed], *commits: str) -> None:
    depot.bring(*commits)
    depot.unpack(packs)


def snapshots_of(ledger: Ledger) -> Snapshots:
    """With every head of this round, whichever machine has made it. For work on trees alone."""
    goal, home = ledger.refresh(), ledger.journal.home
    if not (goal.began and (cluster := goal.options.cluster)):
        return Snapshots(place := ledger.place, home.project(place.root), home.state / "no-index")
    depot = Depot.anywhere(ledger.journal, Path(goal.created.root), cluster.remote, goal.id)
    heads = [goal.began.start, goal.began.head, *(it.head for it in goal.landings)]
    bring(depot, goal.packs, *(it.commit for it in heads))
    return depot.snapshots


def share(depot: Depot, pusher: str, heads: Sequence[Head], onto: Head | None) -> list[ev.Packed]:
    """The last of `heads` comes after all the others. Most need no pack, since their files are their commit's."""
    depot.publish(heads[-1].commit, pusher)
    depot.bring(*(it.commit for it in heads))

    def is_plain(head: Head) -> bool:
        return head.tree == head.trusted == depot.tree_of(head.commit)

    packs = []
    for last, head in zip([onto, *heads], heads, strict=False):
        if not is_plain(head):
            if last and is_plain(last):  # a machine that comes later would not otherwise fetch what this builds on
                packs.append(ev.Packed((), commit=last.commit))
            known = [last.tree, last.trusted] if last else []
            packs.append(depot.pack([head.tree, head.trusted], beyond=known, commit=head.commit))
    return packs


def hand_over(ledger: Ledger, depot: Depot, pusher: str) -> None:
    """All that was done on this machine alone, before the goal had others."""
    goal = ledger.refresh()
    assert goal.began and goal.head
    world = ledger.world()
    attempts = [it.attempt for it in goal.items if it.attempt and not rules.is_held(goal, it, world)]
    heads = [goal.began.start, *(it.base for it in attempts), goal.head]
    bring(depot, goal.packs, *(it.commit for it in heads))
    if (planning := goal.planner.attempt) and planning.base.commit != goal.began.start.commit:
        depot.publish(planning.base.commit, _KEPT + planning.base.commit)  # the start has been taken anew since
    ledger.add(*(it for it in share(depot, pusher, heads, None) if it not in goal.packs))
    for attempt in attempts:
        stream = Stream(attempt.session, Kind.SESSION, goal.stream.root)
        _hand_over(ledger.journal, depot, stream, attempt.base, attempt.files)


def _hand_over(journal: Journal, depot: Depot, stream: Stream, base: Head, *also: str) -> None:
    session = Session(stream, entries := journal.read(stream.id))
    if session.length and not session.packs:
        trees = [*also, *trees_in(event for _, event in entries), base.tree]
        journal.append(stream, [depot.pack(trees, beyond=[base.tree], commit=base.commit)], after=session.length)
        for member in session.roster.members:
            _hand_over(journal, depot, Stream(member, Kind.AGENT, stream.root), base)


def move_branch(depot: Depot, branch: str, commit: str, ours: Collection[str]) -> str | None:
    """On the remote. Says why it stays where it is, if it must."""
    ref = f"refs/heads/{branch}"
    depot.fetch(commit)
    try:
        depot.remote.push(f"{commit}:{ref}")
    except Rejected:
        # A new round starts afresh. Otherwise a later landing is there already, or somebody's own commit.
        if (at := depot.remote.refs(ref).get(ref)) in ours and at != commit:
            with suppress(Rejected):
                depot.remote.push(f"{commit}:{ref}", expecting=f"{ref}:{at}")
        elif at and at != commit and not depot.is_shared(at):
            return f"The branch {branch} has been moved on the remote, so it is left alone there."
    return None


def tidy(depot: Depot, commit: str) -> None:
    """Leaves the remote only the hidden refs that the journal needs. Nobody may be landing."""
    depot.publish(commit, "head")
    needed = (f"{depot.refs}/head", f"{depot.refs}/{_KEPT}")
    if others := [ref for ref in depot.remote.refs(f"{depot.refs}/*") if not ref.startswith(needed)]:
        depot.remote.push(*(f":{ref}" for ref in others))
