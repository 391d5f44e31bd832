"""How a run came out, in the form that scripts rely on."""

from dataclasses import dataclass, field
from typing import Any

from longstride.agent.session import Session
from longstride.journal.events import RunEnded
from longstride.journal.records import Outcome, Proof, Usage, Variant
from longstride.policy.gates import Gate

EXIT_CODES = {
    Outcome.VERIFIED: 0,
    Outcome.UNVERIFIED: 0,
    Outcome.FAILED: 1,
    Outcome.WAITING: 3,
    Outcome.OUT_OF_BUDGET: 4,
    Outcome.ERROR: 5,
    Outcome.CANCELLED: 130,
}


@dataclass(frozen=True)
class Result:
    """The fields of the `--json` result line. What is not known is `None`."""

    session: str
    outcome: Outcome
    exit_code: int
    answer: str | None
    reason: str | None
    handoff: str | None
    changed: list[str]
    checks: list[dict[str, Any]]
    steps: int
    usage: dict[str, float | None]
    proof: dict[str, Any] | None
    gates: list[dict[str, Any]] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


def result_of(session: Session, ended: RunEnded, gates: list[Gate]) -> Result:
    settings, proof = session.settings, session.proof
    if proof and ended.tree not in (None, proof.tree):
        proof = None  # it died when the tree changed
    runs = {(run.command, run.hidden): run for run in (proof.runs if proof else ()) if run.variant is Variant.CURRENT}
    declared = [(check.command, False) for check in settings.checks]
    declared += [(check.command, True) for check in settings.hidden_checks]
    checks = []
    for command, hidden in dict.fromkeys([*declared, *runs]):
        run = runs.get((command, hidden))
        checks.append(
            {
                "command": command,
                "passed": run and run.passed,
                "hidden": hidden,
                "flaky": run and run.flaky,
                "exit_code": run and run.exit_code,
                "seconds": run and run.seconds,
                "tests": {str(status): number for status, number in run.counts.items()} if run and run.tests else None,
            }
        )
    strict = ended.outcome is Outcome.UNVERIFIED and settings.require_verified
    return Result(
        session.id,
        ended.outcome,
        1 if strict else EXIT_CODES[ended.outcome],
        ended.answer,
        ended.reason,
        ended.handoff,
        list(ended.changed),
        checks,
        session.all_steps,
        {name: getattr(session.usage, name) for name in Usage.__struct_fields__},
        _proof(proof) if proof else None,
        [gate.fields for gate in gates],
        list(ended.left_out),
    )


def _proof(proof: Proof) -> dict[str, Any]:
    lists = ("problems", "fixed", "old_failures", "altered", "ignored", "uncovered")
    runs = [
        {
            "command": run.command,
            "on": str(run.variant),
            "tree": run.tree,
            "passed": run.passed,
            "exit_code": run.exit_code,
            **({"machine": run.machine} if run.machine else {}),
        }
        for run in proof.runs
    ]
    return {name: getattr(proof, name) for name in ("tree", "guard", "passed_at_start", "approved_by")} | {
        "runs": runs,
        **{name: list(getattr(proof, name)) for name in lists},
    }
