"""The opening of a conversation. What sessions share comes first and the task last, so that provider caches hit."""

import datetime
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from longstride.agent import wording
from longstride.conventions.rules import opening_rules
from longstride.settings import Settings
from longstride.text import some, valid

if TYPE_CHECKING:
    from longstride.agent.run import Run


def system_prompt() -> str:
    return (Path(__file__).parent / "prompts/system.md").read_text(encoding="utf-8").strip()


def preface(run: "Run", settings: Settings) -> str:
    place, servers = run.workspace.place, list(run.extensions.mcp_servers)
    facts = [
        f"Workspace: {place.root}{'' if place.git_dir else ' (not a git repository)'}",
        f"Starting folder, for commands and relative paths: {place.cwd}" * (place.cwd != place.root),
        f"System: {sys.platform}. Date: {datetime.date.today()}.",
        f"MCP servers, whose tools `use` finds: {some(servers, 20)}" * bool(servers),
        wording.terms(settings),
    ]
    parts = [*opening_rules(place), run.overseer.briefing, "# Setting\n" + "\n".join(filter(None, facts))]
    return valid("\n\n".join(filter(None, parts)))
