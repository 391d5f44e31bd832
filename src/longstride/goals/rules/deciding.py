"""The one decision: whether to run, and why not. It takes one pass over the todos, as `status` asks it too."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto
from itertools import chain
from typing import NamedTuple

from longstride.goals import times
from longstride.goals.state import PLAN, Goal, Item, State
from longstride.journal.goal_events import Cause, Spend
from longstride.journal.records import Outcome, Verdict
from longstride.settings import Check, ceiling_reached
from longstride.text import count, one_line, some

LEASE = 120
"""Seconds that a claim outlasts its runner's last sign of life."""
MOST_REPLANS = 3
MOST_PLANS = 25
MOST_FEEDBACKS = 10

PULL = "(pull request)"


@dataclass(frozen=True)
class World:
    """All that a decision depends on, beside the goal."""

    now: float
    alive: Collection[str] = ()
    """Runners that are not known to have died."""
    open_gates: Collection[str] = ()
    runner: str | None = None
    """The one that asks."""
    unmet: Mapping[str, float] = field(default_factory=dict)
    """For a todo whose condition has been tried, and for the pull request, when to look again."""
    queued: Collection[str] = ()
    """Todos that wait for a worker, or are with one."""


class Verb(Enum):
    BEGIN = auto()
    WORK = auto()
    PROBE = auto()
    JUDGE = auto()
    PUBLISH = auto()
    LISTEN = auto()
    BUSY = auto()
    STOP = auto()


class Ending(StrEnum):
    ACCEPTED = "accepted"
    EXHAUSTED = "exhausted"
    BLOCKED = "blocked"
    GATED = "gated"


@dataclass(frozen=True)
class Next:
    verb: Verb
    why: str
    todo: str = ""
    cause: Cause | None = None
    outcome: Outcome | None = None
    ending: Ending | None = None
    """A goal that stops with none, as on a spent budget, has not ended."""
    until: float | None = None
    """When time alone will change the decision."""


class Wait(NamedTuple):
    why: str
    gated: bool = False
    until: float | None = None
    when: Check | None = None


def decide(goal: Goal, world: World) -> Next:
    """Whether to run, and why not."""
    if goal.cancelled:
        return Next(Verb.STOP, "The goal was cancelled. `stride goal run` goes on.", outcome=Outcome.CANCELLED)
    wanted = _wanted(goal, world)
    if wanted.ending is Ending.ACCEPTED and goal.options.pr:
        wanted = _publication(goal, world, wanted)
    if goal.terms.every and wanted.ending not in (None, Ending.GATED):
        due = times.due(goal.terms.every, goal.round_since, goal.zone)
        later = replace(wanted, why=f"{wanted.why} The next round is at {times.spoken(due, goal.zone)}.")
        later = replace(later, until=min(due, wanted.until or due))
        wanted = later if world.now < due else Next(Verb.BEGIN, "Begin the next round.")
    # A verdict calls no model, so a goal whose last step finished the work is still accepted.
    free = wanted.verb in (Verb.BUSY, Verb.STOP) or (wanted.verb not in (Verb.WORK, Verb.PROBE) and not goal.paused)
    if free or not (hold := held(goal, world.now)):
        return wanted
    return _busy(goal, world) or hold


def held(goal: Goal, now: float) -> Next | None:
    """What forbids another step, if anything does."""
    budget, total = goal.budget, goal.tally.total
    if goal.paused:
        return Next(Verb.STOP, "The goal is paused. `stride goal run` goes on.", outcome=Outcome.WAITING)
    if flag := ceiling_reached(budget, total.steps, total.tokens, total.usage.cost_usd, total.seconds):
        why = f"The {flag} ceiling was reached. `stride goal run {flag} …` goes on with a higher one."
        return Next(Verb.STOP, why, outcome=Outcome.OUT_OF_BUDGET)
    today = spent_today(goal, now)
    for ceiling, spent in ((budget.daily_tokens, today.tokens), (budget.daily_cost, today.usage.cost_usd or 0)):
        if ceiling is not None and spent >= ceiling:
            why = "Today's cap was reached. Work can go on after midnight."
            return Next(Verb.STOP, why, outcome=Outcome.WAITING, until=times.midnight_after(now, goal.zone))
    if goal.delayed and now < goal.delayed.until:
        why = f"The provider is tried again at {times.spoken(goal.delayed.until, goal.zone)}. {goal.delayed.reason}"
        return Next(Verb.STOP, why, outcome=Outcome.WAITING, until=goal.delayed.until)
    return None


def _wanted(goal: Goal, world: World) -> Next:
    if not goal.head:
        return Next(Verb.BEGIN, "Take the working tree as the start.")
    if goal.probing:
        return _verdict(goal, world)
    left = [it for it in goal.todos.values() if not it.settled]
    in_turn = chain([it for it in left if it.attempt], (it for it in left if not it.attempt))
    waits: dict[str, Wait] = {}
    for item in (it for it in in_turn if is_ready(goal, it) and not is_held(goal, it, world)):
        if not (wait := wait_of(goal, item, world)):
            return Next(Verb.WORK, f"Work on {item.id}.", item.id)
        if wait.when and world.runner and world.unmet.get(item.id, 0) <= world.now:
            return Next(Verb.PROBE, f"Try the condition of {item.id}.", item.id)
        waits[item.id] = wait
    if busy := _busy(goal, world):
        return busy
    cause = _cause(goal)
    if cause and not (refusal := _why_not_plan(goal, cause)):
        if not (wait := wait_of(goal, goal.planner, world)):
            return Next(Verb.WORK, "Plan the todos." if cause is Cause.FIRST else "Plan again.", PLAN, cause)
        waits[PLAN] = wait
    if waits:
        why = some([f"{id} waits for {wait.why}" for id, wait in waits.items()], 4) + "."
        ending = Ending.GATED if any(wait.gated for wait in waits.values()) else None
        until = min((wait.until for wait in waits.values() if wait.until), default=None)
        return Next(Verb.STOP, why, outcome=Outcome.WAITING, ending=ending, until=until)
    if goal.blocked:
        return Next(Verb.STOP, f"Blocked: {goal.blocked}", outcome=Outcome.FAILED, ending=Ending.BLOCKED)
    # Left without a planner, steering and a later decision are no failure: the acceptance checks have the last word.
    if cause and (cause not in (Cause.MORE, Cause.STEERED) or goal.planner.settled):
        why = " ".join(filter(None, [_trouble(goal), refusal]))
        return Next(Verb.STOP, why, outcome=Outcome.FAILED, ending=Ending.EXHAUSTED)
    return _verdict(goal, world)


def _verdict(goal: Goal, world: World) -> Next:
    judged = goal.judged
    if judged and judged.gate in world.open_gates:
        why = "The acceptance checks pass only with changed tests, which wait for your answer."
        return Next(Verb.STOP, why, outcome=Outcome.WAITING, ending=Ending.GATED)
    if not judged or judged.gate:
        return Next(Verb.JUDGE, "Run the acceptance checks.")
    if judged.proof.verdict is Verdict.PROVEN:
        why = "The acceptance checks pass" + (", so there is nothing to do." if goal.probing else ".")
        return Next(Verb.STOP, why, outcome=Outcome.VERIFIED, ending=Ending.ACCEPTED)
    if judged.proof.verdict is Verdict.UNPROVEN:
        why = "The todos are done, but the goal has no acceptance check."
        return Next(Verb.STOP, why, outcome=Outcome.UNVERIFIED, ending=Ending.ACCEPTED)
    return Next(Verb.STOP, _trouble(goal), outcome=Outcome.FAILED, ending=Ending.EXHAUSTED)


def _publication(goal: Goal, world: World, accepted: Next) -> Next:
    assert goal.head and goal.began
    if goal.head != goal.began.start and not (goal.published and goal.published.commit == goal.head.commit):
        if goal.consulted and goal.consulted.gate in world.open_gates:
            why = "The work is done. Its pull request waits for your answer."
            return Next(Verb.STOP, why, outcome=Outcome.WAITING, ending=Ending.GATED)
        if goal.delayed and world.now < (until := goal.delayed.until):
            why = f"The work is done, and is published at {times.spoken(until, goal.zone)}. {goal.delayed.reason}"
            return Next(Verb.STOP, why, outcome=Outcome.WAITING, until=until)
        return Next(Verb.PUBLISH, "Push the branch, and open the pull request.")
    if not goal.published:
        return accepted
    told = f"The pull request is {goal.published.url}" if goal.published.url else "Nothing is published, as you said."
    accepted = replace(accepted, why=f"{accepted.why} {told}")
    if not (goal.options.pr_feedback and goal.pull_is_open and world.runner) or goal.feedbacks >= MOST_FEEDBACKS:
        return accepted
    due = world.unmet.get(PULL, 0)
    return replace(accepted, until=due) if world.now < due else Next(Verb.LISTEN, "Read the pull request.")


def _busy(goal: Goal, world: World) -> Next | None:
    at_work = [it.id for it in goal.items if (it.lease or world.queued) and is_held(goal, it, world)]
    return Next(Verb.BUSY, f"At work on {some(at_work)}.") if at_work else None


def _cause(goal: Goal) -> Cause | None:
    """Nothing can run. Is there a reason to plan?"""
    states = {it.settled for it in goal.todos.values()}
    if goal.unplanned:
        return Cause.FIRST
    if State.FAILED in states:
        return Cause.STUCK
    if None in states:
        return None
    if goal.steering_planned < len(goal.steering) and _may_plan(goal) and not goal.judged:
        return Cause.STEERED
    if goal.judged and goal.judged.proof.verdict in (Verdict.FAILING, Verdict.CANNOT_RUN):
        return Cause.REJECTED
    return Cause.MORE if goal.more else None


def _why_not_plan(goal: Goal, cause: Cause) -> str:
    if goal.blocked:
        return goal.blocked
    if goal.planner.settled:
        return "The planner gave no usable plan."
    if not _may_plan(goal):
        return "No model plans again, since another agent does the work; pass --model beside it for that."
    if goal.plans >= MOST_PLANS or (goal.replans >= MOST_REPLANS and cause in (Cause.STUCK, Cause.REJECTED)):
        return f"It has been planned {count(goal.plans, 'time')}."
    return ""


def _may_plan(goal: Goal) -> bool:
    return uses_a_model(goal) or not goal.created.todos


def uses_a_model(goal: Goal) -> bool:
    """Whether planning and review may call one."""
    return not goal.options.settings.get("agent_command") or "model" in goal.options.settings


def _trouble(goal: Goal) -> str:
    if failed := [it.id for it in goal.todos.values() if it.settled is State.FAILED]:
        return f"{some(failed)} failed."
    if goal.judged and goal.judged.proof.problems:
        return "The acceptance fails: " + one_line(goal.judged.proof.problems[0].partition("\n")[0], 200)
    return ""


def is_ready(goal: Goal, item: Item) -> bool:
    if item.settled or item.leader:
        return False
    for id in item.todo.after:  # noqa: SIM110 - several times quicker, and it is asked of every todo
        if goal.todos[id].settled is not State.DONE:
            return False
    return True


def is_held(goal: Goal, item: Item, world: World) -> bool:
    """By a runner that lives and has been heard from. One's own claims never lapse, though the machine has slept."""
    if item.id in world.queued and not item.settled:
        return True
    if not (lease := item.lease):
        return False
    heard = max(lease.since, goal.tally.seen.get(lease.runner, 0))
    return lease.runner == world.runner or (lease.runner in world.alive and world.now < heard + LEASE)


def wait_of(goal: Goal, item: Item, world: World) -> Wait | None:
    """What a todo that is ready must still wait for."""
    until = when = None
    if item.attempt and not item.lease and (released := item.attempt.released):
        if released.gates and all(gate in world.open_gates for gate in released.gates):
            return Wait("your answer", gated=True)
        until, when = released.until, released.when
    elif not (item.attempt or item.tries):
        since = max([item.since, *(goal.todos[id].since for id in item.todo.after)])
        until, when = times.due(item.todo.at, since, goal.zone) if item.todo.at else None, item.todo.when
    if until and world.now < until:
        return Wait(times.spoken(until, goal.zone), until=until)
    if when and not item.woken:
        return Wait(f"`{one_line(when.command, 60)}` to pass", until=world.unmet.get(item.id), when=when)
    return None


def state_of(goal: Goal, item: Item, world: World) -> State:
    if item.settled:
        return item.settled
    if goal.cancelled:
        return State.CANCELLED
    if item.leader:
        return state_of(goal, goal.todos[item.leader], world)
    if is_held(goal, item, world):
        return State.RUNNING
    return State.WAITING if is_ready(goal, item) and wait_of(goal, item, world) else State.PENDING


def spent_today(goal: Goal, now: float) -> Spend:
    return goal.tally.today if goal.tally.day == today_of(goal, now) else Spend()


def today_of(goal: Goal, now: float) -> str:
    """A runner whose clock is behind, or in another zone, does not turn the day back and so clear its spending."""
    day = times.day_of(now, goal.zone)
    return goal.tally.day if day < goal.tally.day <= times.day_of(now + 86400, goal.zone) else day


def has_failed(goal: Goal, world: World) -> bool:
    """Though a pause, or the next round, may hide that."""
    return _wanted(goal, world).outcome is Outcome.FAILED
