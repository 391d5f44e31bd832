"""Goals, todos and their proofs, as a model may read them through `todo:` and `proof:`."""

from collections.abc import Iterator
from itertools import islice

from longstride.agent.recollection import hidden_checks, named, proof_text, streams
from longstride.goals import status
from longstride.goals.ledger import Ledger
from longstride.goals.state import Item
from longstride.journal.store import Kind
from longstride.settings import nearest
from longstride.text import one_line, some
from longstride.tools.references import Reference, Scope
from longstride.tools.registry import ToolError

_MOST_GOALS = 20


def todos(scope: Scope) -> Iterator[tuple[str, str]]:
    """The goals come first, so that a large one does not crowd out the others."""
    goals = [status.of(ledger) for ledger in _recent(scope)]
    yield from ((it["goal"], f"the whole goal, {it['outcome'] or 'open'}: {it['title']}") for it in goals)
    for goal in goals:
        yield from ((f"{goal['goal']}/{it['id']}", f"{it['state']}: {it['task']}") for it in goal["todos"])


def proofs(scope: Scope) -> Iterator[tuple[str, str]]:
    for goal in (ledger.goal for ledger in _recent(scope)):
        if goal.judged:
            yield goal.id, f"the goal's acceptance, {goal.judged.proof.verdict}: {goal.terms.title}"
        for item in goal.todos.values():
            if item.landed:
                yield f"{goal.id}/{item.id}", f"{item.landed.proof.verdict}: {item.todo.task}"


def todo(scope: Scope, reference: Reference) -> str | None:
    """With no todo's id, the goal. Its `reason` and `problems` are left out, since they may quote a hidden check."""
    if not (found := _named(scope, reference)):
        return None
    ledger, item = found
    goal, standing, hidden = ledger.goal, status.of(ledger), hidden_checks(scope)
    head = f"goal {goal.id}, {standing['outcome'] or 'open'}: {goal.terms.title}"
    if not item:
        lines = [f"The {head}", goal.terms.text * (goal.terms.text != goal.terms.title), f"Branch: {goal.branch}"]
        lines += [f"Acceptance check: `{it.command}`" for it in goal.terms.checks if it.command not in hidden]
        lines += [f"proof:{goal.id} has its acceptance."] * bool(goal.judged)
        lines += [
            f"todo:{goal.id}/{it['id']}  {it['state']}: {one_line(scope.mask(it['task']))}" for it in standing["todos"]
        ]
        return "\n".join(filter(None, lines))
    facts, landed = next(it for it in standing["todos"] if it["id"] == item.id), item.landed
    if facts["check"] in hidden:
        return f"The todo {item.id}: {facts['state']}. The rest is withheld: its check is a hidden one here."
    fields = {
        f"The todo {item.id}": f"{facts['state']}. It is of the {head}",
        "Task": item.todo.task,
        "Check": facts["check"] and f"`{facts['check']}`" + ", now retired" * item.retired,
        "After": some(list(item.todo.after), 50),
        "Scope": some(list(item.todo.scope), 50),
        "Waits for": facts["waits_for"],
        "Sessions": some([f"session:{it}" for it in item.sessions], 50),
        **{f"Try {number}": lesson for number, lesson in enumerate(item.lessons, 1)},
        "Landed": landed and f"commit {landed.head.commit[:12]} on {goal.branch}; see proof:{goal.id}/{item.id}",
        "Changed": landed and some(list(landed.changed), 50),
        "Its agent said": landed and landed.summary,
    }
    return "\n".join(f"{name}: {text}" for name, text in fields.items() if text)


def proof(scope: Scope, reference: Reference) -> str | None:
    if not (found := _named(scope, reference)):
        return None
    goal, item = found[0].goal, found[1]
    id, proved = (f"{goal.id}/{item.id}", item.landed) if item else (goal.id, goal.judged)
    if not proved:
        raise ToolError(f"It has no proof yet. todo:{id} shows how it stands.")
    return proof_text(scope, proved.proof, f"proof:{id}", f"{'todo' if item else 'goal'} {id}", reference.part)


def _recent(scope: Scope) -> Iterator[Ledger]:
    return (Ledger(scope.journal, stream) for stream in islice(streams(scope, [Kind.GOAL]), _MOST_GOALS))


def _named(scope: Scope, reference: Reference) -> tuple[Ledger, Item | None] | None:
    """A goal's own agents may leave out its id."""
    goal, _, id = reference.id.partition("/")
    if not id and (own := named(scope, [Kind.GOAL], scope.owner)):
        ledger = Ledger(scope.journal, own)
        if goal in ledger.goal.todos:
            return ledger, ledger.goal.todos[goal]
    if not (stream := named(scope, [Kind.GOAL], goal)):
        return None
    known = (ledger := Ledger(scope.journal, stream)).goal.todos
    if id and id not in known:
        raise ToolError(f"The todo {one_line(id)} does not exist{nearest(id, known)}. todo:{stream.id} lists them.")
    return ledger, known.get(id)
