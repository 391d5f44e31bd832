"""Longstride from Python."""

import asyncio
import os
from contextlib import suppress
from typing import Any

from longstride import workflows  # noqa: F401  (for its tool)
from longstride.agent import sessions
from longstride.agent.observer import Observer
from longstride.agent.result import Result
from longstride.errors import StrideError, UsageError
from longstride.journal.records import Outcome

__all__ = ["Outcome", "Result", "StrideError", "UsageError", "run", "run_async"]


async def run_async(task: str, *, cwd: str | os.PathLike[str] | None = None, **settings: Any) -> Result:
    """Work on `task` until it has an outcome. `settings` are the keys of `config.toml`, such as `checks` and `model`.

    Raises `UsageError` if nothing could be started; any later failure is the outcome `error`. If it is cancelled,
    the session ends as `cancelled` and can be resumed.
    """
    options = {name: value for name, value in settings.items() if value is not None}
    return await sessions.start(task, options, cwd=cwd, observer=Observer())


def run(task: str, *, cwd: str | os.PathLike[str] | None = None, **settings: Any) -> Result:
    """As `run_async`, for code with no event loop running."""
    with suppress(RuntimeError):
        asyncio.get_running_loop()
        raise UsageError("An event loop is running here, as in a notebook. Use `await longstride.run_async(...)`.")
    return asyncio.run(run_async(task, cwd=cwd, **settings))
