"""Carrying out a reply's calls: admit each, store its intent, run it, store its receipt."""

import asyncio
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from longstride.agent import authority, diagnosis, hooks, recovery, rereads, stalls, wording
from longstride.agent.run import Run
from longstride.agent.session import Reason
from longstride.conventions.rules import nested_rules
from longstride.journal import events as ev
from longstride.journal.records import Call, FileIntent, Observation, Status
from longstride.policy import permissions as rules
from longstride.settings import Mode
from longstride.text import some, valid
from longstride.tools import registry
from longstride.tools.changes import content_hash
from longstride.tools.registry import Context, Reach, Tool, ToolError
from longstride.workspace.workspace import Level

MOST_READS_AT_ONCE = 16
LONGEST_HOOK_DIFF = 3000
MOST_OBJECTIONS = 3
_Part = tuple[Tool, rules.Action]


async def carry_out(run: Run) -> None:
    """Answers every pending call, unless a gate stops it first."""
    session = run.session
    await run.workspace.shell()
    await recovery.settle(run)
    while session.pending:
        if len(delegations := _delegations(run)) > 1:
            admitted = [it for call in delegations if call.id in session.pending and (it := await _admitted(run, call))]
            await _side_by_side([_perform(run, it) for it in admitted if it.call.id in session.pending])
        elif len(reads := _free_reads(run)) > 1:
            first = session.effects + 1
            run.append(*(ev.EffectStarted(call.id) for call, _ in reads))
            results = await asyncio.gather(
                *(_attempt(tool, run.toolbox.context(first + n)) for n, (_, tool) in enumerate(reads))
            )
            for (call, tool), result in zip(reads, results, strict=True):
                with suppress(ToolError):
                    _tell_rules(run, tool.action(run.toolbox.context()))
                run.append(_receipt(run, call, result))
                await diagnosis.after_read(run, result)
        else:
            await one(run, next(iter(session.pending.values())))
    if session.repeats() in range(stalls.ADVISE_AT, stalls.STOP_AT):
        run.append(ev.RuntimeSaid(wording.ADVICE, Reason.ADVICE))


def _free_reads(run: Run) -> list[tuple[Call, Tool]]:
    """The leading calls that only read and need nobody's leave, nor a hook's."""
    reads = []
    for call in list(run.session.pending.values())[: MOST_READS_AT_ONCE if len(run.session.pending) > 1 else 0]:
        try:
            tool = registry.parse(call, run.session.settings.mode)
            if tool.reach is not Reach.READ or _is_cut(run, call) or run.toolbox.hooks.watch(tool.known_as):
                break
            if rules.needs(tool.action(run.toolbox.context()), run.mode, sandboxed=True) != []:
                break
        except (ToolError, OSError):
            break
        reads.append((call, tool))
    return reads


def _delegations(run: Run) -> list[Call]:
    """The leading calls that start agents. A read between them need not come first."""
    if len(calls := list(run.session.pending.values())) < 2 or registry.reach_of(calls[0]) is not Reach.AGENT:
        return []
    leading = takewhile(lambda it: it[1] in (Reach.AGENT, Reach.READ), ((it, registry.reach_of(it)) for it in calls))
    return [call for call, reach in leading if reach is Reach.AGENT]


async def _side_by_side(work: list[Coroutine[Any, Any, None]]) -> None:
    tasks = list(map(asyncio.create_task, work))
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class _Admitted(Struct, frozen=True):
    call: Call
    tool: Tool
    action: rules.Action
    parts: list[_Part]
    admission: authority.Admission
    intent: FileIntent | None


async def one(run: Run, call: Call) -> None:
    """A call of a reply, or of a program."""
    if admitted := await _admitted(run, call):
        await _perform(run, admitted)


async def _admitted(run: Run, call: Call) -> _Admitted | None:
    """Otherwise the call has its receipt."""
    if _is_cut(run, call):
        run.append(_receipt(run, call, wording.CUT_CALL))
        return None
    if (mode := run.overseer.allowed_mode()) and mode is not run.session.settings.mode:
        await authority.change_mode(run, mode)
    context = run.toolbox.context(run.session.effects + 1, call.id)
    try:
        tool = registry.parse(call, run.session.settings.mode)
        await tool.prepare(context)
        action, parts = tool.action(context), tool.parts(context)
        admission = await _admit(run, call, [(tool, action), *parts])
        if isinstance(admission, authority.Admission):
            for _, it in [(tool, action), *parts]:
                _tell_rules(run, it)
            return _Admitted(call, tool, action, parts, admission, tool.intent(context))
        _turn_down(run, call, admission)
    except (ToolError, OSError) as error:
        run.append(_receipt(run, call, registry.failed(error)))
    return None


async def _perform(run: Run, admitted: _Admitted) -> None:
    call, tool, action, intent = admitted.call, admitted.tool, admitted.action, admitted.intent
    context = run.toolbox.context(run.session.effects + 1, call.id)
    context = replace(context, level=rules.level(action), answer=admitted.admission.answer)
    whole, observation = [(tool, action), *admitted.parts], None
    hooked = [part for part in whole if run.toolbox.hooks.matching("after_tool", part[0].as_called()[0])]
    if hooked and tool.reach in (Reach.RUNTIME, Reach.PROGRAM, Reach.AGENT):  # they watch their own parts
        run.append(ev.EffectStarted(call.id))
        observation = await _attempt(tool, context)
    only_looks = isinstance(action, rules.Running) and action.reading.read_only and run.workspace.idle
    only_looks |= bool(run.host) and run.mode is Mode.READ_ONLY  # what changes meanwhile is another agent's doing
    changes = bool(hooked) or tool.reach is Reach.WRITE or (tool.reach is Reach.COMMAND and not only_looks)
    if isinstance(action, rules.Running) and action.hosts:
        run.passing_hosts[context.number] = action.hosts
    synced = changes or tool.reach not in (Reach.READ, Reach.COMMAND)
    async with watched(run, intent, context.level) if changes else nullcontext(Watch()) as watch:
        run.append(ev.EffectStarted(call.id, watch.before, intent), synced=synced)
        with pulse(run, beating=changes and bool(hooked or not intent)):
            async with diagnosis.around(run, context, intent):
                observation = observation or await _attempt(tool, context)
                if hooked:
                    observation = await _after_hooks(run, hooked, intent, observation)
    if context.number not in run.workspace.jobs:
        run.passing_hosts.pop(context.number, None)
    note = admitted.admission.note * (not context.for_program)
    run.append(_receipt(run, call, _noting(observation, note, *watch.notes), watch.after), synced=synced)
    if tool.reach is Reach.READ and not context.for_program:
        await diagnosis.after_read(run, observation)


async def _admit(run: Run, call: Call, whole: list[_Part]) -> authority.Admission | Observation:
    """Hooks come first, so that nobody is asked about a call that one would block."""
    for number, (tool, action) in enumerate(whole):
        if not run.toolbox.hooks.watch(name := tool.as_called()[0]):
            continue
        about = f"{call.id} as {name}" if number else call.id
        reason = await authority.hooks_allow(run, "before_tool", about, hooks.of_call(tool, action), name)
        if reason is not None:
            authority.withdraw(run, call.id, "A hook blocked the call.")
            run.append(ev.Refused(call.id, f"A hook blocked `{name}`: {reason}"))
            return Observation(Status.NOT_RUN, hooks.BLOCKED, reason)
    return await authority.admit(run, call.id, *(action for _, action in whole))


class Watch(Struct):
    before: str | None = None
    after: str | None = None
    notes: list[str] = field(default_factory=list)


@asynccontextmanager
async def watched(run: Run, intent: FileIntent | None, level: Level) -> AsyncIterator[Watch]:
    """A snapshot on each side tells an effect's changes from those that the user makes while the model thinks.

    If the effect is cut short, recovery takes the second.
    """
    guard = run.workspace.guard
    async with run.still:
        watch = Watch(await run.glance(also := recovery.forced(run, intent)))
        # Between effects, a change to git's controls is the user's, unless a process was there to make it.
        watch.notes.append(_guard(run, trusted=not guard.exposed_by))
        guard.exposed_by.add(run)
        yield watch
        if run.workspace.idle:
            guard.exposed_by.discard(run)
        approved = level is not Level.CONFINED or (intent is not None and ".git" in Path(intent.path).parts)
        watch.notes.append(_guard(run, trusted=approved))
        watch.after = await run.glance(also)


async def _after_hooks(
    run: Run, whole: list[_Part], intent: FileIntent | None, observation: Observation
) -> Observation:
    """What they change is part of the effect. The model is shown it, or its next edit would not match."""
    also, seen = recovery.forced(run, intent), observation.seen
    response = {"status": observation.status, "summary": observation.summary, "body": observation.body}
    told = {"tool_response": {key: run.secrets.mask(it) for key, it in response.items()}}
    before, reasons = await run.glance(also), dict[str | None, None]()
    for tool, action in whole:
        matching = run.toolbox.hooks.matching("after_tool", tool.as_called()[0])
        reasons[await run.toolbox.hooks.fire(matching, hooks.of_call(tool, action) | told)] = None
    notes = [hooks.OBJECTS.format(reason=reason) for reason in reasons if reason is not None][:MOST_OBJECTIONS]
    if (after := await run.glance(also)) != before:
        names = await run.workspace.with_snapshots(lambda it: list(it.changes(before, after)))
        patch = await run.workspace.with_snapshots(lambda it: it.patch(before, after, binary=False))
        if len(patch) > LONGEST_HOOK_DIFF:
            notes.append(hooks.CHANGED_MUCH.format(names=some(names)))
        else:
            lines = patch.decode(errors="replace").splitlines()
            diff = "\n".join(line for line in lines if not line.startswith(("diff --git ", "index ", "--- a/")))
            notes.append(hooks.CHANGED.format(diff=diff))
            if seen and (now := content_hash(Path(seen[0]))):
                seen = (seen[0], now)
    return replace(_noting(observation, *notes), seen=seen)


def _noting(observation: Observation, *notes: str) -> Observation:
    return replace(observation, body="\n".join(filter(None, [observation.body, *notes])))


async def _attempt(tool: Tool, context: Context) -> Observation:
    try:
        return await tool.run(context)
    except ToolError as error:
        return registry.failed(error)
    except OSError as error:
        if error.errno in recovery.MACHINE_FAULTS:
            raise
        return registry.failed(error)


def _turn_down(run: Run, call: Call, why: Observation) -> None:
    gate = authority.gate_about(run, call.id)
    denied = gate and not gate.allowed and call.id in run.session.pending
    later = [other for other in run.session.pending.values() if other is not call and denied]
    run.append(_receipt(run, call, why), *(_receipt(run, other, wording.AFTER_DENIAL) for other in later))


def _guard(run: Run, *, trusted: bool) -> str:
    if trusted:
        run.workspace.guard.accept()
        return ""
    return recovery.put_back_git_controls(run)


def _is_cut(run: Run, call: Call) -> bool:
    """The last call of a cut reply may look whole and still lack its end."""
    return run.session.reply.cut and call is run.session.reply.calls[-1]


def _tell_rules(run: Run, action: rules.Action) -> None:
    """A folder's own AGENTS.md, when a tool first touches it."""
    if isinstance(action, rules.Reading | rules.Writing):
        with suppress(OSError):
            texts = map(run.secrets.mask, nested_rules(run.workspace.place, action.path))
            if new := [ev.RuntimeSaid(text, Reason.RULES) for text in texts if text not in run.session.rules]:
                run.append(*new)


def _receipt(run: Run, call: Call, observation: Observation, tree: str | None = None) -> ev.EffectEnded:
    summary, body = (valid(run.secrets.mask(text)) for text in (observation.summary, observation.body))
    observation = replace(observation, summary=summary, body=body)
    if call.id in run.session.pending:
        observation = rereads.spared(run.session, call, observation)
        observation = _noting(observation, diagnosis.news(run, call, observation))
    return ev.EffectEnded(call.id, observation, tree)


@contextmanager
def pulse(run: Run, *, beating: bool) -> Iterator[None]:
    """Marks the time while a command runs, so that after a crash its changes can be told from the user's later ones."""
    loop = asyncio.get_running_loop()
    timers: list[asyncio.TimerHandle] = []

    def beat() -> None:
        recovery.mark_alive(run)
        timers[:] = [loop.call_later(recovery.PULSE, beat)]

    if beating:
        timers.append(loop.call_later(recovery.PULSE, beat))
    try:
        yield
    finally:
        for timer in timers:
            timer.cancel()
