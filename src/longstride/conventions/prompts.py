"""The user's own commands: Markdown files whose text, with the arguments filled in, becomes a message."""

import re
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from longstride.conventions import documents, skills
from longstride.conventions.documents import Report, Unusable
from longstride.home import Home
from longstride.text import one_line, valid
from longstride.workspace.place import Place

_PLACEHOLDER = re.compile(r"\$(\$?)(ARGUMENTS\[\d{1,3}\]|\d(?!\d|[.,]\d)|[A-Z][A-Z0-9_]*(?![a-z]))")
# Not shlex: an apostrophe or a backslash in a sentence is just that.
_WORD = re.compile(r"""(\w+=)?(?:"([^"]*)"|'([^']*)')(?!\S)|(\S+)""")


class PromptFile(Struct, frozen=True):
    name: str
    description: str
    hint: str
    """What arguments it takes, like `[issue] [priority]`."""
    path: Path
    template: str
    is_skill: bool = False

    def expanded(self, arguments: str) -> str:
        """In one pass, so that an argument stays text. Arguments that have no place in the file follow it."""
        arguments = arguments.strip()
        words = ["".join(parts) for parts in _WORD.findall(arguments)]
        # Claude Code now counts from $0; its older files, and Codex's, count from $1.
        first = 0 if re.search(r"(?<!print )(?<!\$)\$0(?![\d.,]?\d)", self.template) else 1
        values = {name: value for name, equals, value in (word.partition("=") for word in words) if equals}
        # A skill's text often holds shell code, whose own $1 must survive.
        values |= {} if self.is_skill else {str(number): "" for number in range(first, 10)}
        for number, word in enumerate(words):
            values |= {str(number + first): word, f"ARGUMENTS[{number}]": word}
        values["ARGUMENTS"] = arguments

        def filled(found: re.Match[str]) -> str:
            return found[0][1:] if found[1] else values.get(found[2], found[0])

        placed = any(values.get(name) for escaped, name in _PLACEHOLDER.findall(self.template) if not escaped)
        parts = [_PLACEHOLDER.sub(filled, self.template), "" if placed else arguments]
        if re.search(r"(?<!\S)!`[^`\n]+`", self.template):
            parts.append("First run each !`command` above; its output belongs in its place.")
        if self.is_skill:
            folder = valid(str(self.path.parent))
            parts = [f"Follow this skill. Its files are in {folder}.", *parts]
            parts[1] = parts[1].replace("${CLAUDE_SKILL_DIR}", folder)
        return "\n\n".join(filter(None, parts))


def find(
    place: Place, home: Home, environ: Mapping[str, str], report: Report = documents.unreported
) -> dict[str, PromptFile]:
    """By name, in lower case and with no slash. The project's win over the user's, and a file over a skill."""
    project = [it for maker in (".stride", ".claude") for it in documents.named(place.root, maker, "commands")]
    usable = [skill for skill in skills.find(place, home, environ, report) if skill.for_user]
    found: dict[str, PromptFile] = {}
    for folders, inside in ((project, place.root), (documents.named(home.config.parent, "commands"), None)):
        for folder in folders:
            for path in documents.below(folder, report):
                try:
                    prompt = _read(path, folder, inside)
                    found.setdefault(prompt.name, prompt)
                except Unusable as error:
                    report(f"Skipped the command {place.name(path)}: {error}.")
        for it in usable:
            if it.in_project == bool(inside):
                found.setdefault(it.name, PromptFile(it.name, it.description, it.hint, it.path, it.body, True))
    return dict(sorted(found.items()))


def name_of(path: Path, folder: Path) -> str:
    """`git/Sync.md` is `git:sync`."""
    return documents.command_name(":".join(path.relative_to(folder).with_suffix("").parts))


def _read(path: Path, folder: Path, inside: Path | None) -> PromptFile:
    document = documents.with_text(path, inside)
    description = one_line(document.description, 200)
    return PromptFile(name_of(path, folder), description, document.field("argument-hint"), path, document.body)
