"""An evaluation or a benchmark has nobody to answer a gate, so whoever starts it says beforehand what the answer is."""

from longstride.agent.observer import Observer
from longstride.journal.events import GateAnswered
from longstride.journal.records import Decision
from longstride.policy.gates import Gate
from longstride.policy.permissions import Need

NOBODY = "Nobody is here to answer. Go on without that, or end and say why the task cannot be done."


class Absence(Observer):
    allows = False

    async def ask(self, gate: Gate) -> GateAnswered:
        if not (permissions := gate.opened.permissions):
            return GateAnswered(Decision.TEXT, NOBODY)
        # Only a person can vouch for a changed test, or `verified` would mean nothing.
        if self.allows and permissions[0].kind != Need.TESTS:
            return GateAnswered(Decision.ONCE, "beforehand, for the benchmark")
        return GateAnswered(Decision.DENY, NOBODY)
