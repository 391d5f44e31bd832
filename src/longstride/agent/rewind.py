"""Looking back and going back: a session's changes, undoing them, and forking from an earlier step."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from longstride.agent import forking, recovery, wording
from longstride.agent.catalogue import place_of, the_user_s_own
from longstride.agent.child import account_for
from longstride.agent.depot import RUNS, Depot
from longstride.agent.observer import Observer
from longstride.agent.overseer import Overseer
from longstride.agent.run import Run
from longstride.agent.session import Reason, Session
from longstride.errors import UsageError
from longstride.journal import events as ev
from longstride.journal import goal_events as ge
from longstride.journal.store import Entry, Journal, Kind, Stream, new_id
from longstride.settings import Settings
from longstride.text import some, valid
from longstride.workspace import history, undo
from longstride.workspace.snapshots import Snapshots


@dataclass
class Undoing:
    """What an undo did. With any `conflicts`, it did nothing."""

    restored: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    refs: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)


def patch(journal: Journal, stream: Stream, *, binary: bool = True, settle: bool = True) -> bytes:
    """Only the session's own changes, also where the user changed the same files between its steps.

    Unless it may `settle` them, the changes of effects that a crash left open are missing, and nothing is stored.
    """
    session = Session(stream, journal.read(stream.id))
    if settle and (session.begun or session.roster.open) and not (session.started.goal or session.started.parent):
        with suppress(UsageError), _held(journal, stream) as (session, _):  # one that is running is shown so far
            pass
    if not (spans := _spans(session, after=0)):
        return b""
    snapshots = _snapshots(journal, session)
    last = spans[-1][1]
    without, conflicts = undo.taken_back(snapshots, spans, last)
    net = undo.net_changes(snapshots, spans)
    without = snapshots.edited(without, {path: net[path][0] for path in conflicts if path in net})
    return snapshots.patch(without, last, binary=binary)


def between(journal: Journal, session: Session, before: str, after: str) -> bytes:
    """What one effect changed, for a person to read."""
    return _snapshots(journal, session).patch(before, after, binary=False)


def take_back(journal: Journal, stream: Stream, *, step: int = 0, redo: bool = False) -> Undoing:
    """To the files as they were after `step`; or with `redo`, as they were before the last undo."""
    the_user_s_own(journal, stream)
    with _held(journal, stream) as (session, entries):
        _check_step(session, step)
        spans = _spans(session, after=step)
        if redo:
            undone = [event for _, event in entries if isinstance(event, ev.Undone)]
            if not undone or undone[-1].step is None:
                raise UsageError(f"Session {session.id} has no undo to take back.")
            spans = [(undone[-1].before, undone[-1].after)]
        if session.first is None:
            return Undoing()
        snapshots = _snapshots(journal, session)
        snapshots.open()
        touched = undo.net_changes(snapshots, spans)
        now = snapshots.take(touched)
        target, conflicts = undo.taken_back(snapshots, spans, now)
        changes = snapshots.changes(now, target)
        if conflicts := conflicts or undo.in_the_way(snapshots.place.root, changes):
            return Undoing(conflicts=list(map(valid, conflicts)))
        result = Undoing(restored=list(map(valid, changes)))
        if changes:
            note = ev.RuntimeSaid(wording.UNDONE.format(names=some(result.restored, 20)), Reason.NOTE)
            found = ev.Snapshotted(now, session.baseline_with(now, snapshots))
            journal.append(stream, [found, ev.Undone(now, target, None if redo else step), note], after=session.length)
            undo.write(snapshots, changes)
        if not redo:
            _look_after_the_repository(journal, session, entries, result, mend=step == 0)
        return result


def fork(journal: Journal, stream: Stream, *, step: int | None) -> tuple[str, list[str]]:
    """A new session with the conversation up to `step`; and the files that have changed since then."""
    the_user_s_own(journal, stream)
    if stream.kind is Kind.WORKFLOW:
        raise UsageError("A script's run has no conversation to fork. `stride workflow run` starts another.")
    entries = journal.read(stream.id)
    parent = Session(stream, entries)
    step = parent.steps if step is None else step
    _check_step(parent, step)
    child, events = Session(Stream(new_id(), Kind.SESSION, stream.root)), []
    inherited = max((n for n, entry in enumerate(entries) if isinstance(entry.event, ev.Forked)), default=0)
    for number, (at, event) in enumerate(entries):
        if number > inherited and child.steps == step and not child.pending and not isinstance(event, ev.RunStarted):
            break
        # Gates, and the grants that came of them, were the user's word to the parent alone.
        if not isinstance(event, ev.Gated | ev.RunEnded | ev.CheckRan):
            events.append(event)
            child.apply(Entry(at, event))
    events += [
        ev.EffectEnded(id, wording.UNKNOWN if id in child.begun else wording.LEFT_BEHIND) for id in child.pending
    ]
    differing = []
    if spans := _spans(parent, after=step):
        differing = list(map(valid, undo.net_changes(_snapshots(journal, parent), spans)))
    note = wording.FORKED.format(names=some(differing, 20)) if differing else None
    events += [ev.Forked(parent.id, step), *([ev.RuntimeSaid(note, Reason.NOTE)] if note else [])]
    if names := some([it.name for it in child.roster.open.values()]):
        events.append(ev.RuntimeSaid(wording.FORKED_ALONE.format(names=names), Reason.NOTE))
    forking.keep(journal, parent, child, events)
    return child.id, differing


@contextmanager
def _held(journal: Journal, stream: Stream) -> Iterator[tuple[Session, list[Entry]]]:
    """With the effects that a crash left open closed first, also its agents', or their changes would be missed."""

    async def settle(session: Session, parent: Run | None = None) -> None:
        settings, overseer, place = Settings(mode=session.settings.mode), Overseer(), place_of(session.started)
        overseer.parent = parent  # whose index the agent's snapshots were taken with
        async with Run(journal, session, place, settings, os.environ, Observer(), overseer) as run:
            for member in [it for it in session.roster.open.values() if not it.brief.isolated]:
                child = Session(stream := run.team.stream_of(member), journal.read(stream.id))
                if child.length:
                    await settle(child, run)
                    account_for(run, member, child)
            await recovery.settle(run)

    with journal.hold(stream):
        if (session := Session(stream, journal.read(stream.id))).begun or session.roster.open:
            asyncio.run(settle(session))
        yield session, journal.read(stream.id)


def _look_after_the_repository(
    journal: Journal, session: Session, entries: list[Entry], result: Undoing, *, mend: bool
) -> None:
    assert session.first
    place, before = place_of(session.started), session.first.refs
    ends = [event for _, event in entries if isinstance(event, ev.RunEnded) and event.refs is not None]
    if mend and before:
        after = ends[-1].refs or {} if ends else {}
        lost = {name: value for name, value in before.items() if name not in after}
        result.refs = history.mend(place, journal.home.project(place.root, "history"), lost, before)
    now = history.refs(place_of(session.started))
    for name, commit in before.items():
        if name.startswith("refs/") and now.get(name, commit) != commit:
            result.caveats.append(f"{name} was at {commit[:12]} and has moved; undo changes files, not commits")
    if left_out := sorted({name for end in ends for name in end.left_out}):
        result.caveats.append(f"too large or unreadable to be covered: {some(left_out)}")


def _spans(session: Session, *, after: int) -> list[undo.Span]:
    return [(old, new) for step, old, new in session.spans if step > after or after == 0]


def _check_step(session: Session, step: int) -> None:
    if not 0 <= step <= session.steps:
        has = f"steps 1 to {session.steps}" if session.steps else "no steps"
        raise UsageError(f"Session {session.id} has {has}. `stride show` numbers them.")


def _from_elsewhere(journal: Journal, session: Session) -> Depot:
    """With the snapshots of a session that has been on other machines, which build on those of what is above it."""
    started, packs = session.started, list(session.packs)
    above = Session(session.stream, journal.read(started.parent)) if started.parent else None
    if above and above.packs:
        depot = _from_elsewhere(journal, above)
    else:
        cluster = above and above.script and above.script.cluster
        for _, _, event in journal.read_goal(started.goal, sparing=ge.Tallied) if started.goal else ():
            cluster = event.options.cluster if isinstance(event, ge.Configured) else cluster
            packs += [event] if isinstance(event, ev.Packed) else []
        assert cluster
        depot = Depot.anywhere(journal, Path(session.stream.root), cluster.remote, started.goal or RUNS)
    depot.unpack(packs)
    return depot


def _snapshots(journal: Journal, session: Session) -> Snapshots:
    if session.packs:
        return _from_elsewhere(journal, session).snapshots
    place, home = place_of(session.started), journal.home
    return Snapshots(place, home.project(place.project), home.session(session.id) / "index")
