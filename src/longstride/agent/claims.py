"""What follows from the model's claim that the work is done."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from longstride.agent import authority, stalls, wording
from longstride.agent.run import Run
from longstride.agent.session import Reason
from longstride.journal import events as ev
from longstride.journal.records import Outcome, Permission, Proof, Verdict
from longstride.policy.permissions import Need
from longstride.text import clip, some, valid

if TYPE_CHECKING:
    from longstride.proof.scene import Scene

_LONGEST_DIFF = 200_000


@dataclass(frozen=True)
class Stop:
    outcome: Outcome
    reason: str | None = None


async def run_checks(run: Run) -> Proof:
    await run.snapshot()
    return (await run.prove(run.session.work, {}, claim=False))[0]


async def judge(run: Run) -> Stop | None:
    """`None` if the work goes on."""
    session, settings, workspace = run.session, run.session.settings, run.workspace
    if not (settings.checks or settings.hidden_checks) and (settings.no_check or not session.baseline):
        return Stop(Outcome.UNVERIFIED)
    await run.snapshot()
    gates = {about: authority.gate_about(run, about) for about in session.gates}
    approvals = {about: gate.id for about, gate in gates.items() if gate and gate.allowed}
    proof, scene = await run.prove(session.work, approvals, claim=True)
    problems = "\n\n".join(proof.problems)
    if proof.verdict in (Verdict.PROVEN, Verdict.UNPROVEN):
        if not workspace.idle:  # a job has had a moment to change the files since
            await workspace.end_commands()
            if await run.snapshot() != proof.tree:
                return None
        return Stop(Outcome.VERIFIED if proof.verdict is Verdict.PROVEN else Outcome.UNVERIFIED)
    if proof.verdict is Verdict.CANNOT_RUN:
        return Stop(Outcome.ERROR, f"{problems} Then `stride resume` goes on.")
    text = wording.NOT_DONE.format(problems=problems)
    if proof.verdict is Verdict.ALTERED:
        if not session.told_of_alterations:
            run.append(ev.RuntimeSaid(wording.ALTERED.format(problems=problems), Reason.ALTERED))
            return None
        answer = await _ask_about(run, proof, scene)
        if answer is None:
            return None
        text = wording.DENIED_TESTS.format(reason=answer and f" ({answer})", problems=problems)
    failed = session.failed_claims[proof.tree] + 1
    if failed >= stalls.MOST_FAILED_CLAIMS:
        return Stop(Outcome.FAILED, f"The agent claimed {failed} times to be done, and the checks still fail.")
    run.append(
        ev.RuntimeSaid(text + wording.LAST_CLAIM * (failed == stalls.MOST_FAILED_CLAIMS - 1), Reason.FAILED_CLAIM)
    )
    return None


async def _ask_about(run: Run, proof: Proof, scene: "Scene") -> str | None:
    """The user's reason for a denial, or `None` if they approve."""
    assert proof.contents
    for about in run.session.gates.keys() - {proof.contents}:
        authority.withdraw(run, about, "The files have changed since.")
    names = [*proof.altered, *proof.ignored]
    question = (
        f"The checks pass only with changes to {some(names)}. Do you approve them?"
        if names
        else "The checks pass, but tests that ran at the start no longer do. Do you approve that?"
    )
    diff = valid(run.workspace.snapshots.patch(scene.shown, scene.tree, binary=False).decode(errors="replace"))
    parts = [
        f"The agent says: {run.session.claim}",
        *(clip(it, 1500) for it in proof.problems),
        clip(diff, _LONGEST_DIFF),
    ]
    permissions = (Permission(Need.TESTS, proof.contents),)
    gate = await authority.answered(run, proof.contents, question, "\n\n".join(parts).strip(), permissions=permissions)
    assert gate.answer
    return None if gate.allowed else gate.answer.text
