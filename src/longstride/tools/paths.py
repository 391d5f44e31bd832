"""From a path as the model wrote it to what the policy judges."""

import os
import re
from itertools import islice
from pathlib import Path

from longstride.policy.permissions import Reading
from longstride.settings import nearest
from longstride.tools.registry import Context, ToolError

LONGEST_PATH = 4096
LONGEST_WITH_A_PART = 20_000
_JOINT = r"(?<!^output)::?|!?/|\Z"
"""Also as Python, Java and pytest write it."""


def locate(context: Context, name: str) -> Path:
    if "\0" in name or len(name) > LONGEST_PATH:
        raise ToolError(f"That is not a path: one has up to {LONGEST_PATH:,} characters, and no NUL.")
    return context.workspace.locate(name)


def split(context: Context, name: str) -> tuple[str, str]:
    """A file and a part of it, as in `a.zip:doc/b.txt` or `app.db:SELECT 1`. The longest name of a file counts."""
    if len(name) > LONGEST_WITH_A_PART:
        raise ToolError(f"A path with a part or a query can have {LONGEST_WITH_A_PART:,} characters. Use the shell.")
    if ".." not in name and len(name) <= LONGEST_PATH and os.path.lexists(locate(context, name)):
        return name, ""
    found = name, ""
    for joint in islice(re.compile(_JOINT).finditer(name, 1, LONGEST_PATH), 200):
        if os.path.isfile(locate(context, file := name[: joint.start()])):
            found = file, name[joint.end() :]
            if ".." in found[1]:  # in a member's name it is text, and must not lead to some other file
                break
    return found


def reading(context: Context, name: str) -> Reading:
    workspace, path = context.workspace, locate(context, name)
    near = workspace.is_near(path) or any(map(path.is_relative_to, workspace.rules.skills))
    return Reading(path, workspace.access(path), near)


def missing(context: Context, path: Path) -> ToolError:
    workspace = context.workspace
    if path.parent == workspace.outputs:
        return ToolError("There is no such output. Only output that was cut, or that of a job, is kept.")
    beside = os.listdir(path.parent)[:2000] if path.parent.is_dir() else []
    afar = " What commands make in ignored files or /tmp, only commands can see." * bool(workspace.remote)
    return ToolError(
        f"{workspace.name(path)} does not exist{nearest(path.name, beside)}. `search` finds files by glob.{afar}"
    )
