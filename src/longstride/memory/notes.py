"""One Markdown file a note. Its folder is its scope and its state, so accepting or dropping it is one rename."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from pathlib import Path

from longstride.conventions import documents
from longstride.conventions.documents import Report, Unusable
from longstride.errors import UsageError
from longstride.home import Home, project_id
from longstride.memory import words
from longstride.policy import shapes
from longstride.text import some, valid
from longstride.workspace.files import open_file, replace_file

LONGEST_NOTE = 2000
MOST_PROPOSALS = 100
LARGEST_SUBJECT = 50 * 2**20
_SUBJECT = ("file", "hash")


class Scope(StrEnum):
    SESSION = "session"
    """Of one session, or of all the sessions of one goal."""
    PROJECT = "project"
    USER = "user"


class State(StrEnum):
    PROPOSED = "proposed"
    ACCEPTED = "accepted"
    DROPPED = "dropped"


class Refused(UsageError):
    """Nothing was stored. The message quotes no note, so a model may read it."""


@dataclass(frozen=True)
class Note:
    id: str
    text: str
    scope: Scope
    state: State
    session: str | None = None
    """The session or goal that it belongs to, at that scope."""
    file: str | None = None
    """What it is about, from the workspace's root."""
    hash: str | None = None
    stale: bool = False
    by: str = "user"
    """Or "model", or "lesson" for what a failed run suggested."""
    at: float = 0
    path: str = ""

    @property
    def line(self) -> str:
        """As a model reads it."""
        about = f" (about {self.file}{'; STALE: it has changed since' * self.stale})" if self.file else ""
        return "- " + self.text.replace("\n", "\n  ") + about


class Memory:
    """The notes that apply in a workspace. With no `session`, those of all its sessions are listed, for a person.

    `mask` hides the known secrets. `files` is where the noted files are, if that is a checkout of `root`.
    Notes that were last written or accepted before `since` are passed over.
    """

    def __init__(
        self,
        home: Home,
        root: Path,
        session: str | None = None,
        mask: Callable[[str], str] = str,
        *,
        files: Path | None = None,
        report: Report = documents.unreported,
        since: float = 0,
    ) -> None:
        self._home, self._session, self._mask, self._report = home, session, mask, report
        self._project = home.state / "memory/projects" / project_id(root)
        self._files, self._since = files or root, since

    def notes(self, *states: State) -> list[Note]:
        """By default the proposed and the accepted. The narrowest scope comes first, and in it the newest."""
        sessions = (
            [self._session] if self._session else [it.name for it in documents.entries(self._project / "sessions")]
        )
        owners = [*((Scope.SESSION, session) for session in sessions), (Scope.PROJECT, None), (Scope.USER, None)]
        found: list[Note] = []
        hash_of = cache(self._hash)  # many notes may be about one large file
        for state in states or (State.PROPOSED, State.ACCEPTED):
            for scope, session in owners:
                paths = documents.entries(self._folder(scope, session, state))
                notes = (self._read(it, scope, session, state, hash_of) for it in paths if it.suffix.lower() == ".md")
                found += sorted(filter(None, notes), key=lambda note: -note.at)
        return found

    def for_model(self, query: str = "") -> list[Note]:
        """The one way from notes to a model: only the accepted, and none that an edit by hand has made unfit."""
        safe = []
        for note in self.search(query, State.ACCEPTED) if query.strip() else self.notes(State.ACCEPTED):
            if len(note.text) > LONGEST_NOTE:
                self._report(f"Note {note.id} has over {LONGEST_NOTE:,} characters, so no model is shown it. Split it.")
            elif kind := self._secret_in(note.text):
                self._report(f"Note {note.id} seems to hold {kind}, so no model is shown it. Edit or drop it.")
            else:
                safe.append(note)
        return safe

    def search(self, query: str, *states: State) -> list[Note]:
        notes = self.notes(*states)
        return [notes[n] for n in words.ranked(query[:LONGEST_NOTE], [f"{it.text} {it.file or ''}" for it in notes])]

    def get(self, id: str) -> Note:
        """By its id, any start of it that only one has, or its path."""
        wanted, notes = id.strip().lower(), self.notes(*State)
        found = [note for note in notes if note.id.lower() == wanted or note.path == id]
        found = found or [note for note in notes if wanted and note.id.lower().startswith(wanted)]
        if not found:
            raise UsageError(f"There is no note {id!r} for this workspace. `stride memory` lists them.")
        if found[1:]:
            raise UsageError(f"Several notes start with {id!r}. Name one: {some([it.path for it in found], 4)}.")
        return found[0]

    def add(self, text: str, scope: Scope = Scope.PROJECT, file: Path | None = None) -> Note:
        """A person's own note, which needs no accepting. A relative `file` is from the workspace's root."""
        return self._create(Note("", text, scope, State.ACCEPTED), file)

    def propose(self, text: str, scope: Scope = Scope.PROJECT, file: Path | None = None, *, by: str = "model") -> Note:
        return self._create(Note("", text, scope, State.PROPOSED, by=by), file)

    def accept(self, id: str) -> Note:
        """Also brings back a dropped note. To accept a stale note a second time says that it still holds."""
        with self._home.lock("memory"):
            note = self.get(id)
            self._admit(note, rivals=(State.ACCEPTED,))
            return self._store(
                self._renewed(note) if note.state is State.ACCEPTED else replace(note, state=State.ACCEPTED)
            )

    def edit(self, id: str, text: str | None = None, scope: Scope | None = None) -> Note:
        """A proposal stays one. New text is taken to be true of the file as it is now."""
        with self._home.lock("memory"):
            note = self.get(id)
            if text is not None:
                note = self._renewed(replace(note, text=_tidy(text)))
            if scope and scope is not note.scope:
                note = replace(note, scope=scope, session=self._owner(scope))
            self._admit(note)
            return self._store(note)

    def drop(self, id: str) -> Note:
        """It is kept out of sight, so that it is not proposed again; unless it holds a secret."""
        with self._home.lock("memory"):
            note = replace(self.get(id), state=State.DROPPED)
            if not self._secret_in(note.text):
                return self._store(note)
            os.unlink(note.path)
            return note

    def _create(self, note: Note, file: Path | None) -> Note:
        note = replace(note, id=os.urandom(4).hex(), text=_tidy(note.text), session=self._owner(note.scope))
        if file:
            real = Path(os.path.realpath(self._files / file))
            name = valid(os.path.relpath(real, self._files))
            if not (hash := self._hash(name)):
                raise Refused(f"{name} is not a file in the workspace, of up to {LARGEST_SUBJECT:,} bytes. Name one.")
            note = replace(note, file=name, hash=hash)
        with self._home.lock("memory"):
            if note.state is State.PROPOSED and len(self.notes(State.PROPOSED)) >= MOST_PROPOSALS:
                raise Refused(f"{MOST_PROPOSALS} proposals are waiting. The user must first accept or drop some.")
            self._admit(note)
            return self._store(note)

    def _admit(self, note: Note, rivals: tuple[State, ...] = tuple(State)) -> None:
        if not note.text:
            raise Refused("The note is empty. Say what should be remembered.")
        if len(note.text) > LONGEST_NOTE:
            raise Refused(f"A note has at most {LONGEST_NOTE:,} characters. Shorten it, or make it several.")
        if kind := self._secret_in(note.text):
            raise Refused(f"The note seems to hold {kind}. Say where the secret is kept, not what it is.")
        if note.file and note.scope is Scope.USER:
            raise Refused("A note about a file belongs to its project. Choose the scope project or session.")
        for other in self.notes(*rivals):
            apart = (note.file and other.file and note.file != other.file) or (
                other.session or note.session
            ) != note.session
            if other.path != note.path and not apart and words.alike(note.text, other.text):
                advice = "edit" if other.state is State.ACCEPTED else "accept"
                raise Refused(
                    f"That is a duplicate of the {other.state} note {other.id}, which the user can take up with "
                    f"`stride memory {advice} {other.id}`."
                )

    def _secret_in(self, text: str) -> str | None:
        return "a known secret" if self._mask(text) != text else shapes.secret_in(text)

    def _owner(self, scope: Scope) -> str | None:
        if scope is Scope.SESSION and not self._session:
            raise Refused("There is no session for the note to belong to. Start one, or choose another scope.")
        return self._session if scope is Scope.SESSION else None

    def _folder(self, scope: Scope, session: str | None, state: State) -> Path:
        top = self._home.state / "memory/user" if scope is Scope.USER else self._project
        return top.joinpath(*["sessions", session] if session else [], *[state] * (state is not State.ACCEPTED))

    def _read(
        self, path: Path, scope: Scope, session: str | None, state: State, hash_of: Callable[[str], str | None]
    ) -> Note | None:
        try:
            if (at := path.stat().st_mtime) < self._since:
                return None
            document = documents.read(path)
        except (Unusable, OSError) as error:
            self._report(f"Skipped the note {valid(str(path))}: {error}.")
            return None
        if not document.body or path.name.startswith("."):
            return None
        file, hash = (it if isinstance(it := document.fields.get(name), str) and it else None for name in _SUBJECT)
        stale = bool(file and hash and hash_of(file) != hash)
        by = document.field("by") or "user"
        return Note(valid(path.stem), document.body, scope, state, session, file, hash, stale, by, at, str(path))

    def _renewed(self, note: Note) -> Note:
        hash = note.file and self._hash(note.file)
        return replace(note, hash=hash, stale=False) if hash else note

    def _hash(self, name: str) -> str | None:
        try:
            with open_file(documents.real(self._files / name, self._files)) as file:
                small = os.fstat(file.fileno()).st_size <= LARGEST_SUBJECT
                return hashlib.file_digest(file, "sha256").hexdigest() if small else None
        except (OSError, Unusable, ValueError):
            return None

    def _store(self, note: Note) -> Note:
        folder = self._folder(note.scope, note.session, note.state)
        path = self._home.folder(*folder.relative_to(self._home.state).parts) / f"{note.id}.md"
        if str(path) != note.path and path.exists():
            raise Refused(f"{path} is in the way. Rename one of the two notes.")
        fields = {"by": note.by, "file": note.file, "hash": note.hash}
        front = "".join(f"{name}: {json.dumps(it, ensure_ascii=False)}\n" for name, it in fields.items() if it)
        replace_file(Path(os.path.realpath(note.path or path)), f"---\n{front}---\n{note.text}\n".encode())
        if note.path:
            os.rename(note.path, path)
        return replace(note, path=str(path), at=path.stat().st_mtime)


def _tidy(text: str) -> str:
    return valid(text).removeprefix("\ufeff").replace("\r\n", "\n").replace("\0", "").strip()
