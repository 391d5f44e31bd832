"""An outcome and its proof, in words."""

import re
from typing import Any

from longstride.agent.result import Result
from longstride.journal.records import CheckRun, Outcome, Variant
from longstride.text import code, count, fenced, one_line, some

_MEANINGS = {
    Outcome.VERIFIED: "every check passed on the final files",
    Outcome.UNVERIFIED: "nothing checked this work",
    Outcome.FAILED: "the work is not proved",
    Outcome.WAITING: "it needs your answer",
    Outcome.CANCELLED: "`stride resume` goes on",
}


def ran(run: CheckRun) -> str:
    original = "with the original tests: " * (run.variant is Variant.ORIGINAL)
    return original + _counts({str(status): it for status, it in run.counts.items()}, run.exit_code, run.seconds)


def lines(result: Result) -> list[str]:
    """The outcome, then one fact a line."""
    checks = [f"{_verdict(check)}: {one_line(check['command'], 200)}{_detail(check)}" for check in result.checks]
    return [f"{result.outcome}: {_meaning(result)}", *checks, *(f"{name}: {text}" for name, text in _facts(result))]


def markdown(result: Result) -> str:
    parts = [
        f"### Longstride: {result.outcome}",
        code(_meaning(result)) if result.reason else _meaning(result).capitalize() + ".",
    ]
    if result.checks:
        rows = [
            f"| {code(check['command'])} | {_verdict(check)}{_detail(check)} |".replace("\n", " ")
            for check in result.checks
        ]
        parts.append(
            "\n".join(["| check | result |", "|---|---|", *(re.sub(r"(?<=.)\|(?=.*` \| )", r"\\|", it) for it in rows)])
        )
    proof = result.proof or {}
    facts = [*_facts(result), *([("tree", proof["tree"])] if proof else [])]
    parts.append("\n".join(f"- {name.capitalize()}: {code(text)}" for name, text in facts))
    return "\n\n".join(filter(None, [*parts, *map(fenced, proof.get("problems", []) * (result.outcome == "failed"))]))


def meaning(outcome: Outcome, reason: str | None, *, checked: bool) -> str:
    if outcome is Outcome.UNVERIFIED and checked and not reason:
        return "the project's own tests are no worse, but they do not show that the task is done; --check can"
    return reason or _MEANINGS.get(outcome, "")


def proof_facts(proof: dict[str, Any]) -> list[tuple[str, str]]:
    """Those with no text do not apply."""
    approval = f" (approved at gate {proof['approved_by']})" if proof.get("approved_by") else ""
    machines = dict.fromkeys(run["machine"] for run in proof.get("runs", []) if "machine" in run)
    return [
        ("ran on", ", ".join(machines)),
        ("red to green", some(proof.get("fixed", []), 5)),
        ("note", "the checks already passed at the start" * proof.get("passed_at_start", False)),
        ("failing before, too", some(proof.get("old_failures", []), 5)),
        ("tests or runner settings changed", some(proof.get("altered", [])) + approval),
        *(("not covered", text) for text in proof.get("uncovered", [])),
    ]


def _meaning(result: Result) -> str:
    return meaning(result.outcome, result.reason, checked=bool(result.checks))


def _verdict(check: dict[str, Any]) -> str:
    if check["passed"] is None:
        return "not run"
    return "flaky, passed only on a retry" if check["flaky"] else "passed" if check["passed"] else "failed"


def _detail(check: dict[str, Any]) -> str:
    return "" if check["passed"] is None else f" ({_counts(check['tests'], check['exit_code'], check['seconds'])})"


def _counts(tests: dict[str, int] | None, exit_code: int | None, seconds: float) -> str:
    parts = [f"{number:,} {status}" for status, number in sorted((tests or {}).items())]
    return ", ".join([*(parts or ["timed out" if exit_code is None else f"exit {exit_code}"]), f"{seconds:.1f} s"])


def _facts(result: Result) -> list[tuple[str, str]]:
    proof, usage = result.proof or {}, result.usage
    spent = [count(result.steps, "step")] * bool(result.steps)
    if usage["input_tokens"] is not None:
        cached = f" ({usage['cached_tokens']:,} cached)" if usage["cached_tokens"] else ""
        spent.append(f"{usage['input_tokens']:,} tokens in{cached}, {usage['output_tokens'] or 0:,} out")
    if usage["cost_usd"] is not None:
        spent.append(f"${usage['cost_usd']:.4f}")
    facts = [
        *proof_facts(proof),
        ("base", proof.get("base", "")[:12]),
        ("changed", some(result.changed)),
        ("beyond undo", some(result.left_out)),
        ("spent", ", ".join(spent)),
    ]
    return [(name, text) for name, text in facts if text]
