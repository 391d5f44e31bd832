"""What a conversation with a person has, in the app and in an editor alike."""

import os

import msgspec

from longstride.agent.observer import Observer
from longstride.agent.result import Result
from longstride.agent.sitting import Sitting
from longstride.journal.store import Journal
from longstride.policy import config
from longstride.policy.gates import Gate, load_gate
from longstride.settings import Mode, Settings
from longstride.text import count
from longstride.workspace.sandbox import backends

MODES = {
    "auto": "works freely in the sandbox, and asks to go beyond it",
    "ask": "asks before anything that does more than read",
    "plan": "only explores, and shows you a plan to approve",
    "read-only": "changes nothing",
}
APPROVED = "I approve the plan. Carry it out."
INIT = (
    "Study this project, then write or improve its AGENTS.md: the commands to build, test and lint it, its layout, and "
    "the rules that the code does not show. Keep it short, and try each command."
)
_LABELS = {"allow": "Allow", "session": "Allow for the session", "always": "Allow always", "deny": "Deny"}


def mode_of(settings: Settings) -> str:
    return "plan" if settings.plan else str(settings.mode)


def status(sitting: Sitting, window: int | None) -> dict[str, tuple[str, str]]:
    """Each fact, and any remark on it."""
    session, settings, usage = sitting.session, sitting.settings, sitting.session.usage
    mode, gaps = mode_of(settings), [] if settings.remote else backends.gaps(sitting.backend)
    extensions = config.extensions(sitting.journal, sitting.place.project, os.environ)
    checks = [it.command for it in settings.checks] + ["(hidden)"] * len(settings.hidden_checks)
    tokens = f"{usage.input_tokens or 0:,} in ({usage.cached_tokens or 0:,} cached), {usage.output_tokens or 0:,} out"
    facts = {
        "session": f"{session.id}, {count(session.steps, 'step')}" if session.length else "not begun",
        "folder": str(sitting.place.cwd),
        "model": settings.model or "none",
        "mode": mode,
        "sandbox": settings.remote or str(sitting.backend),
        "hosts": ", ".join(settings.allow_hosts) or "none without asking",
        "checks": "\n".join(checks) or ("none" if settings.no_check else "the project's own tests, if it has any"),
        "MCP servers": ", ".join(extensions.mcp_servers | sitting.servers) or "none",
        "hooks": ", ".join(hook.on for hook in extensions.hooks) or "none",
        "context": f"{session.context_tokens:,}{f' of {window:,}' if window else ''} tokens",
        "tokens": "not known" if usage.input_tokens is None else tokens,
        "cost": "not known" if usage.cost_usd is None else f"${usage.cost_usd:.4f}",
        "settings": str(sitting.journal.home.config),
    }
    remarks = {
        "model": f"effort {settings.effort}" * bool(settings.effort),
        "mode": MODES[mode],
        "sandbox": f"but {'; '.join(gaps)}" * bool(gaps),
    }
    return {name: (fact, remarks.get(name, "")) for name, fact in facts.items()}


async def verify(sitting: Sitting) -> Result:
    """The working tree, by the checks of a session that has not begun."""
    from longstride.agent import verification

    chosen = {name: getattr(sitting.settings, name) for name in ("checks", "hidden_checks", "sandbox")}
    options = {name: msgspec.to_builtins(it) for name, it in chosen.items() if it}
    return await verification.verify(None, options, cwd=sitting.place.cwd, observer=Observer())


def after_a_plan(before: Mode | None) -> list[Mode]:
    """Where the journal does not tell the earlier mode, the careful one is offered first."""
    return [Mode.AUTO, Mode.ASK] if before is Mode.AUTO else [Mode.ASK, Mode.AUTO]


def offers(gate: Gate, mode: Mode | None) -> list[tuple[str, str, str]]:
    """Each answer to pick from, with its label and what it does. With no `mode`, none changes that."""
    found = [
        (word, _LABELS[word], meaning.removeprefix("for this session: "))
        for choice, meaning in gate.choices.items()
        if (word := choice.split()[0]) in _LABELS
    ]
    if mode is Mode.ASK and any(it.startswith("mode ") for it in gate.choices):
        found.append(("mode auto", "Switch to auto mode", "ask only for what the sandbox denies"))
    return found


async def answered_elsewhere(journal: Journal, gate: Gate) -> None:
    with journal.watch([gate.id]) as news:
        while not ((now := load_gate(journal, gate.id)) and now.answer):
            await news.changed(30)
