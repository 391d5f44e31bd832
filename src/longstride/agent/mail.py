"""Messages for a session that is at work. Any process may post one, and the loop takes it before its next step."""

from collections.abc import Sequence

from longstride.agent.session import Session
from longstride.journal import events as ev
from longstride.journal.records import Image
from longstride.journal.store import Journal, Kind, Stream


def post(journal: Journal, session: Stream, text: str, images: Sequence[Image] = ()) -> None:
    box = Stream(f"mail-{session.id}", Kind.MAIL, session.root)
    journal.append(box, [ev.UserSaid(text, tuple(images), mailed=True)], after=None)


def posted(journal: Journal, session: Stream) -> int:
    return len(journal.read(f"mail-{session.id}"))


def unread(journal: Journal, session: Session) -> list[ev.UserSaid]:
    entries = journal.read(f"mail-{session.id}", after=session.mail_taken)
    return [event for _, event in entries if isinstance(event, ev.UserSaid)]
