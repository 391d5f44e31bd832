"""What the journal shows of a session, a workflow run, a goal or a period. It only reads, and asks no clock."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from longstride.errors import UsageError
from longstride.journal import events as ev
from longstride.journal.store import Journal, Kind, Stream
from longstride.strides import advice
from longstride.strides.goal_work import of_goal
from longstride.strides.metrics import Metrics
from longstride.strides.signals import signals
from longstride.strides.slices import DELIVERED, Mark, Role, Settlement, Slice
from longstride.strides.trend import trend
from longstride.strides.work import Work, descendants, of_session

SCHEMA = "hierarchical_stride_observation_v0"
_KINDS = (Kind.SESSION, Kind.AGENT, Kind.WORKFLOW, Kind.GOAL)


class Report:
    def __init__(self, journal: Journal, works: Sequence[Work], subject: Stream | None, *, advise: bool) -> None:
        self.works, self.subject = works, subject
        self.slices = sorted((it for work in works for it in work.slices), key=lambda it: it.opened)
        found = [signals(work) for work in works]
        self.signals = [it for theirs in found for it in theirs]
        self.advised = advise
        advised = list(zip(works, found, strict=True)) * advise
        self.cuts = [it for work, _ in advised for it in advice.for_todos(work)]
        self.wake_ups = [it for work, theirs in advised for it in advice.for_wake_ups(work, theirs)]
        self._kept_out = journal.blobs.size_of(blob for it in self.slices if it.delivers for blob in it.values)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return Metrics(self.works, self._kept_out).fields

    @property
    def fields(self) -> dict[str, Any]:
        """As `--json` prints it: only counts and ids."""
        subject = self.subject
        cuts, wake_ups = ([it.fields for it in each] for each in (self.cuts, self.wake_ups))
        return {
            "kind": str(subject.kind) if subject else "period",
            "id": subject and subject.id,
            "subjects": [{"id": it.stream.id, "kind": it.stream.kind, "outcome": it.outcome} for it in self.works],
            "observations": [_observation(it) for it in self.slices if it.delivers],
            "intervals": list(map(_interval, self.slices)),
            "metrics": self.metrics,
            "signals": [it.fields for it in self.signals],
            "advice": {"todos": cuts, "wake_ups": wake_ups} if self.advised else None,
        }

    @property
    def trend(self) -> list[dict[str, Any]]:
        return trend(self.slices)


def of(journal: Journal, stream: Stream, *, advise: bool = True) -> Report:
    """A todo's session or an agent is read with the work that it belongs to, and then shown alone."""
    top = _owner(journal, stream)
    sessions = journal.sessions_by_goal(Path(top.root)).get(top.id, []) if top.kind is Kind.GOAL else []
    work = _work(journal, top, sessions)
    if top != stream:
        slices = descendants(work.slices, stream.id)
        ends, agents = {it.closed.key for it in slices}, {it.agent for it in slices}
        own = [it for it in slices if it.agent == stream.id]
        work = work.part(lambda mark: mark.stream in agents or mark.key in ends, slices)
        files = len({path for it in own for path in it.paths})
        work = replace(work, outcome=own[-1].outcome if own else None, files=files)
    return Report(journal, [work], stream, advise=advise)


def of_period(journal: Journal, since: float, root: Path | None, *, advise: bool = True) -> Report:
    """The slices that ended since then, in one workspace or in all."""
    sessions, updated = journal.sessions_by_goal(root), {it.id: at for it, at in journal.updated().items()}

    def recent(mark: Mark) -> bool:
        return mark.at >= since

    works = []
    for stream in reversed(_tops(journal, root, sessions)):
        if max(updated.get(it, since) for it in (stream.id, *sessions.get(stream.id, ()))) >= since:
            work = _work(journal, stream, sessions.get(stream.id, []))
            if slices := [it for it in work.slices if recent(it.closed)]:
                works.append(work if recent(work.slices[0].opened) else work.part(recent, slices))
    return Report(journal, works, None, advise=advise)


def find(journal: Journal, name: str) -> Stream:
    """By the start of its id."""
    prefix = name.strip().lower()
    found = [it for it in journal.streams(prefix=prefix) if it.kind in _KINDS] if prefix and prefix.isascii() else []
    if len(found) != 1:
        problem = "Several ids start with" if found else "There is no session, goal or workflow run"
        raise UsageError(f"{problem} {name!r}. `stride sessions --all` and `stride goal list` list them.")
    return found[0]


def latest(journal: Journal, root: Path | None) -> Stream:
    """The last that the user started."""
    if not (tops := _tops(journal, root, journal.sessions_by_goal(root))):
        raise UsageError(f"Nothing has run{f' in {root}' if root else ''} yet. Start with `stride run TASK`.")
    return tops[0]


def _tops(journal: Journal, root: Path | None, sessions: dict[str | None, list[str]]) -> list[Stream]:
    """Those that are part of no other, the newest first."""
    own = set(sessions.get(None, ()))
    return [
        it
        for it in journal.streams(root=root)
        if it.kind is Kind.GOAL or it.id in own or (it.kind is Kind.WORKFLOW and _owner(journal, it) == it)
    ]


def _owner(journal: Journal, stream: Stream) -> Stream:
    match stream.kind is not Kind.GOAL and journal.last(stream.id, ev.SessionStarted):
        case (_, ev.SessionStarted(parent=parent, goal=goal)) if above := parent or goal:
            return next((_owner(journal, it) for it in journal.streams(prefix=above) if it.id == above), stream)
    return stream


def _work(journal: Journal, stream: Stream, sessions: list[str]) -> Work:
    return of_goal(journal, stream, sessions) if stream.kind is Kind.GOAL else of_session(journal, stream)


def _lineage(it: Slice) -> dict[str, Any]:
    return {"goal_id": it.goal, "agent_id": it.agent or None, "todo_id": it.todo, "turn_key": it.key}


def _observation(it: Slice) -> dict[str, Any]:
    counts = it.counts
    effect = {"model_steps": counts.steps, "tool_effects": counts.effects, "model_visible_observations": counts.shown}
    return {
        "schema_version": SCHEMA,
        "lineage": _lineage(it),
        "effect": (dict.fromkeys(effect) if it.foreign else effect) | {"completion_reason": it.completion},
        "delivery": {
            "coherence_slices": 1 + it.redirections,
            "checkpoint_todos_completed": it.todos_done,
            "material_deltas": counts.deltas,
            "settlement_reason": it.settlement,
            "evidence_fresh": it.fresh,
        },
        "authority": {
            "authority_snapshot_id": it.snapshot,
            "bounded_slices_since_change": it.since_change,
            "segment_disposition": _disposition(it),
        },
    }


def _disposition(it: Slice) -> str | None:
    """Only a person or the acceptance checks end a goal's segment, never one of its todos."""
    if it.settlement in (None, Settlement.GATED):
        return it.settlement and "gate"
    if it.goal or it.role is Role.AGENT:
        return "continue"
    if it.settlement in DELIVERED:
        return "complete"
    return "escalate" if it.settlement in (Settlement.FAILED, Settlement.GIVEN_UP) else "stop"


def _interval(it: Slice) -> dict[str, Any]:
    return _lineage(it) | {
        "parent_id": it.parent,
        "authority_snapshot_id": it.snapshot,
        "role": it.role,
        "started": round(it.opened.at, 3),
        "seconds": round(it.seconds, 3),
        "tokens": it.tokens,
        "cost_usd": it.usage.cost_usd and round(it.usage.cost_usd, 6),
        "outcome": it.outcome,
    }
