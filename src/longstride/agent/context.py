"""Keeping the conversation inside the model's window."""

from longstride.agent.run import Run
from longstride.models.client import Model


async def make_room(run: Run, model: Model) -> None:
    """Before a request."""


async def compact(run: Run, model: Model, focus: str = "") -> None:
    """Summarise now."""
