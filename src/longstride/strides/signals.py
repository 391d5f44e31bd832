"""The seven mismatches between a stride and its work. Pure; each names the events that show it."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from longstride.journal.store import Kind
from longstride.strides.slices import DELIVERED, Mark, Role, Settlement, Slice, Touch
from longstride.strides.work import Outdating, Work

LAG_STEPS, LAG_SECONDS = 5, 600
REPEATED = 2
"""Once is the price of the work. From here on it is a pattern."""
MOST_EVIDENCE = 20
_DRIFTS = {"told": "steering", "run": "permissions", "session": "terms"}
_AT, _WHEN = attrgetter("at"), attrgetter("mark.at")


@dataclass(frozen=True)
class Signal:
    kind: str
    layer: str
    subject: str
    """The session, workflow run or goal."""
    count: int
    """Of what its kind counts: effects, steps, settlements, interruptions or slices."""
    evidence: Sequence[Mark]
    todos: Sequence[str] = ()
    turn: str | None = None
    reason: str | None = None

    @property
    def fields(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("kind", "layer", "subject", "reason", "count")},
            "turn_key": self.turn,
            "todo_ids": list(dict.fromkeys(self.todos))[:MOST_EVIDENCE],
            "evidence": [it.fields for it in self.evidence[:MOST_EVIDENCE]],
        }


def signals(work: Work) -> list[Signal]:
    finders = (_debt, _lag, _fragmentation, _bias, _churn, _drift, _cadence)
    return [signal for finder in finders for signal in finder(work)]


def _of(work: Work, it: Slice, kind: str, layer: str, count: int, marks: Sequence[Mark], why: str | None) -> Signal:
    return Signal(kind, layer, work.stream.id, count, marks, [it.todo] if it.todo else [], it.key, why)


def _debt(work: Work) -> Iterator[Signal]:
    for it in (it for it in work.slices if it.debts):
        marks = [mark for debt in it.debts for mark in debt]
        yield _of(work, it, "observation_debt", "effect", len(marks) - len(it.debts), marks, None)


def _lag(work: Work) -> Iterator[Signal]:
    for it in (it for it in work.slices if it.delivers):
        for lag in (lag for lag in it.lags if lag.steps >= LAG_STEPS or lag.seconds >= LAG_SECONDS):
            why = "settled_late" if lag.answered else "never_settled"
            yield _of(work, it, "settlement_lag", "delivery", lag.steps, [lag.since, lag.until], why)


def _fragmentation(work: Work) -> Iterator[Signal]:
    if len(idle := [it for it in work.landings if not it.evidence]) >= REPEATED:
        todos = [id for it in idle for id in it.todos]
        yield Signal("fragmentation_tax", "delivery", work.stream.id, len(idle), [it.mark for it in idle], todos)


def _bias(work: Work) -> Iterator[Signal]:
    for reason, passed in (("no_acceptance_check", None), ("acceptance_failed", False)):
        if found := [it for it in work.verdicts if it.passed is passed]:
            marks = [mark for it in found for mark in (it.landing, it.mark)]
            yield Signal("local_completion_bias", "delivery", work.stream.id, len(found), marks, reason=reason)


def _churn(work: Work) -> Iterator[Signal]:
    """Within one segment. A gate that is still open may yet change something."""
    segments: list[list[Touch]] = [[]]
    for it in work.touches:
        if it.changed:
            segments.append([])
        elif it.asked and not it.open:
            segments[-1].append(it)
    for idle in (it for it in segments if len(it) >= REPEATED):
        kinds = [it.kind for it in idle]
        marks, mostly = [it.asked or it.mark for it in idle], max(dict.fromkeys(kinds), key=kinds.count)
        yield Signal("authority_churn", "authority", work.stream.id, len(idle), marks, reason=mostly)


def _drift(work: Work) -> Iterator[Signal]:
    by_reach = {reach: [it for it in work.outdatings if it.reach == reach] for reach in _DRIFTS}
    told = defaultdict[str, list[float]](list)
    for it in work.slices if work.outdatings else ():
        told[it.agent] += it.told
    for it in (it for it in work.slices if work.outdatings and it.role is Role.WORKER):
        found = [(reach, _stale(it, reach, changes, told[it.agent])) for reach, changes in by_reach.items()]
        if found := [(reach, marks) for reach, marks in found if marks]:
            reach, marks = min(found, key=lambda each: each[1][0])
            yield _of(work, it, "authority_drift", "authority", len(marks) - 1, marks, _DRIFTS[reach])


def _stale(it: Slice, reach: str, changes: Sequence[Outdating], heard: Sequence[float]) -> list[Mark]:
    """The first of these changes that the slice acted without knowing of, and then those acts."""
    acts = [*it.changes, *[it.closed] * (it.settlement in DELIVERED)]
    first = bisect_right(changes, it.briefed, key=_WHEN)
    if reach == "run":
        first = max(first, bisect_left(changes, it.opened.at, key=_WHEN))
    elif reach == "told" and (before := bisect_left(heard, it.opened.at)):
        first = max(first, bisect_right(changes, heard[before - 1], key=_WHEN))
    for number in range(first, bisect_left(changes, it.closed.at, key=_WHEN) if acts else 0):
        change, until = changes[number], float("inf")
        if reach == "told" and (next := bisect_left(heard, change.mark.at)) < len(heard):
            until = heard[next]
        stale = acts[bisect_right(acts, change.mark.at, key=_AT) : bisect_left(acts, until, key=_AT)]
        if stale and change.agent in (None, it.agent):
            return [change.mark, *stale]
    return []


def _cadence(work: Work) -> Iterator[Signal]:
    """A lone session's scheduler is its ceiling."""
    tick = Settlement.LIMIT if work.stream.kind is Kind.GOAL else Settlement.BUDGET
    ended = [it for it in work.slices if it.role is Role.WORKER and it.settlement]
    ticked = [it for it in ended if it.settlement is tick]
    if len(ticked) >= max(REPEATED, len(ended) / 4):
        marks, todos = [it.closed for it in ticked], [it.todo for it in ticked if it.todo]
        yield Signal("cadence_coupling", "delivery", work.stream.id, len(ticked), marks, todos, reason=tick.value)
