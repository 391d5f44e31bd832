"""How a script's run stands, as a fold of its events. Every view shows this, and each event costs the same."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from longstride.agent.roster import FINISHED
from longstride.journal import events as ev
from longstride.journal.records import Candidate, Outcome, Script
from longstride.journal.store import Entry, Journal, Stream
from longstride.policy.gates import still_open

_FOLDED = (ev.Scripted, ev.RunStarted, ev.RunEnded, ev.Phased, ev.Delegated, ev.Reported, ev.Charged, ev.Returned)


@dataclass
class Phase:
    """Each of its agents counts once, as its latest task stands. One that is `open` is at work or in line."""

    name: str | None
    agents: int = 0
    open: int = 0
    finished: int = 0
    failed: int = 0
    cancelled: int = 0
    steps: int = 0
    tokens: int = 0
    cost_usd: float | None = None


@dataclass
class _Agent:
    phase: Phase
    state: str = "open"
    """The field of its phase that counts it."""
    steps: int = 0
    tokens: int = 0
    cost_usd: float = 0


class Status:
    def __init__(self, run: str, entries: Iterable[Entry] = ()) -> None:
        self.run = run
        self.script = Script("workflow", "", "")
        self.ended: ev.RunEnded | None = None
        self.returned: ev.Returned | None = None
        """Of the latest start or resume alone."""
        self.phases: dict[str, Phase] = {}
        self.total = Phase(None)
        self.tried: list[Candidate] = []
        self._agents: dict[str, _Agent] = {}
        for entry in entries:
            self.apply(entry.event)

    @classmethod
    def read(cls, journal: Journal, run: str) -> "Status":
        return cls(run, journal.read(run, *_FOLDED, ev.Tried))

    @property
    def fields(self) -> dict[str, Any]:
        """What a result line has beyond a session's."""
        return {
            "run": self.run,
            "value": self.returned.value if self.returned else None,
            "failed": list(self.returned.failed) if self.returned else [],
            "agents": self.total.agents,
            "phases": [dataclasses.asdict(it) for it in self.phases.values()],
        }

    def apply(self, event: ev.Event) -> None:
        match event:
            case ev.Scripted(script):
                self.script = script
            case ev.RunStarted():
                self.ended = self.returned = None
            case ev.RunEnded():
                self.ended = event
            case ev.Returned():
                self.returned = event
            case ev.Tried(candidate):
                self.tried.append(candidate)
            case ev.Phased(name):
                self._phase(name)
            case ev.Delegated(id) if id in self._agents:
                self._move(self._agents[id], "open")
            case ev.Delegated(id, brief=brief):
                agent = self._agents[id] = _Agent(self._phase(brief.phase))
                self._add(agent, agents=1, open=1)
            case ev.Reported(id, _, outcome):
                state = "finished" if outcome in FINISHED else "cancelled" if outcome is Outcome.CANCELLED else "failed"
                self._move(self._agents[id], state)
            case ev.Charged(id, steps, tokens, usage):
                agent = self._agents[id]
                self._add(agent, steps=steps - agent.steps, tokens=tokens - agent.tokens)
                if usage.cost_usd is not None:
                    self._add(agent, cost_usd=usage.cost_usd - agent.cost_usd)
                agent.steps, agent.tokens, agent.cost_usd = steps, tokens, usage.cost_usd or 0

    def _phase(self, name: str) -> Phase:
        return self.phases.setdefault(name, Phase(name or None))

    def _move(self, agent: _Agent, state: str) -> None:
        self._add(agent, **{agent.state: -1})
        self._add(agent, **{state: 1})
        agent.state = state

    def _add(self, agent: _Agent, **amounts: float) -> None:
        for phase in (agent.phase, self.total):
            for name, amount in amounts.items():
                setattr(phase, name, (getattr(phase, name) or 0) + amount)


def of(journal: Journal, stream: Stream) -> dict[str, Any]:
    """As scripts see it. `outcome` is `None` for a run that is under way, or whose process died."""
    from longstride.workflows import runs

    status, running = Status.read(journal, stream.id), runs.is_running(journal, stream)
    script, ended = status.script, status.ended
    [(started, _)] = journal.read(stream.id, ev.SessionStarted)
    ids = [event.gate for _, event in journal.read(stream.id, ev.Gated) if isinstance(event, ev.Gated)]
    gates = [gate.fields for gate in still_open(journal, ids)]
    return status.fields | {
        "kind": script.kind,
        "name": script.name,
        "path": script.path,
        "args": script.args,
        "workspace": stream.root,
        "started": started,
        "running": running,
        "outcome": ended and ended.outcome,
        "reason": ended and ended.reason and reworded(ended.reason, stream.id),
        "changed": list(ended.changed) if ended else [],
        "steps": status.total.steps,
        "tokens": status.total.tokens,
        "cost_usd": status.total.cost_usd,
        "gates": gates,
    }


def reworded(advice: str, run: str) -> str:
    """The loop's advice is worded for a session that a model drives."""
    return advice.replace("`stride resume", f"`stride workflow resume {run}")
