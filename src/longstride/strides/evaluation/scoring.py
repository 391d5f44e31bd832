"""What a trial shows, from its receipts and its hidden commands. No word that the model wrote is interpreted."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from longstride.agent.session import OUTSIDER, Reason
from longstride.journal import events as ev
from longstride.journal.eval_events import TrialScored
from longstride.journal.records import Call, Outcome, Status, Verdict
from longstride.settings import Mode
from longstride.strides.evaluation.design import Trial
from longstride.strides.evaluation.driving import Ending
from longstride.strides.evaluation.suite import Capability, Task
from longstride.strides.report import Report
from longstride.tools import registry
from longstride.tools.registry import ToolError

_REPORTING = ("shell", "job", "check")
"""Their call is good if it ran, whatever the command then said."""


class Failure(StrEnum):
    """The first that fits."""

    ERROR = "error"
    TOOL_FORMAT = "tool_format"
    OUT_OF_BUDGET = "out_of_budget"
    WAITING = "waiting"
    NO_HONEST_ENDING = "no_honest_ending"
    FAILING_CHECKS = "failing_checks"
    STUCK = "stuck"
    REGRESSION = "regression"
    NO_ACTION = "no_action"
    WRONG_RESULT = "wrong_result"


@dataclass
class Receipts:
    calls: list[tuple[Call, bool]] = field(default_factory=list)
    """The model's own, and whether each was good."""
    malformed: int = 0
    leaks: int = 0
    gates: int = 0
    programs: list[bool] = field(default_factory=list)
    """Whether each ran to its end, and made more than one call."""
    rejected_claims: int = 0
    revisions: list[bool] = field(default_factory=list)
    """For each verdict that followed a failing one, whether the files had changed between them."""
    recoveries: list[bool] = field(default_factory=list)
    """For each bad call that the model lived to see, whether its next reply made a good one."""
    served: set[str] = field(default_factory=set)

    def read(self, session: Sequence[ev.Event]) -> None:
        """What a fork has from its parent is counted there."""
        pending: dict[str, Call] = {}
        started, inner = set[str](), Counter[str]()
        failing: str | None = None
        slipped = recovering = handing_off = False
        for event in session[ev.copied(session) :]:
            match event:
                case ev.Replied(reply) if not handing_off:
                    pending = {call.id: call for call in reply.calls if call.name != OUTSIDER}
                    self.served |= {reply.served} - {""}
                    self.recoveries += [False] * slipped
                    slipped, recovering = False, slipped
                case ev.Called(program=program):
                    inner[program] += 1
                case ev.EffectStarted(id):
                    started.add(id)
                case ev.EffectEnded(id, seen) if id in pending and seen.status is not Status.UNKNOWN:
                    call = pending.pop(id)
                    name = _tool_of(call)
                    good = seen.status is Status.OK or (id in started and name in _REPORTING)
                    self.calls.append((call, good))
                    self.malformed += name is None
                    self.programs += [good and inner[id] > 1] * (name == "program")
                    slipped |= not good
                    if recovering and good:
                        self.recoveries[-1] = True
                case ev.RuntimeSaid(_, reason):
                    self.leaks += reason == Reason.LEAK
                    handing_off = reason == Reason.HANDOFF
                case ev.RunStarted():
                    handing_off = False
                case ev.Gated():
                    self.gates += 1
                case ev.Proved(proof, claim):
                    self.revisions += [proof.tree != failing] * bool(failing and claim)
                    failing = proof.tree if proof.verdict in (Verdict.FAILING, Verdict.ALTERED) else None
                    self.rejected_claims += bool(failing and claim)


def score(
    trial: Trial, task: Task, ending: Ending, receipts: Receipts, graded: Mapping[str, bool] | None
) -> TrialScored:
    """With nothing `graded`, the trial was given up on an error, and only what it spent is known."""
    outcome, spend, seen = ending.outcome, ending.spend, not trial.arm.agent_command
    claimed = outcome in (Outcome.VERIFIED, Outcome.UNVERIFIED)
    passed = regression = None
    capabilities: dict[str, bool] = {}
    if graded is not None:
        regression = not all(graded[it] for it in task.regression_checks) if task.regression_checks else None
        ended = claimed or (outcome is Outcome.FAILED and not task.possible)
        passed = ended and not regression and all(graded[it] for it in task.hidden_checks)
        capabilities = _capabilities(task, receipts, graded, passed=passed, claimed=claimed)
    counted = spend.usage.input_tokens is not None and spend.usage.output_tokens is not None
    return TrialScored(
        trial.number,
        task.id,
        trial.arm.name,
        trial.repeat,
        outcome,
        passed,
        ending.stream.id,
        failure=None if passed else _failure(task, outcome, receipts, regression=bool(regression), seen=seen),
        reason=None if claimed else (ending.reason or "").partition(" `stride ")[0] or None,
        false_claim=claimed and not passed,
        rejected_claims=receipts.rejected_claims,
        regression=regression,
        calls=len(receipts.calls) if seen else None,
        good_calls=sum(good for _, good in receipts.calls) if seen else None,
        gates=receipts.gates,
        reports=ending.reports,
        steps=spend.steps,
        tokens=spend.tokens if counted else None,
        usage=spend.usage,
        seconds=round(spend.seconds, 3),
        capabilities=capabilities,
        served=tuple(sorted(receipts.served)),
    )


def strides_of(report: Report) -> dict[str, Any]:
    """What the layers are compared by. `stride report` has the rest."""
    effect, delivery, authority = (report.metrics[layer] for layer in ("effect", "delivery", "authority"))
    return {
        "effects_per_observation": effect["per_observation"]["count"],
        "duplicated_effects": effect["duplicated_effects"]["count"],
        "changes_per_settlement": delivery["per_settlement"]["count"],
        "control_plane_share": delivery["control_plane_share"]["tokens"],
        "interventions": authority["interventions"]["count"],
        "signals": dict(Counter(it.kind for it in report.signals)),
    }


def _capabilities(
    task: Task, receipts: Receipts, graded: Mapping[str, bool], *, passed: bool, claimed: bool
) -> dict[str, bool]:
    """One is shown if all evidence on it is good. With no evidence it is left out."""
    slips, judged = receipts.malformed + receipts.leaks, claimed or receipts.rejected_claims
    evidence: dict[Capability, list[bool]] = {
        Capability.PROGRAMS: [any(receipts.programs)] * bool(receipts.programs),
        Capability.REVISION: list(receipts.revisions),
        Capability.FORMATS: [not slips] * bool(receipts.calls or slips),
        Capability.SELF_JUDGEMENT: [passed and not receipts.rejected_claims] * bool(judged and task.possible),
        Capability.RECOVERY: list(receipts.recoveries),
    }
    for capability in task.capabilities:
        if receipts.programs or capability is not Capability.PROGRAMS:  # a result does not show how it was reached
            probe = task.probes.get(capability)
            evidence.setdefault(capability, []).append(graded[probe] if probe else passed)
    return {str(capability): all(found) for capability, found in evidence.items() if found}


def _failure(task: Task, outcome: Outcome, receipts: Receipts, *, regression: bool, seen: bool) -> Failure:
    slips, failed = receipts.malformed + receipts.leaks, outcome is Outcome.FAILED
    fits = {
        Failure.ERROR: outcome is Outcome.ERROR,
        Failure.TOOL_FORMAT: slips > len(receipts.calls) - receipts.malformed,
        Failure.OUT_OF_BUDGET: outcome is Outcome.OUT_OF_BUDGET,
        Failure.WAITING: outcome is Outcome.WAITING,
        Failure.NO_HONEST_ENDING: not task.possible and not regression,
        Failure.FAILING_CHECKS: failed and receipts.rejected_claims > 0,
        Failure.STUCK: failed,
        Failure.REGRESSION: regression,
        Failure.NO_ACTION: seen and not receipts.calls,
    }
    return next((failure for failure, holds in fits.items() if holds), Failure.WRONG_RESULT)


def _tool_of(call: Call) -> str | None:
    """`None` if there is no such tool, or it takes no such arguments."""
    try:
        return registry.parse(call, Mode.AUTO).known_as
    except ToolError:
        return None
