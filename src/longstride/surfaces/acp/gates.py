"""Putting a gate or a plan before the editor's user."""

import asyncio
from typing import TYPE_CHECKING, Any

from acp import RequestError
from acp import schema as acp
from pydantic import ValidationError

from longstride.journal.events import GateAnswered
from longstride.journal.records import Decision
from longstride.policy.gates import Gate, load_gate, understand
from longstride.settings import Mode
from longstride.surfaces import talk
from longstride.surfaces.acp import calls
from longstride.text import inert, one_line

if TYPE_CHECKING:
    from longstride.surfaces.acp.thread import Thread

_KINDS: dict[str, acp.PermissionOptionKind] = {"allow": "allow_once", "deny": "reject_once"}
_NO_ANSWER = (RequestError, ValidationError, ConnectionError)


async def answer(thread: "Thread", gate: Gate) -> GateAnswered | None:
    """`None` leaves it open, unless another process has answered it, which the run then finds in the journal."""
    if not (gate.choices or thread.editor.takes_forms):
        return None
    call = _call_of(thread, gate)
    id = call or thread.telling.show(one_line(gate.opened.question, 200), "other", "pending", [])
    asking = asyncio.ensure_future((_approval if gate.choices else _question)(thread, gate, id))
    watching = asyncio.ensure_future(talk.answered_elsewhere(thread.sitting.journal, gate))
    try:
        await asyncio.wait([asking, watching], return_when=asyncio.FIRST_COMPLETED)
    finally:
        asking.cancel()
        watching.cancel()
    said = asking.result() if asking.done() else None
    given = (said and understand(gate, said)) or None
    stands = (load_gate(thread.sitting.journal, gate.id) or gate).answer
    if stands and not given:
        thread.telling.note(f"That was answered elsewhere: {stands.decision}.")
    if not call:
        allowed = (final := stands or given) and final.decision not in (Decision.DENY, Decision.WITHDRAWN)
        thread.telling.update(id, status="completed" if allowed else "failed")
    return given


async def review_plan(thread: "Thread", plan: str) -> Mode | None:
    """The mode to carry it out in."""
    modes = talk.after_a_plan(thread.mode_before_plan)
    options = [
        *(
            acp.PermissionOption(option_id=it, name=f"Approve, and go on in {it} mode", kind="allow_once")
            for it in modes
        ),
        acp.PermissionOption(option_id="keep", name="Keep planning", kind="reject_once"),
    ]
    id = thread.telling.show("Go on with this plan?", "switch_mode", "pending", [calls.said(plan)])
    said = await _picked(thread, id, options)
    thread.telling.update(id, status="completed" if said in modes else "failed")
    return Mode(said) if said in modes else None


def _call_of(thread: "Thread", gate: Gate) -> str | None:
    """An agent's call, a program's and changed tests have none that the editor knows."""
    abouts = (about for about, id in thread.sitting.session.gates.items() if id == gate.id)
    return next((about for about in abouts if about in thread.telling.open), None)


async def _approval(thread: "Thread", gate: Gate, id: str) -> str | None:
    options = [
        acp.PermissionOption(
            option_id=word,
            name=label if word in _KINDS else inert(f"{label}: {one_line(meaning, 200)}"),
            kind=_KINDS.get(word, "allow_always"),
        )
        for word, label, meaning in talk.offers(gate, thread.sitting.settings.mode)
    ]
    start, question, detail = thread.telling.open[id], gate.opened.question, gate.opened.detail
    content = calls.verbatim(question, len(question))
    if start.kind == "edit" and start.locations:
        content += calls.proposed(start.locations[0].path, detail)
    else:
        content += calls.verbatim(detail, len(detail))
    return await _picked(thread, id, options, content=content)


async def _picked(thread: "Thread", id: str, options: list[acp.PermissionOption], **more: Any) -> str | None:
    start = thread.telling.open[id]
    known = {name: getattr(start, name) for name in ("title", "kind", "locations", "raw_input", "content")}
    try:
        await thread.editor.flush()
        call = acp.ToolCallUpdate(tool_call_id=id, status="pending", **known | more)
        outcome = (await thread.editor.connection.request_permission(thread.id, call, options)).outcome
    except _NO_ANSWER:
        return None
    if not isinstance(outcome, acp.AllowedOutcome):  # an editor says so only when it cancels the turn
        thread.interrupt()
        return None
    return outcome.option_id if any(it.option_id == outcome.option_id for it in options) else None


async def _question(thread: "Thread", gate: Gate, id: str) -> str | None:
    field = acp.ElicitationStringPropertySchema(title="Your answer")
    form = acp.ElicitationSchema(properties={"answer": field}, required=["answer"])
    mode = acp.ElicitationFormSessionMode(session_id=thread.id, tool_call_id=id, requested_schema=form)
    try:
        await thread.editor.flush()
        response = await thread.editor.connection.create_elicitation(inert(gate.opened.question), mode)
    except _NO_ANSWER:
        return None
    given = (response.content or {}).get("answer") if isinstance(response, acp.AcceptElicitationResponse) else None
    return given.strip() if isinstance(given, str) else None
