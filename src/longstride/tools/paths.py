"""From a path as the model wrote it to what the policy judges."""

import os
from pathlib import Path

from longstride.policy.permissions import Reading
from longstride.settings import nearest
from longstride.tools.registry import Context, ToolError


def locate(context: Context, name: str) -> Path:
    if "\0" in name or len(name) > 4096:
        raise ToolError("That is not a path.")
    return context.workspace.locate(name)


def reading(context: Context, name: str) -> Reading:
    workspace, path = context.workspace, locate(context, name)
    near = workspace.is_near(path) or any(map(path.is_relative_to, workspace.rules.skills))
    return Reading(path, workspace.access(path), near)


def missing(context: Context, path: Path) -> ToolError:
    workspace = context.workspace
    if path.parent == workspace.outputs:
        return ToolError("There is no such output. Only output that was cut, or that of a job, is kept.")
    beside = os.listdir(path.parent)[:2000] if path.parent.is_dir() else []
    return ToolError(
        f"{workspace.name(path)} does not exist{nearest(path.name, beside)}. `search` finds files by glob."
    )
