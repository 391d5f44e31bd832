"""What an evaluation shows, in the form that scripts rely on. What is not known is `None`."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any

from msgspec import structs

from longstride.journal.eval_events import Arm, EvaluationBegan, TrialScored
from longstride.journal.records import Usage
from longstride.settings import CEILINGS
from longstride.strides.evaluation import design
from longstride.strides.evaluation.ledger import Evaluation
from longstride.strides.evaluation.suite import Capability

_Z = 1.96


def plan(began: EvaluationBegan) -> dict[str, Any]:
    return {
        "model": began.settings.model,
        "effort": began.settings.effort,
        "tool_version": began.tools,
        "release": began.release,
        "suite": began.suite,
        "repeats": began.repeats,
        "budget": {name: getattr(began.settings, name) for name in CEILINGS},
        "planned": design.size(began),
    }


def in_brief(evaluation: Evaluation) -> dict[str, Any]:
    trials = evaluation.scored.values()
    return {
        "evaluation": evaluation.id,
        "started": evaluation.at,
        **plan(evaluation.began),
        "done": len(trials),
        "served": list(evaluation.served),
        "caveats": evaluation.caveats,
        "arms": [
            {"arm": arm.name, "passed": share(it.passed for it in trials if it.arm == arm.name)}
            for arm in evaluation.began.arms
        ],
    }


def of(evaluation: Evaluation) -> dict[str, Any]:
    began, trials = evaluation.began, sorted(evaluation.scored.values(), key=lambda it: it.number)
    classes = {task.id: task.work_class for task in began.tasks}
    return in_brief(evaluation) | {
        "tasks": [structs.asdict(task) for task in began.tasks],
        "arms": [_arm(arm, [it for it in trials if it.arm == arm.name], classes) for arm in began.arms],
        "comparisons": [
            _comparison(evaluation, one, other, layer)
            for one, other in combinations(began.arms, 2)
            if (layer := design.difference(one, other))
        ],
        "trials": [trial_fields(trial) for trial in trials],
    }


def trial_fields(trial: TrialScored) -> dict[str, Any]:
    capabilities = {str(name): trial.capabilities.get(name) for name in Capability}
    return structs.asdict(trial) | {"usage": structs.asdict(trial.usage), "capabilities": capabilities}


def share(results: Iterable[bool | None]) -> dict[str, Any]:
    """Of those that are known, with Wilson's 95% interval."""
    known = [it for it in results if it is not None]
    if not (of := len(known)):
        return {"count": 0, "of": 0, "rate": None, "interval": None}
    rate, weight = sum(known) / of, _Z**2 / of
    middle, half = rate + weight / 2, math.sqrt(weight * (rate * (1 - rate) + weight / 4))
    interval = [round(abs(middle + sign * half) / (1 + weight), 4) for sign in (-1, 1)]
    return {"count": sum(known), "of": of, "rate": round(rate, 4), "interval": interval}


def _arm(arm: Arm, trials: Sequence[TrialScored], classes: dict[str, str]) -> dict[str, Any]:
    scored = [it for it in trials if it.passed is not None]
    calls, good = _total(it.calls for it in scored), _total(it.good_calls for it in scored)
    measures = dict.fromkeys(name for it in scored for name in it.strides if name != "signals")
    return {
        "arm": arm.name,
        "control": arm.control,
        "profile": None if arm.agent_command else arm.profile.name,
        "agent_command": arm.agent_command,
        "trials": len(trials),
        "passed": share(it.passed for it in trials),
        "passed_by_class": {
            name: share(it.passed for it in trials if classes[it.task] == name) for name in sorted({*classes.values()})
        },
        "false_claims": share(it.false_claim for it in scored),
        "rejected_claims": sum(it.rejected_claims for it in scored),
        "regressions": share(it.regression for it in scored),
        "tool_calls": {"count": good, "of": calls, "rate": round((good or 0) / calls, 4) if calls else None},
        "gates": sum(it.gates for it in scored),
        "reports": sum(it.reports for it in scored),
        "mean": {name: _mean([getattr(it, name) for it in scored]) for name in ("steps", "tokens", "seconds")}
        | {"cost_usd": _mean([it.usage.cost_usd for it in scored])},
        "usage": {name: _total(getattr(it.usage, name) for it in trials) for name in Usage.__struct_fields__},
        "failures": dict(Counter(it.failure for it in trials if it.failure).most_common()),
        "strides": {name: _mean([it.strides.get(name) for it in scored]) for name in measures},
        "signals": dict(sum((Counter(it.strides.get("signals")) for it in scored), Counter[str]())),
        "capabilities": {str(name): share(it.capabilities.get(name) for it in scored) for name in Capability},
    }


def _comparison(evaluation: Evaluation, one: Arm, other: Arm, layer: str) -> dict[str, Any]:
    """The interval is Agresti and Min's, for paired results."""
    pairs = [(a, b) for a, b in evaluation.pairs(one, other) if None not in (a.passed, b.passed)]
    wins, losses = (sum((a.passed, b.passed) == it for a, b in pairs) for it in ((False, True), (True, False)))
    size, gain = len(pairs) + 2, wins - losses
    half = _Z * math.sqrt(wins + losses + 1 - gain**2 / size)
    before, after = (_total(pair[side].tokens for pair in pairs) for side in (0, 1))
    return {
        "arm": other.name,
        "against": one.name,
        "layer": layer,
        "pairs": len(pairs),
        "wins": wins,
        "losses": losses,
        "difference": round(gain / len(pairs), 4) if pairs else None,
        "interval": [round(min(max((gain + it) / size, -1), 1), 4) for it in (-half, half)] if pairs else None,
        "token_ratio": round(after / before, 4) if before and after else None,
    }


def _total(values: Iterable[float | None]) -> float | None:
    """Unknown if any part is."""
    parts = list(values)
    return sum(filter(None, parts)) if parts and None not in parts else None


def _mean(values: Sequence[float | None]) -> float | None:
    known = [it for it in values if it is not None]
    return round(statistics.fmean(known), 6) if known else None
