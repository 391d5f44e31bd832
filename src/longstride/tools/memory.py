import asyncio
from typing import TYPE_CHECKING, Literal

from longstride.journal.records import Observation, Status
from longstride.text import count
from longstride.tools import paths, references
from longstride.tools.registry import Context, Reach, Tool, ToolError, register

if TYPE_CHECKING:
    from longstride.memory import Memory, Note

MOST_FOUND = 8

references.register("memory", __name__, listing="notes")


@register(Reach.RUNTIME, rare=True)
class Remember(Tool):
    """Propose a note for memory: one lasting fact that the code does not show. Name the `file` if it is about one."""

    text: str
    scope: Literal["project", "user", "session"] = "project"
    file: str = ""

    async def run(self, context: Context) -> Observation:
        from longstride.memory import Refused, Scope

        file = paths.locate(context, self.file) if self.file else None
        context.secrets.refresh()
        try:
            note = _memory(context).propose(self.text, Scope(self.scope), file)
        except Refused as error:
            raise ToolError(str(error)) from error
        return Observation(Status.OK, f"proposed; it counts once the user runs `stride memory accept {note.id}`")


@register(Reach.READ, rare=True)
class Recall(Tool):
    """Search memory: the notes that the user has accepted."""

    query: str = ""

    async def run(self, context: Context) -> Observation:
        notes = await asyncio.to_thread(_memory(context).for_model, self.query)
        rest = f"Only the best {MOST_FOUND} are shown. Narrow the query." if len(notes) > MOST_FOUND else None
        body = "\n".join(note.line for note in notes[:MOST_FOUND])
        return Observation(Status.OK, f"found {count(len(notes), 'note')}", body, rest)


def notes(scope: references.Scope) -> list[tuple[str, str]]:
    return [(note.id, note.text) for note in _accepted(scope)]


def memory(scope: references.Scope, reference: references.Reference) -> str | None:
    wanted, accepted = reference.id.lower(), _accepted(scope)
    found = [it for it in accepted if it.id.lower() == wanted]
    found = found or [it for it in accepted if it.id.lower().startswith(wanted)]
    return "\n".join(f"Note {it.id}, for this {it.scope}:\n{it.line}" for it in found) or None


def _accepted(scope: references.Scope) -> list["Note"]:
    from longstride.memory import Memory

    return Memory(scope.journal.home, scope.project, scope.owner, scope.mask, files=scope.files).for_model()


def _memory(context: Context) -> "Memory":
    from longstride.memory import Memory

    place, owner = context.workspace.place, context.goal or context.session
    return Memory(context.workspace.home, place.project, owner, context.secrets.mask, files=place.root)
