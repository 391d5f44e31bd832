"""Keeping the conversation inside the model's window: first pointers, then a summary."""

import math
from collections.abc import Callable
from pathlib import Path

from longstride.agent import opening, pruning, wording
from longstride.agent.asking import ask
from longstride.agent.pruning import Outputs
from longstride.agent.run import Run
from longstride.errors import StrideError, UsageError
from longstride.journal import events as ev
from longstride.journal.records import Reply, Swap
from longstride.models.client import Model
from longstride.models.conversation import UserMessage
from longstride.models.faults import ContextOverflow, ModelError
from longstride.models.leaks import leaked_call
from longstride.models.tokens import tokens_in
from longstride.settings import Mode
from longstride.text import valid
from longstride.tools import registry

LONGEST_REPLY = 32_000
LEAST_ROOM = 800
"""With less than this beside what must be kept, every step would need a summary."""
_LONGEST_SUMMARY = 1500
_MOST_TRIES = 3


class Room:
    """How a window is shared out. `limit` and `window` are in the provider's tokens; the rest are estimates."""

    def __init__(self, run: Run, window: float) -> None:
        self._talk, self.window = run.session.conversation, window
        self.usable = window - min(window / 5, LONGEST_REPLY)
        self.limit = min(self.usable, self._talk.ceiling)

    @property
    def free(self) -> float:
        """What a request may hold beside what is kept word for word."""
        return max(self.limit / self._talk.scale - self._talk.floor, 1)

    @property
    def cramped(self) -> bool:
        return self.usable / self._talk.scale - self._talk.floor < LEAST_ROOM

    @property
    def recent(self) -> float:
        return min(pruning.RECENT, self.free / 4)

    @property
    def full(self) -> bool:
        return self._talk.size > self.limit

    @property
    def soon_full(self) -> bool:
        return self._talk.size > self.limit - 0.4 * self.free * self._talk.scale


async def make_room(run: Run, model: Model, *, may_summarise: bool = True) -> bool:
    """Before a request. Returns whether that took a step, after which the ceilings must be looked at again."""
    opening.catch_up(run)  # first, since it takes room too
    talk = run.session.conversation
    if not run.session.settings.compact:
        return False
    room = await _room(run, model)
    if not room.full:
        if pruning.is_worth_it(talk):
            old = [part for part in talk.parts[: pruning.recent(talk, pruning.RECENT)] if not part.lasting]
            _prune(run, lambda outputs: pruning.pointers(talk, old, outputs))
        return False
    _prune_to_fit(run, room)
    if may_summarise and room.soon_full and not room.cramped:
        try:
            if await _summarise(run, model, room, keep=room.recent):
                return True
        except ContextOverflow as overflow:
            await learn_from(run, model, overflow)
            return True
        except ModelError as error:
            if room.full:
                raise
            run.observer.notice(f"The work goes on without a summary: {error}")
            return True
    _refuse_if_hopeless(run, model, room)
    return False


async def compact(run: Run, model: Model, focus: str = "") -> None:
    """Summarise all of it now. What is larger than the window takes several requests."""
    session, talk = run.session, run.session.conversation
    done = False
    while not done:
        if flag := session.over_budget():
            raise UsageError(f"A summary is a step, and the {flag} ceiling is reached. Raise it first.")
        room = Room(run, min(await model.window(load=True), talk.window or math.inf))
        if room.full:
            _prune_to_fit(run, room)
        before = talk.parts
        try:
            if not await _summarise(run, model, room, keep=0, focus=focus):
                raise UsageError("There is nothing new to summarise.")
        except ContextOverflow as overflow:
            await learn_from(run, model, overflow)
        else:
            done = talk.parts is not before and _cut(run, room, keep=0) is None


async def learn_from(run: Run, model: Model, overflow: ContextOverflow) -> None:
    """So that the next request is smaller. Raises if this one was no smaller than the last that overflowed."""
    talk = run.session.conversation
    tokens = overflow.tokens or talk.size
    if not run.session.settings.compact:
        raise overflow
    if talk.refused and tokens >= talk.refused[-1]:
        raise ContextOverflow(f"Making room did not help. {overflow}") from overflow
    # Where the provider names no figure, the window is less than what it refused.
    window = overflow.window or max(tokens, round(2 * talk.floor * talk.scale))
    known = min(await model.window(), talk.window or math.inf)
    run.streamed.clear()
    run.append(ev.Overflowed(tokens, window if window < known else None))
    run.observer.notice("The conversation overflowed the model's window; making room")


async def _room(run: Run, model: Model) -> Room:
    session, talk = run.session, run.session.conversation
    window = await model.window_for(talk.size, answered_before=session.reply.model == model.name)
    return Room(run, min(window or 2**53, talk.window or 2**53))


def _prune_to_fit(run: Run, room: Room) -> None:
    talk = run.session.conversation
    start = pruning.recent(talk, room.recent)
    old = [part for part in talk.parts[:start] if not part.order or talk.floor > room.free]
    _prune(run, lambda outputs: pruning.pointers(talk, old, outputs))
    # The last step may be too large by itself.
    last = talk.parts[pruning.last_step(talk) :]
    if room.soon_full and sum(part.tokens for part in last if not part.order) > room.free / 2:
        own = last[:1] if last[0].tokens > room.free / 4 else []
        left = room.free / 2 - last[0].tokens * (not own)
        _prune(run, lambda outputs: pruning.pointers(talk, own, outputs) + pruning.excerpts(last[1:], left, outputs))


def _prune(run: Run, plan: Callable[[Outputs], list[Swap]]) -> None:
    outputs = Outputs(run.session.effects)
    if swaps := plan(outputs):
        _save(run, outputs)
        run.append(ev.Pruned(tuple(swaps), outputs.last, run.session.context_tokens))


def _cut(run: Run, room: Room, *, keep: float) -> int | None:
    talk = run.session.conversation
    most = math.inf if not room.full else room.limit / talk.scale
    return pruning.summary_cut(talk, keep=keep, most=most, pending=bool(run.session.pending))


async def _summarise(run: Run, model: Model, room: Room, *, keep: float, focus: str = "") -> bool:
    """Returns whether there was anything to summarise. A reply that is no summary is charged, and changes nothing."""
    session, talk = run.session, run.session.conversation
    if (cut := _cut(run, room, keep=keep)) is None:
        return False
    most = max(room.usable / talk.scale - talk.floor, LEAST_ROOM) / 2
    request = (Path(__file__).parent / "prompts/summary.md").read_text(encoding="utf-8").strip()
    request = request.format(words=min(int(most / 40) * 10, _LONGEST_SUMMARY))
    request += wording.FOCUS.format(focus=run.secrets.mask(valid(focus))) * bool(focus.strip())
    messages, tries = talk.messages[:cut], session.failed_summaries % _MOST_TRIES
    try:
        # Some servers ignore the tool choice, so later tries offer no tools.
        reply = await ask(run, model, [*messages, UserMessage(request)], may_call=False, shown=False, tools=not tries)
    except ContextOverflow as overflow:
        overflow.tokens = min(talk.size, round((talk.total - sum(it.tokens for it in talk.parts[cut:])) * talk.scale))
        raise
    if fault := _fault(reply, most):
        run.append(ev.Compacted(reply, tokens=talk.size))
        if tries == _MOST_TRIES - 1:
            raise ModelError(
                f"{model.name} keeps writing no usable summary ({fault}), so the conversation is as it was. "
                "Try again, or pass another --model."
            )
        return True
    outputs = Outputs(session.effects)
    output = outputs.save(pruning.transcript(messages[talk.head :]))
    jobs = {id: job.command for id, job in run.workspace.jobs.items() if job.exit_code is None or not job.silent}
    note = wording.summarised(output, session.settings, jobs, session.checklist)
    _save(run, outputs)
    kept = talk.parts[cut].id if cut < len(talk.parts) else None
    run.append(ev.Compacted(reply, valid(run.secrets.mask(note)), kept, outputs.last, talk.size))
    return True


def _fault(reply: Reply, most: float) -> str | None:
    if reply.calls or leaked_call(reply.text, registry.offered(Mode.AUTO)):
        return "it called a tool"
    if reply.cut or tokens_in(reply.text) > most:
        return "it was too long"
    return None if reply.text.strip() else "it was empty"


def _refuse_if_hopeless(run: Run, model: Model, room: Room) -> None:
    """The estimate errs high, so in doubt a provider that reports an overflow may judge."""
    talk = run.session.conversation
    if talk.size <= room.window:
        return
    if model.cuts_silently or talk.overhead + len(pruning.transcript(talk.messages).encode()) / 4 > room.window:
        raise StrideError(
            f"The conversation does not fit the context window of {model.name} ({room.window:,} tokens), and no "
            f"summary can help: about {round(talk.floor * talk.scale):,} tokens are the tools, the project's rules and "
            f"your own messages, which are kept word for word. {model.more_room}"
        )


def _save(run: Run, outputs: Outputs) -> None:
    """Before the event that names them. After a crash between the two, their numbers are given out again."""
    for number, content in outputs.files.items():
        data = valid(content).encode() if isinstance(content, str) else run.journal.blobs.get(content.blob)
        (run.workspace.outputs / str(number)).write_bytes(data)
