"""Where the policy meets a run: what it cannot allow goes to the user, as a gate."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

from longstride.agent import wording
from longstride.agent.overseer import Waiting
from longstride.agent.run import Run
from longstride.agent.session import Reason
from longstride.journal import events as ev
from longstride.journal.records import Decision, Observation, Permission, Status
from longstride.journal.store import Conflict, new_id
from longstride.policy import permissions as rules
from longstride.policy import scripts
from longstride.policy.gates import BY_A_HOOK, Gate, answer_gate, load_gate, open_gate
from longstride.policy.hosts import REGISTRIES, registries
from longstride.settings import Mode, Moment
from longstride.text import clip, some
from longstride.tools.changes import LONGEST_DIFF

ENDED = "The session has ended."
_SCOPES = {Decision.ONCE: "once", Decision.SESSION: "for this session", Decision.ALWAYS: "from now on"}


class Admission(Struct, frozen=True):
    answer: str = ""
    note: str = ""
    """What the user decided, for the model."""


async def admit(run: Run, call: str, action: rules.Action, *parts: rules.Action) -> Admission | Observation:
    """An observation is the reason why the call does not run. One gate covers all of its `parts`."""
    if isinstance(action, rules.Asking):
        gate = await answered(run, call, action.question, afresh=_was_called_off(gate_about(run, call)))
        assert gate.answer
        if gate.answer.decision is Decision.DENY:
            return wording.denied(gate.answer.text)
        return wording.OVERTAKEN if gate.answer.decision is Decision.WITHDRAWN else Admission(answer=gate.answer.text)
    note = ""
    while True:
        needs: list[Permission] = []
        for it in (action, *parts):
            own = rules.needs(it, run.mode, sandboxed=run.workspace.confines)
            if isinstance(own, rules.Refusal):
                run.append(ev.Refused(call, own.reason))
                return Observation(Status.NOT_RUN, own.reason)
            needs += own
        earlier = None if _was_called_off(earlier := gate_about(run, call)) else earlier
        if earlier and earlier.answer and earlier.answer.decision is Decision.DENY:
            return wording.denied(earlier.answer.text)
        if earlier and earlier.answer and earlier.answer.decision is Decision.WITHDRAWN:
            return wording.OVERTAKEN
        missing = lacking(run, needs)
        # An approval is of the action as it was shown, which a link or a glob may since have changed.
        if earlier and earlier.answer and earlier.allowed and set(missing) <= set(earlier.opened.permissions):
            missing = ()
            note = f"The user allowed this {_SCOPES[earlier.answer.decision]}."
        if not missing:
            if earlier and not earlier.answer:
                answer_gate(run.journal, earlier, ev.GateAnswered(Decision.ONCE, "by a later setting or grant"))
            return Admission(note=note)
        changed_mode = earlier and earlier.answer and earlier.answer.decision is Decision.MODE
        if earlier and earlier.answer and changed_mode and earlier.answer.text != run.session.settings.mode:
            await change_mode(run, Mode(earlier.answer.text))
            note = f"The user changed the mode to {earlier.answer.text}."
            continue
        question = _of_many(parts, missing) if parts else _question(run, action, missing)
        await answered(run, call, *question, permissions=missing, afresh=True)


def _was_called_off(gate: Gate | None) -> bool:
    """It left the inbox with no word on the matter, so a run that is resumed asks again."""
    return bool(gate and gate.answer and gate.answer.decision is Decision.WITHDRAWN and gate.answer.text == ENDED)


def lacking(run: Run, needs: list[Permission]) -> tuple[Permission, ...]:
    if not needs:
        return ()
    hosts = [Permission(rules.Need.HOST, host) for host in run.session.settings.allow_hosts]
    grants = hosts + run.granted()
    return tuple(need for need in needs if not rules.covered(need, grants))


def gate_about(run: Run, about: str) -> Gate | None:
    return load_gate(run.journal, run.session.gates[about]) if about in run.session.gates else None


def approvals(run: Run) -> dict[str, str]:
    """The gate that approved each call or contents."""
    gates = {about: gate_about(run, about) for about in run.session.gates}
    return {about: gate.id for about, gate in gates.items() if gate and gate.allowed}


async def answered(
    run: Run,
    about: str,
    question: str,
    detail: str = "",
    *,
    permissions: tuple[Permission, ...] = (),
    afresh: bool = False,
) -> Gate:
    """The gate about a call or some contents, once it has its answer. With `afresh`, an old answer does not count."""
    gate = gate_about(run, about)
    if gate and gate.answer and not gate.allowed and not run.session.call(about):
        # The same contents can come up again, and a no from before the user's latest message need not still hold.
        afresh |= gate.answer.decision is Decision.WITHDRAWN or gate.id in run.session.earlier_gates
    if gate is None or (gate.answer and afresh):
        # The session names the gate first. After a crash between the two, no orphan waits in the inbox.
        run.append(ev.Gated(id := new_id(), about))
        mask, root = run.secrets.mask, str(run.workspace.place.project)
        top, agent = run.lineage[0], run.session.id if run.depth else None
        opened = ev.GateOpened(top, root, mask(question), permissions, mask(detail), run.overseer.goal, agent)
        gate = await _put_to_hooks(run, open_gate(run.journal, id, opened))
    if not gate.answer and (answer := await run.ask(gate)):
        try:
            answer_gate(run.journal, gate, answer)
        except Conflict:
            run.observer.notice("This gate was answered elsewhere first, and that answer stands.")
    if not (gate := load_gate(run.journal, gate.id)) or not gate.answer:
        raise Waiting
    return gate


async def _put_to_hooks(run: Run, gate: Gate) -> Gate:
    """A hook can say no, and nothing else."""
    hooks, opened = run.toolbox.hooks, gate.opened
    if not (matching := hooks.matching("gate")):
        return gate
    fields = {"gate": gate.id, "question": opened.question, "detail": opened.detail, "answers": list(gate.choices)}
    if (reason := await hooks.fire(matching, fields)) is not None:
        with suppress(Conflict):
            answer_gate(run.journal, gate, ev.GateAnswered(Decision.DENY, f"{BY_A_HOOK} {reason}"))
    return load_gate(run.journal, gate.id) or gate


async def hooks_allow(run: Run, moment: Moment, about: str, fields: dict[str, Any], tool: str = "") -> str | None:
    """Runs the hooks that can block, and returns the reason if one does.

    To skip one whose script has changed would let the agent switch it off, so the user is asked.
    """
    hooks = run.toolbox.hooks
    if not (matching := hooks.matching(moment, tool)):
        return None
    admission = await admit(run, f"hooks of {about}", rules.Vouching(hooks.unvouched(matching)))
    if isinstance(admission, Observation):
        return f"Its script has changed, and the user has not approved that. {admission.body}".strip()
    return await hooks.fire(matching, fields, vouched=True)


def withdraw(run: Run, about: str, why: str) -> None:
    """Close a gate that the user has overtaken. It grants nothing."""
    if (gate := gate_about(run, about)) and not gate.answer:
        answer_gate(run.journal, gate, ev.GateAnswered(Decision.WITHDRAWN, why))


async def change_mode(run: Run, mode: Mode) -> None:
    """Its agents follow before their next call."""
    before = run.session.settings
    settings = msgspec.structs.replace(before, mode=mode)
    run.append(ev.SettingsChanged(settings), ev.RuntimeSaid(wording.new_terms(settings), Reason.NOTE))
    if Mode.READ_ONLY in (mode, before.mode):
        await run.workspace.configure(settings)


def _of_many(parts: tuple[rules.Action, ...], missing: tuple[Permission, ...]) -> tuple[str, str]:
    diffs = (part.diff() for part in parts if isinstance(part, rules.Writing))
    return f"May the agent {some(list(map(rules.describe, missing)), 4)}?", clip("\n".join(diffs), LONGEST_DIFF)


def _question(run: Run, action: rules.Action, missing: tuple[Permission, ...]) -> tuple[str, str]:
    question = f"May the agent {' and '.join(map(rules.describe, missing))}?"
    if isinstance(action, rules.Writing):
        return question, action.diff()
    if isinstance(action, rules.Calling):
        return question, action.arguments
    if isinstance(action, rules.Conducting):
        return f"{question} Its agents spend this session's budget, and have its authority.", action.shown
    if isinstance(action, rules.Browsing):
        return f"{question} {action.wish}", action.detail
    if isinstance(action, rules.Fetching):
        return f"{question} It wants to read {action.what}", ""
    if isinstance(action, rules.Vouching):
        names = " and ".join(map(scripts.name_in, missing))
        question = f"May your hooks run {names}? You have not trusted this content, which the agent may have written."
        return question, "\n\n".join(scripts.shown(need, run.workspace.place) for need in missing)
    if isinstance(action, rules.Running):
        if missing[0].kind == rules.Need.HOST:
            question += f" It wants to run `{action.command}`."
        question += f" It {action.reading.hazard}." if action.reading.hazard else ""
        question += f" Its reason: {action.outside}" if action.outside else ""
        if any(need.subject == REGISTRIES for need in missing):
            return question, "They are: " + ", ".join(registries(run.workspace.place.root, run.workspace.environ))
    return question, ""
