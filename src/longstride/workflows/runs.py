"""Starting, resuming and stopping a script's run. It is a session, so `show`, `diff` and `undo` take it too."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from msgspec import structs

from longstride.agent import authority, mail
from longstride.agent.catalogue import Folder, place_of
from longstride.agent.observer import Observer
from longstride.agent.overseer import Overseer
from longstride.agent.result import Result
from longstride.agent.session import Session
from longstride.agent.sitting import Sitting
from longstride.errors import UsageError
from longstride.home import Home
from longstride.journal import events as ev
from longstride.journal.records import Order, Outcome, Script
from longstride.journal.store import Journal, Kind, Stream
from longstride.policy.gates import withdraw_gates
from longstride.workflows import library
from longstride.workspace.place import Place


class Scripted(Overseer):
    def __init__(self, script: Script) -> None:
        self.script = script


Over = Callable[[Script], Overseer]
"""Makes what stands above a run. A higher package has one that sends the agents to other machines."""


async def start(
    script: Script, options: Mapping[str, Any], *, cwd: Folder, observer: Observer, over: Over = Scripted
) -> Result:
    async with Sitting.new(options, cwd=cwd, observer=observer, overseer=over(script)) as sitting:
        return await sitting.turn(script.name)


async def resume(
    name: str | None,
    args: Mapping[str, Any],
    options: Mapping[str, Any],
    *,
    cwd: Folder,
    observer: Observer,
    opened: Callable[[Script], None] = lambda _: None,
    over: Over = Scripted,
) -> Result:
    """Its file is read again, and `args` are laid over its own."""
    with Journal(Home.find(os.environ)) as journal:
        stream = find(journal, name, cwd)
        session = Session(stream, journal.read(stream.id, ev.SessionStarted, ev.Scripted))
        assert session.script
        match journal.last(stream.id, ev.Undone):
            case (_, ev.Undone(step=int())):
                raise UsageError(
                    f"Run {stream.id} was undone, so what its calls gave no longer holds. Start another, or "
                    f"`stride undo {stream.id} --redo` first."
                )
        script = structs.replace(session.script, args={**session.script.args, **args})
        if script.path and os.path.lexists(script.path):
            script = structs.replace(library.read(Path(script.path), script.args), cluster=script.cluster)
        elif script.path:
            observer.notice(f"{script.path} is gone, so the run goes on with the script as it last was.")
        opened(script)
        place = place_of(session.started)
        async with Sitting(journal, stream, place, None, observer, overseer=over(script)) as sitting:
            sitting.configure(options)
            return await sitting.turn()


def find(journal: Journal, name: str | None, cwd: Folder) -> Stream:
    """By the start of its id, or else this workspace's latest."""
    if name is not None:
        return journal.find(Kind.WORKFLOW, name, listing="stride workflow list")
    root = Place.find(cwd).root
    for stream in journal.streams(Kind.WORKFLOW, root):
        return stream
    raise UsageError(f"No workflow has run in {root}. `stride workflow list` shows those that can.")


def is_running(journal: Journal, stream: Stream) -> bool:
    return journal.is_held(stream.id)


def stop(journal: Journal, stream: Stream, order: Order) -> bool:
    """Gives whether it was running. A pause lets each agent finish its step. To cancel also closes the open gates."""
    with journal.try_hold(stream.id) as idle:
        session = Session(stream, journal.read(stream.id))
        ended = session.ended and session.ended.outcome
        if not idle:
            mail.order(journal, stream, ev.Ordered(order))
        elif order is Order.PAUSE or ended in (Outcome.VERIFIED, Outcome.UNVERIFIED, Outcome.FAILED):
            raise UsageError(
                f"Run {stream.id} is not running. `stride workflow status {stream.id}` shows how it stands."
            )
        elif ended is not Outcome.CANCELLED:
            journal.append(stream, [ev.RunEnded(Outcome.CANCELLED, reason="It was cancelled.")], after=session.length)
    if idle:
        withdraw_gates(journal, session.gates.values(), authority.ENDED)
    return not idle
