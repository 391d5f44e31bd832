"""AGENTS.md files."""

import os
from pathlib import Path

from longstride.text import valid
from longstride.workspace.files import open_file
from longstride.workspace.place import Place

LONGEST_RULES = 32_000
_RULE_FILES = ("agents.md", "claude.md")


def opening_rules(place: Place) -> list[str]:
    """From the workspace's root down to the starting folder."""
    return [text for folder in _down_to(place, place.cwd) if (text := _rules(place, folder))]


def nested_rules(place: Place, path: Path) -> list[str]:
    """Those that govern a path, and were not in the opening."""
    folders = [it for it in _down_to(place, path) if not place.cwd.is_relative_to(it) and it.is_dir()]
    return [text for folder in folders if (text := _rules(place, folder))]


def _down_to(place: Place, path: Path) -> list[Path]:
    return [folder for folder in (*reversed(path.parents), path) if folder.is_relative_to(place.root)]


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
            return valid(f"# The project's rules, from {place.name(path)}\n{text}{more}")
    return ""
