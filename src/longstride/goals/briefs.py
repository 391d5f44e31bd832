"""Reports on a timer, for the `periodic` profile. They ask nothing and change nothing."""

from collections import Counter

from longstride.goals import rules
from longstride.goals.state import Goal
from longstride.journal import goal_events as ge
from longstride.text import count


def due(goal: Goal, world: rules.World, *, every: float, since: float) -> rules.Events:
    """`since` is when this runner began. Whichever runner comes first reports for all."""
    if world.now - max(goal.briefed_at, since) < every:
        return []
    states = Counter(str(rules.state_of(goal, item, world)) for item in goal.todos.values())
    todos = ", ".join(f"{number:,} {state}" for state, number in sorted(states.items())) or "no todo yet"
    spent = goal.tally.total
    return [ge.Briefed(f"{todos}; {count(spent.steps, 'step')} and {count(spent.tokens, 'token')} so far")]
