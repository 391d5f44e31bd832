"""What stands above a session. For a todo that is its goal, and for an agent its parent; by default it is nothing."""

import math
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING

from msgspec import Struct

from longstride.journal.events import Substituted
from longstride.journal.records import Outcome, Proof, Script, Verdict
from longstride.settings import Mode

if TYPE_CHECKING:
    from longstride.agent.child import Child
    from longstride.agent.depot import Depot
    from longstride.agent.roster import Member
    from longstride.agent.run import Run
    from longstride.agent.session import Session
    from longstride.proof.scene import Scene


class Stop(Struct, frozen=True):
    outcome: Outcome
    reason: str | None = None
    retry_after: float | None = None
    answer: str | None = None
    """A script's."""


CALLED_OFF = Stop(Outcome.CANCELLED, "It was cancelled.")
"""By an order. Unlike an interruption, it takes the run's questions out of the inbox."""
CONDUCTORS: dict[str, Callable[["Run"], Awaitable[Stop]]] = {}
"""What takes the model's place for each kind of script. A higher package registers its own."""


class Waiting(Exception):
    """A gate is open, and nobody is here to answer it."""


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
    parent: "Run | None" = None
    assignment = 0
    script: Script | None = None
    above: str | None = None
    """The session whose agent this one is, where that runs on another machine."""
    depot: "Depot | None" = None
    """Set where the session must be able to go on elsewhere."""

    def keeper_of(self, run: "Run", member: "Member") -> "Child":
        """What sees one of the session's own agents through its tasks."""
        from longstride.agent.child import Child

        return Child(run, member)

    def begin(self, run: "Run") -> None:
        """A turn starts."""

    async def ready(self, run: "Run") -> None:
        """The first thing in a turn. If it fails, the turn has an outcome."""

    def allowed_mode(self) -> Mode | None:
        """The mode, where it is not the session's own to choose."""
        return None

    def before_step(self, run: "Run") -> None:
        """Called before every request to the model, also an agent's below this session. Raises `Halt` to forbid it."""

    async def step(self, run: "Run") -> bool:
        """Whether it has taken this step of another agent itself, so that no command is to be run."""
        return False

    def is_news(self, substituted: Substituted) -> bool:
        """It is to this session."""
        return True

    def objection(self, claim: str) -> str | None:
        """To the form of an answer."""
        return None

    async def prove(self, run: "Run", approvals: Mapping[str, str]) -> tuple[Proof, "Scene | None"]:
        """The verdict on a claim. A scene comes with one that a person must approve."""
        raise NotImplementedError


class Reservations:
    """Steps that were set aside for requests in flight, so that agents side by side cannot overrun a ceiling."""

    def __init__(self) -> None:
        self._held: dict[Session, int] = {}

    def __len__(self) -> int:
        return len(self._held)

    def holds(self, session: "Session") -> bool:
        return session in self._held

    def add(self, session: "Session") -> None:
        self._held[session] = session.steps

    def release(self, *, all: bool = False) -> int:
        """Those whose reply has come, or never will."""
        over = [it for it, steps in self._held.items() if all or it.steps != steps or it.ended]
        for session in over:
            del self._held[session]
        return len(over)


def out_of(flag: str) -> Stop:
    return Stop(
        Outcome.OUT_OF_BUDGET, f"The {flag} ceiling was reached. `stride resume {flag} …` goes on with a higher one."
    )


def sent_back(tree: str, *problems: str) -> tuple[Proof, None]:
    """The loop gives up on an agent that is sent back three times on one `tree`."""
    return Proof(tree, Verdict.FAILING, time.time(), problems=tuple(filter(None, problems))), None
