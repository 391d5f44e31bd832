"""What stands above a session. For a todo that is its goal; by default it is nothing."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from longstride.journal.records import Outcome, Proof

if TYPE_CHECKING:
    from longstride.agent.run import Run
    from longstride.proof.scene import Scene


@dataclass(frozen=True)
class Stop:
    outcome: Outcome
    reason: str | None = None
    retry_after: float | None = None


class Halt(Exception):
    """The overseer ends the run."""

    def __init__(self, stop: Stop) -> None:
        super().__init__(stop.reason)
        self.stop = stop


class Overseer:
    goal: str | None = None
    todo: str | None = None
    briefing = ""
    """Goes into the session's opening."""
    judges = False
    """Whether claims go to `prove`, in place of the session's own checks."""
    longest_step = math.inf
    """Seconds, for one run of another agent."""

    def begin(self, run: "Run") -> None:
        """A turn starts."""

    def before_step(self, run: "Run") -> None:
        """Called before every request to the model. Raises `Halt` to forbid it."""

    async def prove(self, run: "Run", approvals: Mapping[str, str]) -> tuple[Proof, "Scene | None"]:
        """The verdict on a claim. A scene comes with one that a person must approve."""
        raise NotImplementedError
