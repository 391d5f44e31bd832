"""Putting a gate or a plan before the user."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from longstride.errors import UsageError
from longstride.journal.events import GateAnswered
from longstride.journal.records import Decision
from longstride.policy.gates import Gate, understand
from longstride.surfaces import talk
from longstride.surfaces.tui.menu import Option, Question, Typed

if TYPE_CHECKING:
    from longstride.surfaces.tui.desk import Desk

_EDITED = "I have edited the plan. Carry out this version:\n\n{plan}"


async def answer(desk: "Desk", gate: Gate, *, may_be_left: bool = False, modes: bool = True) -> GateAnswered | None:
    """`None` if another process answered it first, which the run then finds in the journal."""
    options = [Option(*it) for it in talk.offers(gate, desk.sitting.settings.mode if modes else None)]
    question = Question(options=options, typed="Or say what to do instead" if options else "Your answer", guarded=True)

    async def watch() -> None:
        await talk.answered_elsewhere(desk.journal, gate)
        question.settle(None)

    watching, block = desk.spawn(watch()), desk.story.gates.get(gate.id)
    if block:
        desk.story.blocks.remove(block)  # after a resume, other things have been said since
        desk.add(block)
    desk.app.feed.to_end()
    try:
        said = await desk.app.ask(question, dismiss=None if may_be_left else desk.interrupt)
    finally:
        watching.cancel()
        if block:
            asyncio.get_running_loop().call_soon(block.changed)  # by then the run has stored the answer
    if said is None:
        return None
    with suppress(UsageError):
        if (understood := understand(gate, said)).decision is not Decision.DENY or not understood.text:
            return understood
    return understand(gate, f"deny {said.removeprefix('deny ')}")  # whole: "no need" does not mean "need"


async def review_plan(desk: "Desk", plan: str) -> None:
    modes = talk.after_a_plan(desk.mode_before_plan)
    desk.app.call_user("The plan is ready.", urgent=True)
    final = plan
    while True:
        options = [
            *(Option(mode, f"Approve, and go on in {mode} mode") for mode in modes),
            Option("edit", "Edit the plan"),
            Option("keep", "Keep planning"),
        ]
        title = "Go on with this plan?" if final == plan else "Go on with the plan as you edited it?"
        said = await desk.app.ask(Question(title, options, typed="Or say what to change", guarded=final == plan))
        if isinstance(said, Typed):
            return desk.send(said if final == plan else f"{said}\n\nI have edited the plan so far:\n\n{final}")
        if said is None or said == "keep":
            return None if final == plan else desk.app.give_back(final)
        if said != "edit":
            desk.set_mode(said)
            return desk.send(talk.APPROVED if final == plan else _EDITED.format(plan=final))
        final = await edited(desk, final) or final
        final = plan if final.strip() == plan.strip() else final


async def edited(desk: "Desk", plan: str) -> str:
    """Empty if the user gave that up."""
    hint = "Edit the plan. Enter ends, ctrl+j adds a line, ctrl+g opens your editor."
    return await desk.app.ask(Question(hint, typed="The plan", initial=plan)) or ""


def is_approval(message: str) -> bool:
    return message == talk.APPROVED or message.startswith(_EDITED.format(plan=""))
