"""The tools that need the loop itself: programs and subagents."""

import asyncio
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec

from longstride.agent import mail, wording
from longstride.agent.roster import Member
from longstride.conventions import roles
from longstride.journal.records import Brief, Observation, Outcome, Script, Status
from longstride.policy.permissions import Action
from longstride.settings import Mode, nearest
from longstride.text import one_line
from longstride.tools import output, references, registry
from longstride.tools.registry import Context, Reach, Tool, ToolError, register

if TYPE_CHECKING:
    from longstride.agent.run import Run

DEEPEST = 2
MOST_OPEN = 32
LONGEST_TASK = 200_000

references.register("session", "longstride.agent.recollection", listing="sessions")
references.register("proof", "longstride.agent.recollection", listing="proofs")


@register(Reach.PROGRAM)
class Program(Tool):
    """Run Python that loops and filters over tools, in place of many calls: only what it prints comes back. Tools are
    functions that raise on failure. `read` gives the whole text, `search` a list of {path, line, text}, `shell`
    {exit_code, output}. No `open`, `yield` or `del`; few modules (re, json)."""

    code: str

    def action(self, context: Context) -> Action:
        if not registry.has_programs(context.settings):
            raise ToolError("This session's profile has no programs. Make single calls.")
        return None

    async def run(self, context: Context) -> Observation:
        from longstride.agent import programs

        return await programs.run(self.code, context)


@register(Reach.AGENT)
class Agent(Tool):
    """Give a self-contained task to a subagent; only its answer enters your context. `role` is explore or review (both
    read-only), or implement. `fork` gives it this conversation. Several in one reply run side by side, and their
    changes are merged; a `background` one reports later."""

    task: str
    role: str = ""
    fork: bool = False
    background: bool = False

    async def run(self, context: Context) -> Observation:
        run: Run = context.caller
        if not run.session.roster.asked_by(context.call):
            _vet(self.task)
            known = run.team.roles
            if not (role := known.get(name := roles.spelt(self.role))):
                raise ToolError(f"There is no role `{one_line(name, 60)}`{nearest(name, known)}. {roles.named(known)}")
            read_only = role.read_only or context.mode is Mode.READ_ONLY
            # A writer that has the workspace to itself needs no checkout.
            crowded = self.background or bool(run.session.roster.open) or _others_to_come(run, context.call)
            brief = Brief(role.name, read_only, self.fork, self.background, isolated=crowded and not read_only)
            start(run, context.call, self.task, brief)
        return await outcome_of(context)


@register(Reach.RUNTIME, rare=True)
class Agents(Tool):
    """Manage your subagents by `id`, like a1. `send` queues the message `text` and starts nothing; `follow_up` gives
    it as a new task, in the background; `wait` for one or all (up to `wait` seconds); `interrupt`; `list`."""

    verb: Literal["send", "follow_up", "wait", "interrupt", "list"] = msgspec.field(name="action")
    id: str = ""
    text: str = ""
    wait: Annotated[float, msgspec.Meta(ge=0)] | None = None

    async def run(self, context: Context) -> Observation:
        run: Run = context.caller
        roster = run.session.roster
        if self.verb == "list":
            lines = [wording.listed(member) for member in list(roster.members.values())[-100:]]
            return Observation(Status.OK, f"{len(roster.open)} of {len(roster.members)} at work", "\n".join(lines))
        if self.verb == "wait":
            return await self._wait(run, [named(run, self.id)] if self.id else list(roster.open.values()))
        member = named(run, self.id)
        if self.verb == "interrupt":
            was_open = member.open
            await run.team.dismiss(member, by_user=False)
            return Observation(Status.OK, f"interrupted {member.name}" if was_open else f"{member.name} was idle")
        _vet(self.text)
        if member.dismissed:
            raise ToolError(wording.DISMISSED.format(name=member.name))
        if member.script:
            raise ToolError(f"{member.name} is a workflow, and takes no messages.")
        if self.verb == "send":
            sender = f"{run.session.id} {context.call}"
            mail.post_once(run.journal, run.team.stream_of(member), run.secrets.mask(self.text), sender)
            later = "it reads that before its next step" if member.open else "it is idle until you `follow_up`"
            return Observation(Status.OK, f"queued for {member.name}; {later}")
        if not roster.asked_by(context.call):
            brief = msgspec.structs.replace(member.brief, background=True, isolated=not member.brief.read_only)
            start(run, context.call, self.text, brief, member)
        return await outcome_of(context)

    async def _wait(self, run: "Run", members: list[Member]) -> Observation:
        def over() -> bool:
            return not any(it.open for it in members) or bool(mail.unread(run.journal, run.session))

        try:
            async with asyncio.timeout(self.wait):
                await run.team.until(over)
        except TimeoutError:
            pass
        if busy := [it.name for it in members if it.open]:
            return Observation(Status.OK, f"still at work: {', '.join(busy)}", waiting=True)
        return Observation(Status.OK, "none is at work" + "; reports follow" * bool(run.session.roster.unheard))


def start(
    run: "Run", call: str, task: str, brief: Brief, member: Member | None = None, script: Script | None = None
) -> None:
    if run.depth >= DEEPEST:
        raise ToolError(f"Subagents nest only {DEEPEST} deep. Do this yourself.")
    if len(run.session.roster.open) >= MOST_OPEN:
        raise ToolError(f"{MOST_OPEN} subagents are at work or in line. Wait for some of them first.")
    run.team.assign(call, task, brief, member, script)


async def outcome_of(context: Context) -> Observation:
    """Of the task that this call has given, in this process or an earlier one."""
    run: Run = context.caller
    asked = run.session.roster.asked_by(context.call)
    assert asked
    member, number = asked
    if member.tasks[number - 1].brief.background:
        return Observation(Status.OK, wording.IN_THE_BACKGROUND.format(name=member.name))
    await run.team.until(lambda: len(member.reports) >= number)
    report = member.reports[number - 1]
    shown = output.within_bounds(context, report.text)
    status = Status.OK if report.outcome in (Outcome.VERIFIED, Outcome.UNVERIFIED) else Status.FAILED
    return Observation(status, wording.reported(member, report), shown.body, shown.rest)


def named(run: "Run", name: str) -> Member:
    if not (member := run.session.roster.find(name)):
        raise ToolError(f"You have no subagent `{one_line(name, 40)}`. Its `id` is like a1; `list` shows them.")
    return member


def _vet(text: str) -> None:
    if not 0 < len(text.strip()) <= LONGEST_TASK:
        raise ToolError(f"A task or a message has 1 to {LONGEST_TASK:,} characters. Name a file for the bulk.")


def _others_to_come(run: "Run", call: str) -> bool:
    return any(it.id != call and registry.reach_of(it) is Reach.AGENT for it in run.session.pending.values())
