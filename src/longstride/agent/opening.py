"""The opening of a conversation. What sessions share comes first and the task last, so that provider caches hit."""

import datetime
import os
import sys
from pathlib import Path

from longstride.agent import wording
from longstride.settings import Settings
from longstride.text import valid
from longstride.workspace.files import open_file
from longstride.workspace.place import Place

LONGEST_RULES = 32_000
_RULE_FILES = ("agents.md", "claude.md")


def system_prompt() -> str:
    return (Path(__file__).parent / "prompts/system.md").read_text(encoding="utf-8").strip()


def preface(place: Place, settings: Settings) -> str:
    facts = [
        f"Workspace: {place.root}{'' if place.git_dir else ' (not a git repository)'}",
        f"Starting folder, for commands and relative paths: {place.cwd}" * (place.cwd != place.root),
        f"System: {sys.platform}. Date: {datetime.date.today()}.",
        wording.terms(settings),
    ]
    folders = [folder for folder in (*reversed(place.cwd.parents), place.cwd) if folder.is_relative_to(place.root)]
    parts = [*(_rules(place, folder) for folder in folders), "# Setting\n" + "\n".join(filter(None, facts))]
    return valid("\n\n".join(filter(None, parts)))


def _rules(place: Place, folder: Path) -> str:
    names = sorted(os.listdir(folder))
    for path in (folder / name for wanted in _RULE_FILES for name in names if name.lower() == wanted):
        # A repository could link this name to one of the user's secrets.
        if not (real := Path(os.path.realpath(path))).is_relative_to(place.root) or not real.is_file():
            continue
        with open_file(real) as file:
            content = file.read(LONGEST_RULES + 1)
        text = content[:LONGEST_RULES].decode("utf-8-sig", "replace").replace("\r\n", "\n").strip()
        more = "\n[cut] Read the file for the rest." * (len(content) > LONGEST_RULES)
        if text:
            return f"# The project's rules, from {place.name(path)}\n{text}{more}"
    return ""
