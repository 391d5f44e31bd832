"""The effect loop. Each turn of it looks at the session and does the one thing that is next."""

import asyncio
import math
import time
from contextlib import suppress
from importlib import import_module

import msgspec

from longstride.agent import authority, claims, context, effects, ending, mail, outsider, wording
from longstride.agent.asking import ask
from longstride.agent.overseer import CALLED_OFF, CONDUCTORS, Halt, Stop, Waiting, out_of
from longstride.agent.run import Run
from longstride.agent.session import Reason
from longstride.errors import StrideError
from longstride.journal import events as ev
from longstride.journal.records import Order, Outcome
from longstride.models.client import Model
from longstride.models.conversation import UserMessage
from longstride.models.faults import ContextOverflow
from longstride.models.leaks import final_answer, leaked_call
from longstride.settings import Backend, Mode
from longstride.tools import registry


async def drive(run: Run, model: Model | None) -> ev.RunEnded:
    """To an outcome, whatever happens. A cancelled run is ended in good order before the cancellation goes on.

    With no `model`, another agent does the work.
    """
    loop = Loop(run, model)
    session = run.session
    warming = asyncio.create_task(_warm_up(run))
    try:
        left = (session.settings.max_time or math.inf) - session.seconds
        async with asyncio.timeout(max(left, 0) if left < math.inf else None) as deadline:
            stop = await _to_a_stop(run, loop)
            if stop.outcome is not Outcome.CANCELLED:
                await run.team.wind_down()
    except asyncio.CancelledError:
        await ending.end(run, Stop(Outcome.CANCELLED))
        raise
    except (StrideError, OSError) as error:
        failure = Stop(Outcome.ERROR, ending.explain(error), getattr(error, "retry_after", None))
        stop = out_of("--max-time") if deadline.expired() else failure
    finally:
        warming.cancel()
    return await ending.end(run, stop, loop.handoff)


async def _to_a_stop(run: Run, loop: "Loop") -> Stop:
    try:
        await run.overseer.ready(run)
        run.team.begin()
        if script := run.session.script:
            return await CONDUCTORS[script.kind](run)
        while True:
            try:
                return await loop.until_stop()
            except Waiting:
                await _while_agents_work(run)
    except Waiting:
        return Stop(Outcome.WAITING)
    except Halt as halt:
        return halt.stop


async def _while_agents_work(run: Run) -> None:
    """A gate of the session's own does not stop its agents. Returns if it is answered meanwhile."""

    def own_gates() -> set[str]:
        gates = (authority.gate_about(run, about) for about in run.session.gates)
        return {it.id for it in gates if it and not it.answer and it.opened.agent in (None, run.session.id)}

    if not (run.session.roster.open and (waiting := own_gates())):
        raise Waiting
    await run.team.until(lambda: own_gates() != waiting)


async def _warm_up(run: Run) -> None:
    """While the first request is in flight. Whatever fails here fails again, and is reported, when it is needed."""
    if run.session.settings.agent_command or run.session.script or run.depth:  # many of those never need either
        return
    await asyncio.sleep(0.01)
    with suppress(StrideError, OSError):
        await run.workspace.shell()
        if run.mode is not run.session.settings.mode:
            run.observer.notice("No sandbox works here, so each change will be asked about. See `stride doctor`.")
        elif run.session.settings.publish and run.workspace.backend is Backend.BUBBLEWRAP:
            ports = ", ".join(f"http://127.0.0.1:{port}" for port in run.session.settings.publish)
            run.observer.notice(f"The agent's servers can be opened at {ports}.")
        if run.mode is not Mode.READ_ONLY:
            await run.workspace.glance()
        import_module("longstride.policy.shell")  # most first calls are commands


class Loop:
    def __init__(self, run: Run, model: Model | None) -> None:
        self._run, self._model, self._since = run, model, time.time()
        self.handoff: list[ev.Event] = []
        """Stored with the run's end, so that a crash cannot leave a hand-off to be taken for a claim."""

    async def until_stop(self) -> Stop:
        run, session = self._run, self._run.session
        while True:
            stop = None
            if held := run.root.paused or self._ordered():
                stop = held
            elif session.pending:
                await effects.carry_out(run)
            elif unread := mail.unread(run.journal, session):
                run.append(*unread)
            elif session.roster.unheard and not (session.claim is not None and session.roster.open):
                run.append(*run.team.news())
            elif session.claim is not None and session.roster.open:
                await run.team.settle()
            elif run.wanted_mode not in (None, session.settings.mode) and session.claim is None:
                mode, run.wanted_mode = run.wanted_mode, None
                await authority.change_mode(run, mode or session.settings.mode)
            elif session.claim is not None:
                stop = outsider.judged(session, await claims.judge(run))
            elif reason := session.stuck():
                stop = Stop(Outcome.FAILED, reason)
            elif flag := session.over_budget():
                stop = out_of(flag)
            elif self._model:
                await self._step(self._model)
            else:
                await outsider.step(run)
            if stop:
                if (
                    stop.outcome is Outcome.FAILED
                    and self._model
                    and not (session.non_answers or session.over_budget() or run.depth)
                ):
                    await self._hand_off(self._model, stop)
                return stop

    def _ordered(self) -> Stop | None:
        """By the user, from another process. An agent or a todo is stopped by what is above it."""
        run = self._run
        if run.depth or run.overseer.goal:
            return None
        orders = {it.order for at, it in mail.orders(run.journal, run.session.id) if at >= self._since and not it.agent}
        return CALLED_OFF if Order.CANCEL in orders else Stop(Outcome.WAITING, "It was paused.") if orders else None

    async def _step(self, model: Model) -> None:
        if await context.make_room(self._run, model):
            return
        try:
            reply = await ask(self._run, model, self._run.session.messages, may_call=True)
        except ContextOverflow as overflow:
            await context.learn_from(self._run, model, overflow)
            return
        tools = registry.offered(Mode.AUTO)
        if (answer := final_answer(reply, tools)) is not None and not reply.cut:
            reply = msgspec.structs.replace(reply, text=self._run.secrets.mask(answer), calls=())
        sent_back = []
        if not reply.calls and reply.cut:
            sent_back = [ev.RuntimeSaid(wording.CUT, Reason.CUT)]
        elif not reply.calls and leaked_call(reply.text, tools):
            sent_back = [ev.RuntimeSaid(wording.LEAK, Reason.LEAK)]
        self._run.append(ev.Replied(reply), *sent_back)

    async def _hand_off(self, model: Model, stop: Stop) -> None:
        request = wording.HANDOFF.format(reason=stop.reason)
        with suppress(StrideError, Halt):  # the runtime's own account is a hand-off too
            await context.make_room(self._run, model, may_summarise=False)
            messages = [*self._run.session.messages, UserMessage(request)]
            reply = await ask(self._run, model, messages, may_call=False)
            unwanted = [ev.EffectEnded(call.id, wording.NOT_WANTED) for call in reply.calls]
            self.handoff = [ev.RuntimeSaid(request, Reason.HANDOFF), ev.Replied(reply), *unwanted]
