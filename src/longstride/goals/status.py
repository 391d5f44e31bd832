"""Where a goal stands, in the form that scripts rely on. What is not known is `None`."""

from collections import Counter
from typing import Any

import msgspec

from longstride.goals import rules
from longstride.goals.ledger import Ledger
from longstride.goals.state import Goal, Item, State
from longstride.journal.goal_events import Spend
from longstride.journal.records import Outcome, Variant, Verdict

URGENCY = {
    State(name): rank
    for rank, name in enumerate(("failed", "waiting", "running", "pending", "done", "superseded", "cancelled"))
}


def of(ledger: Ledger, *, most_todos: int | None = None) -> dict[str, Any]:
    """Of more todos than `most_todos`, the most urgent are listed. All are counted."""
    goal = ledger.refresh()
    world = ledger.world()
    next, running = rules.decide(goal, world), bool(world.alive)
    outcome, reason = next.outcome, next.why
    # The rules know nothing of a failed provider or an interruption.
    if not (outcome or running) and goal.ended and goal.ended.outcome in (Outcome.ERROR, Outcome.CANCELLED):
        outcome, reason = goal.ended.outcome, goal.ended.reason
    states = {id: rules.state_of(goal, item, world) for id, item in goal.todos.items()}
    listed = list(states)
    if most_todos is not None and len(listed) > most_todos:
        listed = sorted(listed, key=lambda id: URGENCY[states[id]])[:most_todos]
    judged = goal.judged.proof if goal.judged else None
    passed = {it.command: it.passed for it in (judged.runs if judged else ()) if it.variant is Variant.CURRENT}
    return {
        "goal": goal.id,
        "title": goal.terms.title,
        "workspace": goal.created.root,
        "outcome": outcome,
        "ending": next.ending,
        "reason": reason,
        "until": next.until,
        "running": running,
        "branch": goal.branch,
        "start": goal.began.start.commit if goal.began else None,
        "commit": goal.head.commit if goal.head else None,
        "pull_request": goal.pull and goal.pull.url,
        "applied": bool(goal.head and goal.applied == goal.head.tree),
        "changed": sorted({path for landed in goal.landings for path in landed.changed}),
        "gates": [gate.fields for gate in ledger.open_gates()],
        "checks": [{"command": it.command, "passed": passed.get(it.command)} for it in goal.terms.checks],
        "problems": list(judged.problems) if judged else [],
        "planning": rules.is_held(goal, goal.planner, world),
        "planner_tried": list(goal.planner.lessons),
        "more": goal.more or None,
        "counts": {state.value: number for state, number in Counter(states.values()).items()},
        "todos": [_todo(goal, goal.todos[id], states[id], world) for id in listed],
        **_spend(goal.tally.total),
        "today": _spend(rules.spent_today(goal, world.now)),
        "budget": msgspec.structs.asdict(goal.budget),
    }


def _todo(goal: Goal, item: Item, state: State, world: rules.World) -> dict[str, Any]:
    todo, landed = item.todo, item.landed if state is State.DONE else None
    wait = (
        rules.wait_of(goal, goal.todos[item.leader] if item.leader else item, world) if state is State.WAITING else None
    )
    return {
        "id": todo.id,
        "state": state,
        "task": todo.task,
        "check": todo.check and todo.check.command,
        "after": todo.after,
        "labels": todo.labels,
        "worker": item.worker,
        "waits_for": wait and wait.why,
        "proven": landed and landed.proof.verdict is Verdict.PROVEN and bool(todo.check),
        "passed_at_start": landed and landed.proof.passed_at_start,
        "retired": item.retired,
        "commit": landed and landed.head.commit,
        "session": landed.session if landed else item.sessions[-1] if item.sessions else None,
        "tried": item.lessons,
    }


def _spend(spend: Spend) -> dict[str, Any]:
    usage = msgspec.structs.asdict(spend.usage)
    return {"steps": spend.steps, "tokens": spend.tokens, "seconds": round(spend.seconds, 1), "usage": usage}
