"""Sittings of one turn, for surfaces that nobody talks to."""

from collections.abc import Mapping
from typing import Any

from longstride.agent.catalogue import Folder
from longstride.agent.observer import Observer
from longstride.agent.result import Result
from longstride.agent.sitting import LONGEST_TASK, Sitting

__all__ = ["LONGEST_TASK", "resume", "start"]


async def start(task: str, options: Mapping[str, Any], *, cwd: Folder, observer: Observer) -> Result:
    async with Sitting.new(options, cwd=cwd, observer=observer) as sitting:
        return await sitting.turn(task)


async def resume(
    name: str | None, message: str | None, options: Mapping[str, Any], *, cwd: Folder, observer: Observer
) -> Result:
    async with Sitting.existing(name, options, cwd=cwd, observer=observer) as sitting:
        return await sitting.turn(message)
