"""How a goal stands, for a model: briefly, and with what to do about it."""

from collections.abc import Mapping
from typing import Any, Literal

from longstride.goals import rules, status
from longstride.goals.hosting import claimable
from longstride.goals.ledger import Ledger
from longstride.goals.state import PLAN
from longstride.journal.goal_events import Cause
from longstride.journal.records import Outcome
from longstride.surfaces.mcp.tools import Checked, Question, Standing, Todo
from longstride.text import clip, one_line, some

_MOST_TODOS, _MOST_READY, _MOST_GATES = 100, 10, 10
_TO_PLAN = {
    Cause.STUCK: "A todo has failed.",
    Cause.REJECTED: "The todos are done, and the acceptance fails.",
    Cause.FIRST: "The goal has no todos yet.",
}
_NEXT = {
    Outcome.VERIFIED: "Tell the user that the goal is accepted. `stride goal apply` brings it into their files.",
    Outcome.UNVERIFIED: "Tell the user that the todos are done, and that no acceptance check proves the whole.",
    Outcome.WAITING: "Tell the user what it waits for; you cannot answer for them. `goal_claim` can `wait`.",
}


def of(ledger: Ledger, tokens: Mapping[str, str], listing: Literal["all", "ready", "none"]) -> Standing:
    """`tokens` are the caller's own claims, by todo."""
    facts, goal, world = status.of(ledger, most_todos=_MOST_TODOS), ledger.goal, ledger.world()
    next, ready = rules.decide(goal, world), claimable(goal, world)
    outcome, reason = next.outcome, next.why
    if ready:
        reason, advice = f"Ready: {some([it.id for it in ready])}.", "Call `goal_claim`."
    elif tokens:
        advice = f"Finish {some([f'{todo} (token {token})' for todo, token in tokens.items()])}, and `goal_submit`."
    elif next.verb is rules.Verb.BUSY:
        advice = "Others have the work for now. `goal_claim` can `wait`."
    elif next.todo == PLAN or (goal.unplanned and not outcome):
        cause = next.cause or Cause.FIRST
        outcome = Outcome.FAILED if cause in (Cause.STUCK, Cause.REJECTED) else None
        reason = f"{_TO_PLAN.get(cause, 'The todos so far are done.')} More must be planned, and no model does so here."
        advice = "Tell the user. They can go on with `stride goal edit`, `stride goal redo` or `stride goal run`."
    elif outcome:
        advice = _NEXT.get(outcome, "Tell the user that the goal is not done, and why.")
    else:
        advice = "Call `goal_claim`, which does that first."
    todos = [_todo(it, tokens) for it in facts["todos"]] * (listing == "all")
    for item in ready[: _MOST_READY * (listing == "ready")]:
        check = item.todo.check.command if item.todo.check else None
        todos.append(Todo(id=item.id, state="pending", task=clip(item.todo.task, 1000), check=check))
    return Standing(
        goal=goal.id,
        title=facts["title"],
        outcome=outcome,
        reason=reason,
        branch=facts["branch"],
        counts=facts["counts"],
        todos=todos,
        checks=[Checked(**it) for it in facts["checks"]] * (listing == "all" or bool(goal.judged)),
        problems=[clip(it, 4000) for it in facts["problems"][:3]],
        gates=[Question(id=it["id"], question=clip(it["question"], 1000)) for it in facts["gates"][:_MOST_GATES]],
        next=advice,
    )


def _todo(facts: Mapping[str, Any], tokens: Mapping[str, str]) -> Todo:
    kept = {name: facts[name] for name in ("id", "state", "check", "waits_for", "proven")}
    return Todo(**kept, task=one_line(facts["task"], 120), after=list(facts["after"]), token=tokens.get(kept["id"], ""))
