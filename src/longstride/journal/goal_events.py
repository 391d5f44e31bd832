"""What can be in a goal's stream. A stored format, under the same rule as `records.py`."""

from longstride.journal.events import Fact


class GoalCreated(Fact, frozen=True):
    root: str


GoalEvent = GoalCreated
