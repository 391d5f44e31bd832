"""Starting a session from a copy of another's conversation."""

import os
import shutil
from collections.abc import Iterable

from msgspec import structs

from longstride.agent import wording
from longstride.agent.session import Session
from longstride.journal import events as ev
from longstride.journal.store import Entry, Journal, Stream
from longstride.policy import config
from longstride.settings import Settings
from longstride.workspace.place import Place

_CONVERSATION = ev.UserSaid | ev.RuntimeSaid | ev.Replied | ev.Pruned | ev.Compacted | ev.Overflowed | ev.Called


def for_agent(journal: Journal, parent: Session, stream: Stream, place: Place, settings: Settings) -> None:
    """The conversation up to the call that asked for this agent. Files, proofs and gates stay the parent's."""
    child, events = Session(stream), list[ev.Event]()
    for at, event in journal.read(parent.id):
        if isinstance(event, ev.Delegated) and event.agent == stream.id:
            asker = event.key
            break
        if isinstance(event, ev.SessionStarted):
            origin = str(place.project) if place.origin else None
            event = structs.replace(event, root=str(place.root), cwd=str(place.cwd), origin=origin, parent=parent.id)
        elif isinstance(event, ev.EffectStarted | ev.EffectEnded):
            event = structs.replace(event, tree=None)
        elif not isinstance(event, _CONVERSATION):
            continue
        events.append(event)
        child.apply(Entry(at, event))
    events += [ev.EffectEnded(id, wording.YOU_ARE_IT if id == asker else wording.NOT_YOURS) for id in child.pending]
    keep(journal, parent, child, [*events, ev.Forked(parent.id, child.steps), ev.RunStarted(config.stored(settings))])


def keep(journal: Journal, parent: Session, child: Session, events: Iterable[ev.Event]) -> None:
    """Stores the fork, with the saved outputs that its conversation names."""
    for path in journal.home.session(parent.id, "outputs").iterdir():
        if not path.name.lstrip("-").isdecimal() or int(path.name) <= child.effects:
            shutil.copy(path, os.path.join(journal.home.session(child.id, "outputs"), path.name))
    journal.append(child.stream, list(events), after=0)
