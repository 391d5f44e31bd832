"""How a surface watches a run. By default nobody is there."""

from longstride.agent.result import Result
from longstride.agent.roster import Member
from longstride.journal.events import Event, GateAnswered
from longstride.policy.gates import Gate


class Observer:
    def opened(self, session: str) -> None:
        """The session is in the journal. This comes before its events."""

    def event(self, event: Event) -> None:
        """It is in the journal."""

    def of_agent(self, lineage: tuple[Member, ...], event: Event) -> None:
        """The same, in the session of the last of `lineage`. The first is this session's own agent."""

    def began(self) -> None:
        """The model has read a request, and its reply is coming."""

    def text(self, delta: str) -> None:
        """More of the reply that is streaming."""

    def thought(self, delta: str) -> None:
        """More of the reasoning before it, where the provider shows any."""

    def notice(self, text: str) -> None:
        """Worth telling the user, but not part of the conversation."""

    def busy(self, text: str) -> None:
        """What the run is waiting for."""

    def ended(self, result: Result) -> None:
        """Also when the run was cancelled, and so returns nothing."""

    async def ask(self, gate: Gate) -> GateAnswered | None:
        """The user's answer, or `None` to leave the gate open."""
        return None
