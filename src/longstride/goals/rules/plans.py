"""What a plan may change: the graph stays sound, and what is the user's needs their leave."""

import graphlib
from collections.abc import Collection, Iterable, Sequence

from msgspec import structs

from longstride.goals.state import Goal, Item
from longstride.journal import goal_events as ge
from longstride.journal.goal_events import Cause, Todo
from longstride.settings import Check, nearest
from longstride.text import one_line, some

MOST_TODOS = 20_000


def graph_with(goal: Goal | None, todos: Iterable[Todo], dropped: Collection[str] = ()) -> dict[str, Todo]:
    """The graph after a change. Raises a ValueError that names what is wrong with it."""
    graph = {it.id: it.todo for it in (goal.todos.values() if goal else ()) if it.live and it.id not in dropped}
    graph |= {todo.id: todo for todo in todos}
    if len(graph) > MOST_TODOS:
        raise ValueError(f"there are {len(graph):,} todos, and a goal takes {MOST_TODOS:,}; split it")
    for todo in graph.values():
        if todo.id in todo.after:
            raise ValueError(f"`{todo.id}` comes after itself; take it out of its own `after`")
        for id in (id for id in todo.after if id not in graph):
            fault = "is dropped; declare that todo again without it" if id in dropped else "does not exist"
            advice = "" if id in dropped else nearest(id, graph)
            raise ValueError(f"`{todo.id}` comes after `{one_line(id)}`, which {fault}{advice}")
    try:
        graphlib.TopologicalSorter({id: todo.after for id, todo in graph.items()}).prepare()
    except graphlib.CycleError as error:
        cycle = some(error.args[1][::-1], 20).replace(", ", " → ")
        raise ValueError(f"these todos wait for each other: {cycle}; take one out of an `after`") from error
    return graph


def needing_leave(goal: Goal, planned: ge.Planned, budget: ge.Budget, retired: Sequence[str]) -> list[str]:
    """What a plan changes that only the user may. A first plan may fill in the checks and set-up that they left out."""
    changes = []
    for old, new in ((goal.terms, planned.terms or goal.terms), (goal.budget, budget)):
        for name in old.__struct_fields__:
            before, after = getattr(old, name), getattr(new, name)
            left_open = planned.cause is Cause.FIRST and name in ("checks", "setup") and not before
            if before != after and not left_open:
                changes.append(f"{name}: {_shown(before)} → {_shown(after)}")
    heirs: dict[Check | None, list[Todo]] = {}
    for todo in planned.todos:
        heirs.setdefault(todo.check, []).append(todo)
    for id in dict.fromkeys([*planned.dropped, *(todo.id for todo in planned.todos)]):
        item = goal.todos.get(id)
        if item and item.live and item.declared and not any(_keeps(it, item) for it in heirs.get(item.todo.check, ())):
            changes.append(f"your todo {id} is {'dropped' if id in planned.dropped else 'changed'}")
    return changes + [f"the check of {id} is retired: {_shown(goal.todos[id].todo.check)}" for id in retired]


def _keeps(heir: Todo, item: Item) -> bool:
    """A todo with the same check stands for the user's, if it reaches no further and starts no sooner."""
    todo = item.todo
    if not todo.check:
        return structs.replace(heir, after=todo.after) == todo
    return heir.scope == todo.scope and bool(item.sessions or (heir.at, heir.when) == (todo.at, todo.when))


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(_shown, value)) or "none"
    return f"`{value.command}`" if isinstance(value, Check) else "none" if value is None else str(value)
