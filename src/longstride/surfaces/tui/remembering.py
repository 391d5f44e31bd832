"""`/memory`: the notes, and the proposals that wait for the user."""

from typing import TYPE_CHECKING

from longstride.memory import Memory, Note, Refused, Scope, State
from longstride.surfaces.transcript import masked
from longstride.surfaces.tui.menu import Option, Question, Typed
from longstride.text import count, one_line

if TYPE_CHECKING:
    from longstride.surfaces.tui.desk import Desk


def waiting(desk: "Desk") -> str:
    proposals = len(_memory(desk).notes(State.PROPOSED))
    return f"{count(proposals, 'proposed note')} to review: /memory" if proposals else ""


async def review(desk: "Desk", text: str) -> None:
    memory = _memory(desk)
    if text:
        return desk.note(f"Noted for this project: {memory.add(text).text}")
    try:
        while True:
            notes = {note.id: note for note in memory.notes()}
            options = [Option(it.id, one_line(it.text, 300), _about(it)) for it in notes.values()]
            picked = await desk.app.ask(Question("Memory", [*options, Option("", "Add a note…")], narrows=True))
            if picked is None:
                return None
            try:
                await (_decide(desk, memory, notes[picked]) if picked else _write(desk, memory, None))
            except Refused as error:
                desk.note(str(error), "red")
    finally:
        desk.count_proposals()


async def _decide(desk: "Desk", memory: Memory, note: Note) -> None:
    options = [
        *[Option("accept", "It still holds" if note.state is State.ACCEPTED else "Accept")]
        * (note.state is State.PROPOSED or note.stale),
        Option("edit", "Edit"),
        Option("drop", "Drop"),
        *(Option(scope, f"Move to the {scope}'s notes") for scope in Scope if scope is not note.scope),
    ]
    desk.note(note.text, "")
    match await desk.app.ask(Question(f"This note is {_about(note)}.", options, narrows=True)):
        case "accept":
            desk.note(f"Accepted note {memory.accept(note.id).id}. The agent is told before its next step.")
        case "drop":
            desk.note(f"Dropped note {memory.drop(note.id).id}.")
        case "edit":
            await _write(desk, memory, note)
        case str(scope):
            memory.edit(note.id, scope=Scope(scope))


async def _write(desk: "Desk", memory: Memory, note: Note | None) -> None:
    text = note.text if note else ""
    while isinstance(said := await desk.app.ask(Question("The note", typed="One lasting fact", initial=text)), Typed):
        text = str(said)
        try:
            return desk.note(f"Saved note {(memory.edit(note.id, text) if note else memory.add(text)).id}.")
        except Refused as error:
            desk.note(str(error), "red")
    return None


def _about(note: Note) -> str:
    return f"{note.state} for the {note.scope}" + f", about {note.file}" * bool(note.file) + ", stale" * note.stale


def _memory(desk: "Desk") -> Memory:
    session = desk.sitting.session
    return Memory(desk.journal.home, desk.sitting.place.root, session.id, lambda text: masked(session.stream, text))
