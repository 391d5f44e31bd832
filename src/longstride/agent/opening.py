"""The opening of a conversation. What sessions share comes first and the task last, so that provider caches hit."""

import datetime
import sys
from itertools import chain, zip_longest
from pathlib import Path
from typing import TYPE_CHECKING

from longstride.agent import wording
from longstride.agent.session import Reason
from longstride.conventions import documents, roles, rules, skills
from longstride.journal import events as ev
from longstride.models.conversation import UserMessage
from longstride.settings import Settings
from longstride.text import some, valid
from longstride.workspace.sandbox.rules import Access

if TYPE_CHECKING:
    from longstride.agent.run import Run
    from longstride.memory import Memory

LONGEST_NOTES = 4000
_SKILLS = "# Skills\nBefore work that one of these fits, read its file and follow it. Its paths are from its folder.\n"
_ROLES = "# More roles for `agent`\n"
_NOTES = "# Notes that the user has accepted\n"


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
    parts = [
        *_conventions(run),
        _ROLES + listed if (listed := roles.listing(run.team.roles)) else "",
        _NOTES + "\n".join(notes) if (notes := _notes(run)) else "",
        run.overseer.briefing,
        "# Setting\n" + "\n".join(filter(None, facts)),
    ]
    return valid("\n\n".join(filter(None, parts)))


def catch_up(run: "Run") -> None:
    """Tell the model of the notes that were accepted after its opening, unless it can see them already."""
    if lines := _notes(run, since=run.session.since):
        said = "".join(f"{it.text}\n" for it in run.session.messages if isinstance(it, UserMessage))
        if new := [line for line in lines if f"\n{line}\n" not in said]:
            run.append(ev.RuntimeSaid(_NOTES + "\n".join(new), Reason.NOTE))


def memory_of(run: "Run", since: float = 0) -> "Memory":
    """What is wrong with a note is reported only to one who asks for all, or it would be so at every step."""
    from longstride.memory import Memory

    place, owner = run.workspace.place, run.overseer.goal or run.session.id
    report = documents.unreported if since else run.observer.notice
    return Memory(
        run.journal.home, place.project, owner, run.secrets.mask, files=place.root, report=report, since=since
    )


def _conventions(run: "Run") -> list[str]:
    """Agents that share a workspace share these for the turn, whatever one of them does to the files."""
    if run.host and run.host.team.conventions:
        return run.host.team.conventions
    home, place, notice = run.journal.home, run.workspace.place, run.observer.notice
    parts = [rules.user_rules(home, notice), *rules.opening_rules(place, notice), _skills(run)]
    if run.host:
        run.host.team.conventions = parts
    return parts


def _skills(run: "Run") -> str:
    workspace, readable = run.workspace, []
    for skill in skills.find(workspace.place, workspace.home, workspace.environ, run.observer.notice):
        if workspace.access(skill.path) is Access.HIDDEN:
            run.observer.notice(f"Skipped the skill {skill.name}: it is a link to a file that the sandbox hides.")
        else:
            readable.append(skill)
    lines = skills.listing(readable, workspace.place)
    return lines and _SKILLS + lines


def _notes(run: "Run", since: float = 0) -> list[str]:
    """Each whole or not at all. The scopes take turns, so that a project's many leave room for the user's few."""
    if not (run.journal.home.state / "memory").exists():
        return []
    notes, room, shown = memory_of(run, since).for_model(), LONGEST_NOTES, set()
    scopes = [[note for note in notes if note.scope == scope] for scope in dict.fromkeys(it.scope for it in notes)]
    for note in filter(None, chain.from_iterable(zip_longest(*scopes))):
        if len(note.line) < room:
            room -= len(note.line) + 1
            shown.add(note)
    lines = [valid(note.line) for note in notes if note in shown]
    return lines + [f"[cut] `recall` searches {len(notes) - len(shown):,} more."] * (len(shown) < len(notes))
