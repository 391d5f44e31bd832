"""One request to the model, for a step, a summary or a hand-off."""

from collections.abc import Sequence

import msgspec

from longstride.agent import drift
from longstride.agent.run import Run
from longstride.journal.records import Reply
from longstride.models.client import Model
from longstride.models.conversation import Message, Prompt
from longstride.tools import registry


async def ask(
    run: Run, model: Model, messages: Sequence[Message], *, may_call: bool, shown: bool = True, tools: bool = True
) -> Reply:
    """`shown` streams its text to the user."""
    session = run.session
    run.before_step()

    def streams(delta: str) -> None:
        run.observer.began()
        if shown and delta:
            run.streamed.append(delta)
            run.observer.text(delta)

    def thinks(delta: str) -> None:
        if shown:
            run.observer.thought(delta)

    def retries(notice: str) -> None:
        run.streamed.clear()
        run.observer.notice(notice)

    prompt = Prompt(
        session.started.system,
        registry.specs(session.settings.mode, programs=registry.has_programs(session.settings)) if tools else [],
        messages,
        session.id,
        run.journal.blobs.get,
        may_call,
        session.conversation.call_ids,
    )
    run.observer.busy("thinking" if shown else "summarising")
    reply = await model.reply(prompt, on_text=streams, on_retry=retries, on_thought=thinks)
    run.observer.began()
    run.streamed.clear()
    for key in model.secrets:
        run.secrets.consider("API_KEY", key, secret=True)
    drift.watch(run, reply)
    return msgspec.structs.replace(reply, text=run.secrets.mask(reply.text))
