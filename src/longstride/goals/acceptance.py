"""The goal's own checks: tried before any work, and proved once the todos are done."""

import time

from msgspec import structs

from longstride.agent.claims import to_approve
from longstride.errors import UsageError
from longstride.goals import landing, rules
from longstride.goals.bench import Bench
from longstride.goals.site import Site
from longstride.journal import events as ev
from longstride.journal import goal_events as ge
from longstride.journal.records import Decision, Permission, Proof, Verdict
from longstride.journal.store import new_id
from longstride.policy.gates import load_gate, open_gate
from longstride.policy.permissions import Need
from longstride.policy.secrets import Secrets
from longstride.text import one_line, some, valid
from longstride.workspace.denials import Denial, denial
from longstride.workspace.setup import SetupFailed, usual


async def trial(site: Site, bench: Bench) -> None:
    """Raises now, while the user is still there, for what would stop the goal later."""
    goal = site.goal
    assert goal.head
    try:
        runs = await bench.try_each(goal.terms.checks, goal.head.tree) if goal.terms.checks or site.setup else []
    except SetupFailed as failure:
        raise UsageError(str(failure)) from failure
    for run in runs:
        output = site.journal.blobs.get(run.output).decode().strip()
        if run.cannot_start:
            guess = f", such as `{line}`," if (line := usual(site.place.root)) else ""
            raise UsageError(
                f"The acceptance check `{run.command}` cannot start in a checkout: "
                f"{one_line(output.rpartition(chr(10))[2], 200)}. Install what it needs, or give the goal a `setup` "
                f"command{guess} with `stride goal edit`. If the goal itself is to provide it, pass --no-trial."
            )
        if not run.passed and denial(output) is Denial.NETWORK:
            site.notice(f"`{run.command}` seems to need the network. --allow-host or --allow-local grants it.")
    if runs and all(run.passed for run in runs) and not goal.terms.every:
        site.notice("The acceptance checks pass already, so only the todos' own checks can show that work was done.")
    site.ledger.add(ge.Tried())


async def judge(site: Site, bench: Bench) -> None:
    """It needs no claim: a second runner would come to the same verdict, and only the first is stored."""
    goal = site.goal
    version, head, asked = goal.version, goal.head, goal.judged
    assert head and goal.began
    await site.bring(goal.began.start)
    gate = load_gate(site.journal, asked.gate) if asked and asked.gate else None
    if asked and gate and gate.answer and gate.answer.decision is Decision.DENY:
        said = f"The user did not approve these changes. {gate.answer.text}".strip()
        proof = structs.replace(asked.proof, verdict=Verdict.FAILING, problems=(*asked.proof.problems, said))
        site.ledger.record(lambda goal: rules.judge(goal, version, ge.Judged(proof)))
        return
    settings = site.settings(goal.terms.checks, hidden_checks=site.configured.hidden_checks, no_check=True)
    if not (settings.checks or settings.hidden_checks):
        unproven = ge.Judged(Proof(head.tree, Verdict.UNPROVEN, time.time()))
        site.ledger.record(lambda goal: rules.judge(goal, version, unproven))
        return
    approved = [path for landed in goal.landings for path in landed.approved]
    baselines = {goal.began.start.tree: approved, head.trusted: []}
    if head.trusted == head.tree != goal.began.start.tree:
        del baselines[head.trusted]
    ruling = await landing.prove(bench, head, head.tree, baselines, settings, _approvals(site))
    assert ruling.proof and ruling.scene
    proof, scene = ruling.proof, ruling.scene
    if proof.verdict is Verdict.PROVEN and scene.tree != head.tree:
        changed = some(list(map(valid, await site.git(lambda it: it.changes(head.tree, scene.tree)))))
        problem = (
            f"The acceptance checks pass only after they have changed {changed}. The files must be right as they are."
        )
        proof = structs.replace(proof, verdict=Verdict.FAILING, problems=(problem,))
    judged = ge.Judged(proof, new_id() if proof.verdict is Verdict.ALTERED else None)
    parts = await site.git(lambda it: to_approve(it, proof, scene)) if judged.gate else []
    if site.ledger.record(lambda goal: rules.judge(goal, version, judged)) and judged.gate and proof.contents:
        names = some([*proof.altered, *proof.ignored]) or "tests that ran at the start"
        question = f"The goal's acceptance checks pass only with changes to {names}. Do you approve them?"
        detail = Secrets(site.environ, [site.place.root], []).mask(valid("\n\n".join(parts)))
        permissions = (Permission(Need.TESTS, proof.contents),)
        open_gate(
            site.journal, judged.gate, ev.GateOpened("", str(site.place.root), question, permissions, detail, goal.id)
        )


def _approvals(site: Site) -> dict[str, str]:
    """The gate that approved each contents."""
    gates = (load_gate(site.journal, id) for id in site.goal.acceptance_gates)
    return {gate.opened.permissions[0].subject: gate.id for gate in gates if gate and gate.allowed}
