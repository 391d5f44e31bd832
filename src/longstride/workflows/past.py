"""What a workflow's earlier runs have done, and which of it still holds."""

from longstride.agent.roster import FINISHED, Member
from longstride.agent.run import Run
from longstride.journal import events as ev
from longstride.journal.records import Outcome

_AT_AN_END = (*FINISHED, Outcome.FAILED, Outcome.ERROR)


class Past:
    """A run that was only cut short is replayed whole, failures too, so that it takes the same way again.

    To resume one that had come to its end is to ask for another try at what failed.
    """

    def __init__(self, run: Run) -> None:
        self._session, self._spans = run.session, len(run.session.spans)
        self.recorded: dict[str, ev.Recorded] = {}
        self.turns: dict[str, int] = {}
        """When the script was given each call's result."""
        self._phases: set[str] = set()
        self._built_on: set[str] = set()
        """The calls after which the run went on to change the files."""
        self._stale: set[object] = set()
        results: list[object] = []
        since_a_change: list[str] = []
        kinds = (ev.Recorded, ev.Delivered, ev.Reported, ev.Changed, ev.Phased, ev.RunEnded)
        for turn, (_, event) in enumerate(run.journal.read(run.session.id, *kinds)):
            match event:
                case ev.Recorded(key):
                    self.recorded[key] = event
                    self._built_on.discard(key)
                    self._stale.discard(key)
                    results.append(key)
                    since_a_change.append(key)
                case ev.Delivered(keys):
                    self.turns |= dict.fromkeys(keys, turn)
                case ev.Reported(agent, number):
                    results.append((agent, number))
                case ev.Changed(before, after) if before != after:
                    self._built_on.update(since_a_change)
                    since_a_change.clear()
                case ev.Phased(name):
                    self._phases.add(name)
                case ev.RunEnded(outcome) if outcome in _AT_AN_END:
                    self._stale.update(results)
                    results.clear()

    def is_to_be_retried(self, member: Member, number: int) -> bool:
        if len(member.reports) < number or (report := member.reports[number - 1]).outcome in FINISHED:
            return False
        unwanted = report.outcome is Outcome.CANCELLED  # by an edit of the script, which has been taken back
        return not member.dismissed and (unwanted or (member.id, number) in self._stale)

    def check(self, key: str, tree: str) -> ev.Recorded | None:
        """It holds for the same files; and for a part of the run that is history, until this run changes any."""
        if not (earlier := self.recorded.get(key)):
            return None
        if key in self._built_on and len(self._session.spans) == self._spans:
            return earlier
        return earlier if earlier.tree == tree and (earlier.value["passed"] or key not in self._stale) else None

    def is_new_phase(self, name: str) -> bool:
        new = name not in self._phases
        self._phases.add(name)
        return new
