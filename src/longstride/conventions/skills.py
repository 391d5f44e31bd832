"""Agent Skills: folders with a SKILL.md. The model is shown one line of each, and reads the rest if it needs it."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from longstride.conventions import documents
from longstride.conventions.documents import Report, Unusable
from longstride.home import Home
from longstride.text import one_line
from longstride.workspace.place import Place

MOST_SKILLS = 100
LONGEST_DESCRIPTION = 1024
LONGEST_LISTING = 16_000


class Skill(Struct, frozen=True):
    name: str
    description: str
    path: Path
    """Of its SKILL.md, with links resolved."""
    body: str
    hint: str
    for_model: bool
    for_user: bool
    in_project: bool


def find(place: Place, home: Home, environ: Mapping[str, str], report: Report = documents.unreported) -> list[Skill]:
    """Of two with one name, the one nearer to the starting folder wins; the user's own come last."""
    found: dict[str, Skill] = {}
    for shelf, inside in _shelves(place, home, environ):
        for path in _skill_files(shelf, report):
            if len(found) == MOST_SKILLS:
                left_out = f"Left out: {place.name(path)} and those after it"
                report(f"Only {MOST_SKILLS} skills are used. {left_out}. Remove those that you do not need.")
                return list(found.values())
            try:
                skill = _read(path, inside)
                found.setdefault(skill.name, skill)
            except Unusable as error:
                report(f"Skipped the skill {place.name(path)}: {error}.")
    return list(found.values())


def listing(skills: list[Skill], place: Place) -> str:
    """Where there are many, the longest descriptions are cut so that each still has its line."""
    if not (lines := [(place.name(it.path), it.description) for it in skills if it.for_model]):
        return ""
    width = LONGEST_DESCRIPTION
    while width > 80 and sum(len(path) + min(len(text), width) + 5 for path, text in lines) > LONGEST_LISTING:
        width = width * 9 // 10
    return "\n".join(f"- {path}: {one_line(text, width)}" for path, text in lines)


def _shelves(place: Place, home: Home, environ: Mapping[str, str]) -> Iterator[tuple[Path, Path | None]]:
    for folder in (place.cwd, *place.cwd.parents):
        if folder.is_relative_to(place.root):
            for maker in (".agents", ".claude"):
                yield from ((shelf, place.root) for shelf in documents.named(folder, maker, "skills"))
    yield from ((shelf, None) for shelf in home.skill_shelves(environ))


def _skill_files(shelf: Path, report: Report) -> Iterator[Path]:
    for folder in documents.first_entries(shelf, report, depth=1):
        yield from documents.named(folder, "skill.md")[:1]


def _read(path: Path, inside: Path | None) -> Skill:
    if not path.parent.name.isprintable():
        raise Unusable("its folder's name has a control character")
    document = documents.read(path, inside)
    if not (description := " ".join(filter(None, map(document.field, ("description", "when-to-use"))))):
        raise Unusable("it needs a `description:` between two `---` lines at its top")
    return Skill(
        documents.command_name(document.field("name") or path.parent.name)[:64],
        one_line(description, LONGEST_DESCRIPTION),
        documents.real(path, inside),
        document.body,
        document.field("argument-hint"),
        for_model=not document.flag("disable-model-invocation", default=False),
        for_user=document.flag("user-invocable", default=True),
        in_project=inside is not None,
    )
