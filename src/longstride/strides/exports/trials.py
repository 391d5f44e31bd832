"""One task of a benchmark, inside the throwaway container that Harbor made for it."""

import asyncio
import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from longstride.agent.observer import Observer
from longstride.agent.result import Result
from longstride.agent.sitting import Sitting
from longstride.home import Home, user_folder
from longstride.workspace.place import Place
from longstride.workspace.snapshots import MOST_NEW_FILES

ELSEWHERE = (
    "The task's folder is {folder}, and its relative paths start there. Your own folder is only for scratch files, "
    "so give tools absolute paths, and begin each command with `cd`.\n\n{task}"
)


async def run(task: str, options: Mapping[str, Any], cwd: str | None, observer: Observer) -> Result:
    """The container is the sandbox, and its tasks install packages and change files all over it."""
    place = Place.find(cwd)
    folder = place.cwd
    if not _can_be_a_workspace(place):
        folder, task = Path(tempfile.mkdtemp(prefix="stride-")), ELSEWHERE.format(folder=place.cwd, task=task)
    async with Sitting.new({"sandbox": "none", **options}, cwd=folder, observer=observer, attended=True) as sitting:
        result = await sitting.turn(task)
        # A task may ask for a server, which the verifier must find running. It ends with the container.
        if (ended := sitting.session.ended) and ended.jobs:
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
        return result


def _can_be_a_workspace(place: Place) -> bool:
    """Images often start in `/` or the home folder, or among more data than a snapshot takes."""
    if any(it.is_relative_to(place.root) for it in (user_folder(os.environ).resolve(), Home.find(os.environ).state)):
        return False
    sizes = accumulate(len(names) for _, _, names in os.walk(place.root))
    return bool(place.git_dir) or all(size <= MOST_NEW_FILES for size in sizes)
