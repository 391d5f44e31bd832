"""Messages and orders for a session that is at work. Any process may post one.

The loop takes a message before its next step. The team obeys an order at once.
"""

from collections.abc import Sequence

from longstride.agent.session import Session
from longstride.journal import events as ev
from longstride.journal.records import Image
from longstride.journal.store import Journal, Kind, Stream


def post(journal: Journal, session: Stream, text: str, images: Sequence[Image] = (), sender: str | None = None) -> None:
    box = Stream(f"mail-{session.id}", Kind.MAIL, session.root)
    journal.append(box, [ev.UserSaid(text, tuple(images), mailed=True, sender=sender)], after=None)


def post_once(journal: Journal, session: Stream, text: str, sender: str) -> None:
    """For a call, which runs again after a crash."""
    if not any(isinstance(it, ev.UserSaid) and it.sender == sender for _, it in journal.read(f"mail-{session.id}")):
        post(journal, session, text, sender=sender)


def order(journal: Journal, session: Stream, order: ev.Ordered) -> None:
    journal.append(Stream(f"orders-{session.id}", Kind.MAIL, session.root), [order], after=None)


def orders(journal: Journal, session: str) -> list[tuple[float, ev.Ordered]]:
    return [(at, event) for at, event in journal.read(f"orders-{session}") if isinstance(event, ev.Ordered)]


def posted(journal: Journal, session: Stream) -> int:
    return len(journal.read(f"mail-{session.id}"))


def unread(journal: Journal, session: Session) -> list[ev.UserSaid]:
    entries = journal.read(f"mail-{session.id}", after=session.mail_taken)
    return [event for _, event in entries if isinstance(event, ev.UserSaid)]
