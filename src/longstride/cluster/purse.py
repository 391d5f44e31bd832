"""One budget for a workflow's agents on all machines. As in a goal, a step is paid for before it is taken."""

from collections.abc import Callable
from contextlib import suppress

import msgspec

from longstride.goals import rules
from longstride.journal.goal_events import Spend, Tallied
from longstride.journal.store import Conflict, Journal, Kind, Stream
from longstride.settings import Settings, ceiling_reached

_DECODER = msgspec.json.Decoder(Tallied)


def is_needed(settings: Settings) -> bool:
    """The run itself keeps the time."""
    return bool(settings.max_steps or settings.max_tokens or settings.max_cost)


class Purse:
    def __init__(self, journal: Journal, run: Stream) -> None:
        self._journal, self._stream = journal, Stream(f"purse-{run.id}", Kind.WORKER, run.root)
        self._total, self._length = Spend(), 0

    def reserve(self, limits: Settings) -> str | None:
        """One step, or else the flag of the ceiling that forbids it."""

        def reached(total: Spend) -> str | None:
            return ceiling_reached(limits, total.steps, total.tokens, total.usage.cost_usd, 0)

        return reached(self._change(lambda total: total if reached(total) else rules.added(total, Spend(steps=1))))

    def pay(self, more: Spend) -> None:
        self._change(lambda total: rules.added(total, more))

    def catch_up(self, spent: Spend) -> None:
        """With what the run spent while it had no ceiling, or no workers."""
        self._change(lambda total: spent if spent.steps > total.steps else total)

    def _change(self, rule: Callable[[Spend], Spend]) -> Spend:
        """Gives the total that the rule was applied to."""
        while True:
            for _, tallied in self._journal.read_as(self._stream.id, _DECODER, after=self._length):
                self._total, self._length = tallied.total, self._length + 1
            with suppress(Conflict):
                if (total := rule(self._total)) != self._total:
                    self._journal.append(self._stream, [Tallied(total)], after=self._length)
                return self._total
