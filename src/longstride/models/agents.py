"""Other agents that are known by name. Each command reads its task on standard input and prints its final answer."""

import os
import shutil
from collections.abc import Mapping

from longstride.errors import UsageError

PRESETS = {
    "claude": "claude --print --permission-mode acceptEdits --allowedTools Bash",
    "codex": "codex exec --sandbox workspace-write --skip-git-repo-check -",
    "pi": "pi --print",
}


def installed(environ: Mapping[str, str]) -> list[str]:
    return [name for name in PRESETS if shutil.which(name, path=environ.get("PATH", os.defpath))]


def command_of(name: str, environ: Mapping[str, str]) -> str:
    if name not in (found := installed(environ)):
        other = f"pass --agent {found[0]}" if found else "give its whole command line with --agent-command"
        raise UsageError(f"--agent {name}: there is no `{name}` on PATH. Install it, or {other}.")
    return PRESETS[name]


def offer(environ: Mapping[str, str]) -> str:
    """A line for a user who has no model, if they have one of these."""
    flags = " or ".join(f"--agent {name}" for name in installed(environ))
    return flags and f"\n  With no key: pass {flags}, and the agent that you have installed does the work."
