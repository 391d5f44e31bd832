"""What the user has allowed in a workspace, for one session or for all."""

from pathlib import Path

from longstride.errors import UsageError
from longstride.home import project_id
from longstride.journal.events import Granted, Revoked
from longstride.journal.records import Permission
from longstride.journal.store import Journal, Kind, Stream, new_id


class Grants:
    """Read afresh each time, so that a revocation reaches a session that is running."""

    def __init__(self, journal: Journal, root: Path) -> None:
        self._journal, root = journal, journal.home.known_as(root)
        self.stream = Stream(f"grants-{project_id(root)}", Kind.GRANTS, str(root))

    def standing(self) -> list[Granted]:
        events = [entry.event for entry in self._journal.read(self.stream.id)]
        revoked = {event.id for event in events if isinstance(event, Revoked)}
        return [event for event in events if isinstance(event, Granted) and event.id not in revoked]

    def held_by(self, session: str | None) -> list[Permission]:
        return [grant.permission for grant in self.standing() if grant.session in (None, session)]

    def grant(self, permission: Permission, *, session: str | None) -> None:
        if permission not in self.held_by(session):
            self._journal.append(self.stream, [Granted(new_id(), permission, session)], after=None)

    def revoke(self, id: str) -> Granted:
        for grant in self.standing():
            if grant.id == id.strip().lower():
                self._journal.append(self.stream, [Revoked(grant.id)], after=None)
                return grant
        raise UsageError(f"This workspace has no grant {id!r}. `stride grants` lists them.")
