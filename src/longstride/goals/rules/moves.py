"""What a runner or the user may do to a goal. Each move gives the events to store, or none if it is too late."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from msgspec import structs

from longstride.errors import StrideError
from longstride.goals.rules.deciding import (
    LEASE,
    Next,
    Verb,
    World,
    decide,
    has_failed,
    held,
    spent_today,
    today_of,
    wait_of,
)
from longstride.goals.state import PLAN, Goal, Item, Lease, State
from longstride.journal import goal_events as ge
from longstride.journal.events import Packed
from longstride.journal.goal_events import Spend, Todo, Why
from longstride.journal.records import Outcome, Usage
from longstride.settings import Check

MOST_SLICES = 3
MOST_TRIES = 2
_LONGEST_DELAY = 31 * 86400

Events = list[ge.GoalEvent]


class Stale(StrideError):
    """The claim has passed to another runner, or the user has changed the todo."""


def claim(goal: Goal, world: World, fresh_session: str) -> Events:
    """The next todo, if there is one. It stays with its agent, unless a runner that lives on still has that."""
    return _claim(goal, world, decide(goal, world), fresh_session)


def claim_of(goal: Goal, world: World, todo: str, fresh_session: str, *, taking_over: bool) -> Events:
    """That todo, if it may run. With `taking_over`, whoever holds it has been given up for lost, alive or not."""
    lease = goal.item(todo).lease
    lost = {lease.runner} if lease and (taking_over or lease.runner == world.runner) else set()
    others = () if todo == PLAN else goal.todos.keys() - {todo}
    world = replace(world, alive=set(world.alive) - lost, queued=others)
    next = decide(goal, replace(world, runner=None))
    return _claim(goal, world, next, fresh_session) if next.todo == todo else []


def _claim(goal: Goal, world: World, next: Next, fresh_session: str) -> Events:
    if next.verb is not Verb.WORK:
        return []
    item = goal.item(next.todo)
    kept = item.attempt and not (item.lease and item.lease.runner in world.alive) and item.attempt.cause == next.cause
    assert world.runner
    return [
        ge.Claimed(item.id, world.runner, item.attempt.session if item.attempt and kept else fresh_session, next.cause)
    ]


def holds(goal: Goal, lease: Lease) -> bool:
    return goal.item(lease.todo).lease == lease


def fenced(goal: Goal, lease: Lease, *events: ge.GoalEvent) -> Events:
    if not holds(goal, lease):
        raise Stale(f"The claim on {lease.todo} has lapsed: another runner has it, or the user has changed it.")
    return list(events)


def release(goal: Goal, lease: Lease, released: ge.Released) -> Events:
    """A slice may be followed by another, and a try by another, only so often."""
    if not holds(goal, lease):
        return []
    item, why = goal.item(lease.todo), released.why
    assert item.attempt
    if why is Why.SLICE:
        last, now = item.attempt.checkpoint, released.checkpoint or ge.Checkpoint()
        moved = lease.todo == PLAN or now.tree != (last.tree or item.attempt.base.tree)
        worse = bool(last.failing and now.failing and now.failing >= last.failing)
        why = Why.SLICE if moved and not worse and item.attempt.slices + 1 < MOST_SLICES else Why.RETRY
    if why is Why.RETRY and (item.tries + 1 >= MOST_TRIES or lease.todo == PLAN):
        why = Why.FAILED
    return [structs.replace(released, why=why)]


def wake(goal: Goal, world: World, id: str, passed: Check) -> Events:
    """A late or second wake-up does not end a wait for something else."""
    wait = wait_of(goal, goal.item(id), world)
    return [ge.Woke(id)] if wait and wait.when == passed else []


def joinable(goal: Goal, lease: Lease) -> Iterator[Item]:
    """The todos that this agent could take on beside its own."""
    ours, labels = {lease.todo, *riders_of(goal, lease)}, set(goal.item(lease.todo).todo.labels)
    return (
        item
        for item in goal.todos.values()
        if not (item.settled or item.attempt or item.leader or item.tries or item.todo.at or item.todo.when)
        and labels.issuperset(item.todo.labels)
        and all(id in ours or goal.todos[id].settled is State.DONE for id in item.todo.after)
    )


def land(
    goal: Goal,
    onto: ge.Head,
    checks: Collection[Check],
    landings: Sequence[tuple[Lease, ge.Landed]],
    packs: Sequence[Packed] = (),
) -> Events:
    """All or none. None if the proof is no longer about the head, or a check has been added that it did not run."""
    current = all(holds(goal, lease) and landed.also == riders_of(goal, lease) for lease, landed in landings)
    if not current or goal.head != onto or not set(goal.landed_checks) <= set(checks):
        return []
    return [] if goal.cancelled else [*packs, *(landed for _, landed in landings)]


def riders_of(goal: Goal, lease: Lease) -> tuple[str, ...]:
    attempt = goal.item(lease.todo).attempt
    return attempt.riders if attempt else ()


def judge(goal: Goal, version: int, judged: ge.Judged) -> Events:
    return [judged] if goal.version == version else []


def hear(goal: Goal, keys: tuple[str, ...], task: str) -> Events:
    if not keys or goal.heard.intersection(keys):
        return []
    taken = {id.casefold() for id in goal.todos}
    id = next(id for number in itertools.count(1) if (id := f"feedback-{number}") not in taken)
    return [ge.Heard(keys, Todo(id, task.strip()))]  # as a file would give it, or any edit would seem to change it


def redo(goal: Goal, id: str, message: str) -> Events:
    dependents: dict[str, list[str]] = {}
    for item in (it for it in goal.todos.values() if it.live):
        for other in item.todo.after:
            dependents.setdefault(other, []).append(item.id)
    found, seen = [id], {id}
    for each in found:
        found += (new := [it for it in dict.fromkeys(dependents.get(each, ())) if it not in seen])
        seen.update(new)
    return [ge.Redone(tuple(found), message)]


def resume(goal: Goal, world: World) -> Events:
    """The user has asked for a run."""
    afresh = has_failed(goal, world)
    return [ge.Resumed(afresh)] if afresh or goal.paused or (goal.delayed and world.now < goal.delayed.until) else []


def reserve(goal: Goal, lease: Lease, now: float) -> Events:
    """A step is paid for before it is taken, so that agents side by side cannot overrun the ceiling together."""
    return fenced(goal, lease, *([] if held(goal, now) else tally(goal, lease.runner, now, Spend(steps=1))))


def tally(goal: Goal, runner: str, now: float, more: Spend, working_since: float | None = None) -> Events:
    """Time counts once, however many agents and runners were at work in it."""
    last = goal.tally
    if working_since is not None:
        more = structs.replace(more, seconds=max(now - max(working_since, last.until), 0))
    until = last.until if working_since is None else max(now, last.until)
    seen = {name: at for name, at in last.seen.items() if now < at + LEASE}
    seen[runner] = max(now, seen.get(runner, 0))
    total, today = added(last.total, more), added(spent_today(goal, now), more)
    today = structs.replace(today, steps=max(today.steps, 0))  # a step paid for yesterday may be refunded today
    return [ge.Tallied(total, today, today_of(goal, now), until, seen)]


def added(one: Spend, other: Spend, sign: int = 1) -> Spend:
    pairs = zip(structs.astuple(one.usage), structs.astuple(other.usage), strict=True)
    usage = Usage(*(a if b is None else (a or 0) + sign * b for a, b in pairs))
    return Spend(*(getattr(one, it) + sign * getattr(other, it) for it in ("steps", "tokens", "seconds")), usage=usage)  # type: ignore[misc]


def delay(goal: Goal, now: float, retry_after: float, reason: str) -> Events:
    if goal.delayed and now < goal.delayed.until and not retry_after:
        return []
    return [ge.Delayed(now + (min(retry_after, _LONGEST_DELAY) or min(30 * 2 ** min(goal.delays, 5), 900)), reason)]


def end(goal: Goal, outcome: Outcome, reason: str) -> Events:
    ended = ge.Ended(outcome, reason)
    return [] if goal.ended == ended else [ended]
