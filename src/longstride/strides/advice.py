"""What a controller would have done. It is only ever read: nothing that schedules or spends can import it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from longstride.strides.signals import MOST_EVIDENCE, Signal
from longstride.strides.slices import DELIVERED, Mark, Role, Settlement, Slice
from longstride.strides.work import Todo, Work


@dataclass(frozen=True)
class Advice:
    action: str
    reason: str
    evidence: Sequence[Mark]
    subject: str
    todo: str | None = None
    turn: str | None = None
    into: str | None = None
    """The todo to merge with."""

    @property
    def fields(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("action", "reason", "subject")},
            "todo_id": self.todo,
            **({"turn_key": self.turn} if self.turn else {"into": self.into}),
            "evidence": [it.fields for it in self.evidence[:MOST_EVIDENCE]],
        }


def for_todos(work: Work) -> Iterator[Advice]:
    """From what each check showed and what each agent met. No task, command or count of files is looked at."""
    dependents = defaultdict[str, list[str]](list)
    for todo in work.todos.values():
        for id in todo.after:
            dependents[id].append(todo.id)
    # Where a todo that shows nothing belongs: with the one whose evidence it repeats, or else serves.
    homes: dict[str, str] = {}
    for landing in work.landings:
        for todo in filter(None, map(work.todos.get, landing.todos)):
            if home := todo.id if landing.evidence else next((homes[it] for it in todo.after if it in homes), None):
                homes[todo.id] = home
    for todo in work.todos.values():
        into = homes.get(todo.id) or next(iter([*dependents[todo.id], *todo.after]), None)
        action, reason, evidence = _cut(todo, alone=len(work.todos) == 1)
        if action == "merge" and todo.landing and todo.landing.todos[0] != todo.id:
            into = todo.landing.todos[0]
        yield Advice(action, reason, evidence, work.stream.id, todo.id, into=into if action == "merge" else None)


def _cut(todo: Todo, *, alone: bool) -> tuple[str, str, list[Mark]]:
    if todo.turns:
        return "split", todo.turns[0][0], [mark for _, mark in todo.turns]
    if not (landing := todo.landing):
        return "keep", "not_settled", [todo.mark]
    if landing.todos[0] != todo.id:
        return "merge", "settled_together", [landing.mark]
    if landing.evidence or alone:
        return "keep", "new_evidence" if landing.evidence else "only_todo", [landing.mark]
    return "merge", "no_new_evidence" if landing.checked else "no_postcondition", [landing.mark]


def for_wake_ups(work: Work, signals: Sequence[Signal]) -> Iterator[Advice]:
    """At the end of each slice that no other agent answers for."""
    drifts = {it.turn: it.evidence for it in signals if it.kind == "authority_drift"}
    showing = {it.mark.seq for it in work.landings if it.evidence}
    last = {it.agent: it for it in work.slices}
    fruitless = dict[str, list[Mark]]()
    for it in (it for it in work.slices if it.role in (Role.WORKER, Role.SCRIPT) and it.settlement and not it.parent):
        earlier = fruitless.setdefault(it.todo or it.agent, [])
        if it.settlement in DELIVERED:
            earlier.clear()
        elif it.settlement in (Settlement.FAILED, Settlement.GIVEN_UP) or (
            it.settlement is Settlement.LIMIT and it.abandoned and last[it.agent] is it
        ):
            earlier.append(it.closed)
        news = it.closed.seq in showing if it.goal else it.settlement in DELIVERED
        action, reason, evidence = _next(it, drifts.get(it.key), earlier, news=news)
        yield Advice(action, reason, evidence, work.stream.id, it.todo, it.key)


def _next(
    it: Slice, drift: Sequence[Mark] | None, fruitless: list[Mark], *, news: bool
) -> tuple[str, str, Sequence[Mark]]:
    if it.settlement is Settlement.GATED:
        return "gate", "needs_authority", [*(mark for _, mark in it.gates[-1:]), it.closed]
    if it.settlement is Settlement.BUDGET:
        return "gate", "needs_budget", [it.closed]
    if drift:
        return "gate", "outdated_authority", drift
    # A goal tries again by itself, once.
    if it.closed in fruitless[-1:] and (len(fruitless) > 1 or not it.goal):
        return "escalate", "no_progress", fruitless[-MOST_EVIDENCE:]
    if it.settlement is Settlement.ERROR:
        return "escalate", "error", [it.closed]
    if news:
        return "report", "new_evidence" if it.settlement is Settlement.MET else "finished", [it.closed]
    return "continue", "nothing_to_decide", [it.closed]
