"""What follows from the model's claim that the work is done."""

from typing import TYPE_CHECKING

from longstride.agent import authority, hooks, stalls, wording
from longstride.agent.overseer import Stop
from longstride.agent.run import Run
from longstride.agent.session import Reason
from longstride.journal import events as ev
from longstride.journal.records import Outcome, Permission, Proof, Variant, Verdict
from longstride.journal.store import Kind
from longstride.policy.permissions import Need
from longstride.text import clip, one_line, some, valid
from longstride.workspace.snapshots import Snapshots

if TYPE_CHECKING:
    from longstride.proof.scene import Scene

_LONGEST_DIFF = 200_000
SLOW_GUARD = 30


async def judge(run: Run) -> Stop | None:
    """`None` if the work goes on."""
    if objection := run.overseer.objection(run.session.claim or ""):
        run.append(ev.RuntimeSaid(objection, Reason.FORM))
        return None
    stop = await _by_proof(run)
    if not stop or stop.outcome not in (Outcome.VERIFIED, Outcome.UNVERIFIED):
        return stop
    # A goal's todo or an agent's task is not the end of the work, and a plan is not work yet.
    if not run.toolbox.hooks.matching("stop") or run.overseer.judges or run.depth or run.session.settings.plan:
        return stop
    session, blocks = run.session, _blocks(run)
    fields = {"outcome": stop.outcome, "answer": session.claim, "stop_hook_active": blocks > 0}
    if (reason := await authority.hooks_allow(run, "stop", f"step {session.steps}", fields)) is None:
        # A hook may have changed the files, and a proof dies with its tree.
        stale = stop.outcome is Outcome.VERIFIED and session.proof and await run.snapshot() != session.proof.tree
        return await _by_proof(run) if stale else stop
    if blocks >= hooks.MOST_BLOCKS:
        return Stop(
            Outcome.FAILED, f"A stop hook sent the work back {blocks} times, and still says: {one_line(reason)}"
        )
    run.append(ev.RuntimeSaid(hooks.NOT_DONE.format(reason=reason), Reason.HOOK))
    return None


def _blocks(run: Run) -> int:
    """How often stop hooks have sent the work back since the user last spoke, or resumed a failed run."""
    blocks = 0
    for _, event in run.journal.read(run.session.id, ev.RuntimeSaid, ev.UserSaid, ev.RunEnded):
        match event:
            case ev.RuntimeSaid(_, Reason.HOOK):
                blocks += 1
            case ev.UserSaid() | ev.RunEnded(Outcome.FAILED):
                blocks = 0
    return blocks


async def _by_proof(run: Run) -> Stop | None:
    session, workspace, overseen = run.session, run.workspace, run.overseer.judges
    scene: Scene | None
    if overseen:
        proof, scene = await run.overseer.prove(run, authority.approvals(run))
        run.append(ev.Proved(proof))
    elif stop := _without_proof(run):
        return stop
    else:
        await run.snapshot()
        proof, scene = await run.prove(session.work, authority.approvals(run), claim=True)
    problems = "\n\n".join(proof.problems)
    if proof.stands:
        if not (workspace.idle or overseen):  # a job has had a moment to change the files since
            if not run.attended:
                await workspace.end_commands()
            if await run.snapshot() != proof.tree:
                await workspace.end_commands()
                return None
        return Stop(Outcome.VERIFIED if proof.verdict is Verdict.PROVEN else Outcome.UNVERIFIED)
    if proof.verdict is Verdict.CANNOT_RUN:
        return Stop(Outcome.ERROR, f"{problems} Then `stride resume` goes on.")
    text = wording.NOT_DONE.format(problems=problems)
    if proof.verdict is Verdict.ALTERED:
        if not session.told_of_alterations:
            run.append(ev.RuntimeSaid(wording.ALTERED.format(problems=problems), Reason.ALTERED))
            return None
        assert scene
        answer = await ask_about(run, proof, scene)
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


def _without_proof(run: Run) -> Stop | None:
    """There is nothing to check; or a person is waiting, and did not ask for it."""
    session, settings = run.session, run.session.settings
    declared = settings.checks or settings.hidden_checks
    if settings.plan or (not declared and (settings.no_check or not session.baseline)):
        return Stop(Outcome.UNVERIFIED)
    if run.attended and not run.insists and len(session.spans) == session.settled_spans:
        return Stop(Outcome.UNVERIFIED)
    if run.attended and not declared and (seconds := _last_guard(run)) > SLOW_GUARD:
        return Stop(Outcome.UNVERIFIED, f"The tests last took {seconds:.0f} s, so they were not run. /check runs them.")
    return None


def _last_guard(run: Run) -> float:
    """How long the project's own tests took when a recent session ran them."""
    for stream in run.journal.streams(Kind.SESSION, run.workspace.place.root)[:20]:
        match run.journal.last(stream.id, ev.Proved):
            case (_, ev.Proved(proof)) if proof.guard and proof.runs:
                return sum(it.seconds for it in proof.runs if it.variant is Variant.CURRENT)
    return 0


def to_approve(snapshots: Snapshots, proof: Proof, scene: "Scene") -> list[str]:
    """What a person is shown of changed tests: why they matter, and the diff."""
    diff = valid(snapshots.patch(scene.shown, scene.tree, binary=False).decode(errors="replace"))
    return [*(clip(it, 1500) for it in proof.problems), clip(diff, _LONGEST_DIFF)]


async def ask_about(run: Run, proof: Proof, scene: "Scene") -> str | None:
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
    parts = [
        f"The agent says: {run.session.claim}" * bool(run.session.claim),
        *to_approve(run.workspace.snapshots, proof, scene),
    ]
    permissions = (Permission(Need.TESTS, proof.contents),)
    gate = await authority.answered(run, proof.contents, question, "\n\n".join(parts).strip(), permissions=permissions)
    assert gate.answer
    return None if gate.allowed else gate.answer.text
