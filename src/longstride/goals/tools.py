"""What a todo's agent can ask of its goal. All are rare, so they cost no schema on each request."""

import time

from longstride.agent import authority
from longstride.goals import references, rules, times, wording  # noqa: F401
from longstride.goals.state import Goal, State
from longstride.goals.work import Work
from longstride.journal import events as ev
from longstride.journal import goal_events as ge
from longstride.journal.records import Observation, Permission, Status
from longstride.policy import config
from longstride.policy.permissions import Action, Need
from longstride.settings import Check
from longstride.text import clip, count, one_line, some
from longstride.tools.registry import Context, Reach, Tool, ToolError, register
from longstride.tools.shell import Shell

_MOST_OFFERED = 8


class _OfAGoal(Tool):
    @classmethod
    def fits(cls, context: Context) -> bool:
        return isinstance(context.overseer, Work)


def _work(context: Context) -> Work:
    if not isinstance(context.overseer, Work):
        raise ToolError("Only the agent of a goal's todo can do that.")
    return context.overseer


@register(Reach.RUNTIME, rare=True)
class Also(_OfAGoal):
    """Take on a further `todo` of the goal, to land with your own. With no `todo`, list those that you could."""

    todo: str = ""

    async def run(self, context: Context) -> Observation:
        work = _work(context)
        ledger, lease = work.site.ledger, work.lease
        if work.site.profile.delivery == "fine":
            raise ToolError("In this goal each todo lands by itself. Finish your own.")

        def join(goal: Goal) -> rules.Events:
            free = any(item.id == self.todo for item in rules.joinable(goal, lease))
            return rules.fenced(goal, lease, *[ge.Joined(self.todo, lease.todo)] * free)

        ledger.record(join)
        if self.todo in work.attempt.riders:
            work.run.append(ev.SettingsChanged(config.stored(work.settings())))
            return Observation(Status.OK, "it is yours", wording.offered(ledger.goal.todos[self.todo].todo, 100_000))
        free = [wording.offered(item.todo, 300) for item in rules.joinable(ledger.goal, lease)]
        summary = f"`{one_line(self.todo)}` is not free; " * bool(self.todo) + f"{count(len(free), 'todo')} to take on"
        return Observation(Status.FAILED if self.todo else Status.OK, summary, "\n".join(free[:_MOST_OFFERED]))


@register(Reach.RUNTIME, rare=True)
class Sleep(_OfAGoal):
    """Wait at no cost `until` a time or for a delay (2h), or for the moment `when` a command exits 0. Jobs end."""

    until: str = ""
    when: str = ""

    def action(self, context: Context) -> Action:
        """The condition is a command like any other."""
        return Shell(self.when).action(context) if self.when.strip() else None

    async def run(self, context: Context) -> Observation:
        work = _work(context)
        if not (self.until + self.when).strip():
            raise ToolError("Give `until`, `when` or both.")
        try:
            until = times.due(self.until, time.time(), work.site.goal.zone) if self.until.strip() else None
        except ValueError as error:
            raise ToolError(f"{error}.") from error
        when = Check(work.portable(self.when), timeout=60) if self.when.strip() else None
        work.leaving = ge.Released(work.lease.todo, ge.Why.WAITING, "The agent sleeps.", until=until, when=when)
        return Observation(Status.OK, "you sleep from here, and will be told when you wake")


@register(Reach.RUNTIME, rare=True)
class Replan(_OfAGoal):
    """Give your todo back to the planner, with the `reason` and what you learnt. Your changes are not kept."""

    reason: str

    async def run(self, context: Context) -> Observation:
        work = _work(context)
        note = f"The agent asked for another plan: {clip(context.secrets.mask(self.reason), 4000)}"
        work.leaving = ge.Released(work.lease.todo, ge.Why.FAILED, note)
        return Observation(Status.OK, "it goes back to the planner")


@register(Reach.RUNTIME, rare=True)
class Retire(_OfAGoal):
    """Ask the user to drop the check of a finished `todo`, for the `reason` that your work rightly outdates it."""

    todo: str
    reason: str

    async def run(self, context: Context) -> Observation:
        work = _work(context)
        gate = authority.gate_about(work.run, f"retire {self.todo}")
        assert gate and gate.answer
        if not gate.allowed:
            return Observation(Status.NOT_RUN, "The user keeps the check. Make it pass.", gate.answer.text)
        work.site.ledger.record(lambda goal: rules.fenced(goal, work.lease, ge.Retired(self.todo, gate.id)))
        return Observation(Status.OK, "the user agreed, and the check is retired")

    async def prepare(self, context: Context) -> None:
        work = _work(context)
        done = {id: it.todo.check for id, it in work.site.goal.todos.items() if it.settled is State.DONE}
        if not (check := done.get(self.todo)):
            raise ToolError(f"No finished todo with a check is called that. They are: {some(list(done), 30)}.")
        question = (
            f"May {work.lease.todo} retire the check of {self.todo}, `{check.command}`? Its reason: {self.reason}"
        )
        await authority.answered(
            work.run, f"retire {self.todo}", question, permissions=(Permission(Need.GOAL, self.todo),)
        )
