"""`stride report`, for people: where time, tokens and attention went, and what to change."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from longstride.strides.advice import Advice
from longstride.strides.report import Report
from longstride.strides.signals import Signal
from longstride.surfaces import report_timeline
from longstride.surfaces.report_timeline import LABEL, Line
from longstride.text import count, some

Fields = Mapping[str, Any]
_COLOURS = {"verified": "green", "failed": "red", "error": "red", "out_of_budget": "red"}
_ACTIVITIES = {"other_agent": "the other agent", "person": "waiting for you"}
# By kind and reason: what is counted, what was seen, and what to change.
_SIGNALS = {
    ("observation_debt", None): (
        "change",
        "A command failed, and the files got {n} before the model saw that.",
        "Ask for programs that stop at a failure, or try --profile single.",
    ),
    ("settlement_lag", None): (
        "step",
        "The checks passed, and the work then stayed open for {n} with no change to the files.",
        "Say in the task that passing checks end it.",
    ),
    ("fragmentation_tax", None): (
        "landing",
        "{n} proved nothing that did not hold before.",
        "Give each todo a check that fails until it is done, or merge it into one that has.",
    ),
    ("local_completion_bias", "no_acceptance_check"): (
        "time",
        "The goal was taken as done because its todos were.",
        "Give it `checks` of its own with `stride goal edit`.",
    ),
    ("local_completion_bias", "acceptance_failed"): (
        "time",
        "The acceptance checks failed {n} with every todo landed.",
        "Let the todos' checks cover what the goal's checks ask.",
    ),
    ("authority_churn", None): (
        "time",
        "You were asked {n}, and nothing about the agent's authority changed.",
        "Answer `session` or `always`, or grant it at the start.",
    ),
    ("authority_churn", "question"): (
        "time",
        "You were asked {n}, and nothing about the agent's authority changed.",
        "Put those answers in the task or in AGENTS.md.",
    ),
    ("authority_churn", "denial"): (
        "time",
        "You were asked {n} for what you then denied.",
        "Say in the task or in AGENTS.md what is off limits.",
    ),
    ("authority_churn", "report"): (
        "time",
        "You were interrupted {n}, and nothing about the agent's authority changed.",
        "Try --profile events.",
    ),
    ("authority_drift", None): (
        "time",
        "Work was changed or delivered {n} by an agent that did not know of your latest change.",
        "Review it, and pause before you change the terms; `stride goal redo` has a todo done again.",
    ),
    ("cadence_coupling", None): (
        "slice",
        "{n} ended at the slice's limit, not at a result.",
        "Raise slice_steps or slice_time, or split the todos where a check can pass.",
    ),
    ("cadence_coupling", "out_of_budget"): ("run", "{n} ended at a ceiling, not at a result.", "Raise the ceiling."),
}
_REASONS = {
    "permission_changed": "part of the way it needed a permission",
    "direction_changed": "a result along the way changed its direction",
    "check_changed": "a result along the way changed its check",
    "partial_evidence": "some of its tests passed slices before the rest",
    "no_new_evidence": "the check passed before the work began",
    "no_postcondition": "no check shows the work",
    "settled_together": "one agent did them in one go",
}


def lines(report: Report, period: str, width: int) -> list[Line]:
    if not report.slices:
        return [[(f"No agent has worked {'on it yet' if report.subject else f'in {period}'}.", "")]]
    page = [_heading(report, period), []]
    for name, told in facts_of(report).items():
        wrapped = textwrap.wrap(told, width - LABEL)
        page += [[((name * (not n)).ljust(LABEL), "bold"), (text, "")] for n, text in enumerate(wrapped)]
    page += [[], *report_timeline.lines(report, width), []]
    findings = findings_of(report)
    page.append([("What to change" if findings else "No stride was out of step with its work.", "bold")])
    for title, text, evidence in findings:
        page.append([(f"  {title}", "yellow"), (f"  {evidence}", "dim")])
        page += [[(f"    {line}", "")] for line in textwrap.wrap(text, width - 4, break_on_hyphens=False)]
    if len(report.wake_ups) > 1:
        actions = Counter(it.action for it in report.wake_ups)
        said = ", ".join(f"{action} {n:,}" for action, n in actions.most_common())
        page += [[], [(f"Advice at {count(len(report.wake_ups), 'wake-up')}, never acted on: {said}.", "dim")]]
    return page


def facts_of(report: Report) -> dict[str, str]:
    metrics = report.metrics
    facts = {
        "Time": _time(metrics["end_to_end"]["time"]),
        "Tokens": _tokens(metrics["end_to_end"]),
        "Attention": _attention(metrics["authority"]),
        "Effects": _effects(metrics["effect"]),
        "Delivery": _delivery(metrics),
        "Lost": _lost(metrics),
    }
    return {name: " · ".join(filter(None, parts)) for name, parts in facts.items() if any(parts)}


def findings_of(report: Report) -> list[tuple[str, str, str]]:
    """Each a title, what to change, and the evidence."""
    return [*_findings(report.signals), *_cuts(report.cuts)]


def _heading(report: Report, period: str) -> Line:
    if report.subject:
        outcome = report.works[0].outcome
        title = f"{report.subject.kind.capitalize()} {report.subject.id}  "
        return [(title, "bold"), (outcome or "not ended", _COLOURS.get(outcome or "", "yellow"))]
    kinds = Counter(it.stream.kind for it in report.works)
    outcomes = _listed(report.metrics["end_to_end"]["success"]["outcome"])
    return [(f"{', '.join(count(n, kind) for kind, n in kinds.items())} in {period}  ", "bold"), (outcomes, "")]


def _span(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f}s" if seconds < 10 else f"{seconds:.0f}s"
    minutes = round(seconds / 60)
    return f"{minutes // 60}h {minutes % 60:02}m" if minutes >= 60 else f"{minutes}m"


def _listed(tally: Mapping[str, int]) -> str:
    return ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in Counter(tally).most_common())


def _shares(parts: Mapping[str, float | None]) -> str:
    total = sum(filter(None, parts.values()))
    largest = sorted(((it / total, name) for name, it in parts.items() if it), key=lambda it: -it[0])
    return ", ".join(f"{_ACTIVITIES.get(name, name)} {share:.0%}" for share, name in largest if share >= 0.005)


def _time(time: Fields) -> list[str]:
    busy = sum(time["busy_seconds"].values())
    side_by_side = f" ({_span(busy)} over all agents)" * (busy > 1.1 * time["seconds"])
    return [_span(time["seconds"]) + side_by_side, _shares(time["busy_seconds"])]


def _tokens(metrics: Fields) -> list[str]:
    tokens, cost = metrics["tokens"], metrics["cost"]["usd"]
    if tokens["tokens"] is None:
        return ["not reported"]
    sent, cached, roles = tokens["input_tokens"], tokens["cached_tokens"], tokens["by_role"]
    return [
        f"{sent or 0:,} in" + (f" ({cached / sent:.0%} cached)" if sent and cached is not None else ""),
        f"{tokens['output_tokens'] or 0:,} out",
        "" if cost is None else f"${cost:,.2f}",
        _shares({f"{role}s": it for role, it in roles.items()}) * (sum(map(bool, roles.values())) > 1),
        f"{tokens['summaries']:,} on summaries" * bool(tokens["summaries"]),
        f"not reported for {count(tokens['unreported_slices'], 'slice')}" * bool(tokens["unreported_slices"]),
    ]


def _attention(metrics: Fields) -> list[str]:
    if not (all := metrics["interventions"])["count"]:
        return ["none needed"]
    return [
        f"{count(all['count'], 'intervention')} ({', '.join(f'{kind} {n:,}' for kind, n in all['outcome'].items())})",
        f"{metrics['changed_authority']['count']:,} changed authority",
        f"gates waited {_span(all['seconds'])}" * bool(all["seconds"]),
    ]


def _effects(metrics: Fields) -> list[str]:
    effects, shown = metrics["tool_effects"], metrics["model_visible_observations"]["count"]
    if effects["count"] is None:
        return ["not reported by the other agent"]
    kept_out, delay = metrics["kept_out_of_context"]["bytes"], metrics["correction_delay"]["count"]
    failed, stopped = effects["outcome"]["failed"], metrics["boundary_violations"]["count"]
    return [
        f"{effects['count']:,} in {count(metrics['model_steps']['count'], 'step')}, seen as {count(shown, 'result')}",
        f"{kept_out or 0:,} bytes kept out of the context" * bool(kept_out),
        f"{failed:,} failed" * bool(failed),
        f"{delay or 0:.1f} steps from a failure to the next change" * (delay is not None),
        f"{stopped:,} stopped at a boundary" * bool(stopped),
    ]


def _delivery(metrics: Fields) -> list[str]:
    delivery, whole = metrics["delivery"], metrics["end_to_end"]
    slices, todos, files = delivery["slices"], delivery["todos"], whole["diff_to_review"]["count"]
    false, escaped = whole["false_claims"]["count"], whole["escaped_defects"]["count"]
    return [
        f"{count(slices['count'], 'slice')} ({_listed(slices['outcome'])})",
        f"{todos['outcome']['landed']:,} of {count(todos['count'], 'todo')} landed" * bool(todos["count"]),
        count(false, "false claim") * bool(false),
        f"{count(escaped, 'result')} later found wanting" * bool(escaped),
        f"{count(files or 0, 'file')} to review" * bool(files),
    ]


def _lost(metrics: Fields) -> list[str]:
    losses = {
        "tries that were not kept": metrics["delivery"]["repeated_progress"],
        "work that you took back": metrics["authority"]["voided_by_steering"],
        "interrupted work": metrics["end_to_end"]["lost_to_interruptions"],
    }
    return [
        _span(it["seconds"]) + (f" and {it['tokens']:,} tokens" if it["tokens"] else "") + f" on {name}"
        for name, it in losses.items()
        if it["count"]
    ]


def _findings(signals: Iterable[Signal]) -> Iterable[tuple[str, str, str]]:
    """Those of one kind are told once."""
    groups = defaultdict[tuple[str, str | None], list[Signal]](list)
    for it in signals:
        groups[it.kind, it.reason if (it.kind, it.reason) in _SIGNALS else None].append(it)
    for key, group in groups.items():
        noun, seen, remedy = _SIGNALS[key]
        todos = list(dict.fromkeys(id for it in group for id in it.todos))
        number = count(sum(it.count for it in group), noun)
        text = f"{seen.format(n={'1 time': 'once', '2 times': 'twice'}.get(number, number))} {remedy}"
        where = f" in {some(todos, 4)}" * bool(todos)
        yield key[0].replace("_", " ") + where, text, _events([mark.key for it in group for mark in it.evidence])


def _cuts(advice: Iterable[Advice], most: int = 5) -> Iterable[tuple[str, str, str]]:
    groups = defaultdict[tuple[str, str, str | None], list[Advice]](list)
    for it in (it for it in advice if it.action != "keep"):
        groups[it.action, it.reason, it.into].append(it)
    for (action, reason, into), group in list(groups.items())[:most]:
        title = f"{action} {some([it.todo or '' for it in group], 4)}" + f" into {into}" * bool(into)
        text = _REASONS[reason].capitalize() + "."
        yield title, text, _events([mark.key for it in group for mark in it.evidence])
    if len(groups) > most:
        yield f"and {len(groups) - most:,} more", "--json lists the advice for every todo.", ""


def _events(keys: list[str]) -> str:
    return f"(event{'s' * (len(keys) > 1)} {some(keys, 2)})"
