"""An evaluation's results, and what has been promoted on them, in words."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

from longstride.text import count, one_line

Fields = Mapping[str, Any]
Line = list[tuple[str, str]]
"""Texts and their styles."""
UNKNOWN = "–"


def plan_line(heading: Fields, tasks: int, arms: Sequence[str]) -> str:
    budget = heading["budget"]
    limits = [
        count(budget["max_steps"], "step"),
        _duration(budget["max_time"]),
        budget["max_tokens"] and count(budget["max_tokens"], "token"),
        budget["max_cost"] and f"${budget['max_cost']:g}",
    ]
    return (
        f"{heading['model'] or 'Another agent'}: {count(heading['planned'], 'trial')}, of {count(tasks, 'task')} × "
        f"{count(len(arms), 'arm')} ({'; '.join(arms)}) × {count(heading['repeats'], 'repeat')}. "
        f"Each may take {', '.join(filter(None, limits))}."
    )


def trial_line(trial: Fields, planned: int) -> Line:
    mark = {True: ("✓", "green"), False: ("✗", "red"), None: ("?", "yellow")}[trial["passed"]]
    failure = (trial["failure"] or "").replace("_", " ") + ", false claim" * trial["false_claim"]
    spent = f"{count(trial['steps'], 'step')}, {_duration(trial['seconds'])}"
    return [
        (f"{trial['number']:>{len(str(planned)) + 2}}/{planned} ", "dim"),
        mark,
        (f" {trial['task']}  {trial['arm']}  ", ""),
        (failure and f"{failure}  ", "yellow"),
        (spent, "dim"),
    ]


def report_lines(report: Fields) -> list[Line]:
    arms, id = report["arms"], report["evaluation"]
    lines: list[Line] = [
        [(f"Evaluation {id}", "bold"), (f"  {_when(report['started'])} · {report['release']}", "dim")],
        [(plan_line(report, len(report["tasks"]), [arm["arm"] for arm in arms]), "")],
        *([(f"{arm['arm']}: {one_line(arm['agent_command'])}", "dim")] for arm in arms if arm["agent_command"]),
    ]
    if report["done"]:
        lines += [[], *_table(arms)]
    if compared := [_comparison(it) for it in report["comparisons"] if it["pairs"]]:
        lines += [[], [("Arms that differ in one layer", "bold")], *compared]
    lines.append([])
    if report["caveats"]:
        lines.append([(f"No grounds for a promotion: {'; '.join(report['caveats'])}.", "yellow")])
    if left := report["planned"] - report["done"]:
        lines.append([(f"`stride eval resume {id}` runs the {count(left, 'trial')} left.", "")])
    hint = (
        f"Intervals are 95%, for these tasks; {UNKNOWN} is unknown. `stride eval show {id} --trials` lists each trial."
    )
    return [*lines, [(hint, "dim")]]


def listed_line(heading: Fields) -> Line:
    progress = f"{heading['done']}/{heading['planned']} trials"
    return [
        (heading["evaluation"], "cyan"),
        (f"  {_when(heading['started'])}  ", "dim"),
        (f"{progress:<16}", "yellow" * (heading["done"] < heading["planned"])),
        (f"{heading['model'] or 'another agent'}  ", ""),
        ("; ".join(f"{arm['arm']} {_percent(arm['passed']['rate'])}" for arm in heading["arms"]), "dim"),
    ]


def adaptation_lines(subject: Fields) -> list[Line]:
    lines: list[Line] = [[(f"{subject['model']} · {subject['work_class']}: ", "bold"), (subject["profile"], "cyan")]]
    if not subject["applies"]:
        return [[*lines[0], (f"  no longer applies: it was promoted for the tools of {subject['release']}", "yellow")]]
    for it in subject["history"][-5:]:
        lines.append(
            [(f"  {_when(it['at'])}  {it['profile']} was {it['action'].replace('_', ' ')}. {it['why']}", "dim")]
        )
    for it in subject["challenges"]:
        mark = ("  ✓ ", "green") if it["promotable"] else ("  ○ ", "dim")
        lines.append([mark, (f"{it['profile']}: {it['why']}" if it["pairs"] else f"{it['profile']}: untested.", "")])
        lines[-1] += [(f" `{it['command']}`", "dim")] * (not it["pairs"])
    return lines


def _table(arms: Sequence[Fields]) -> list[Line]:
    rows: list[tuple[str, list[str]]] = [("", [arm["arm"] for arm in arms])]

    def row(name: str, shown: Callable[[Any], str], *keys: str) -> None:
        values: list[Any] = list(arms)
        for key in keys:
            values = [it.get(key, 0 if shown is str else None) for it in values]
        rows.append((name.replace("_", " "), [UNKNOWN if it is None else shown(it) for it in values]))

    row("passed", _with_interval, "passed")
    for name in list(classes := arms[0]["passed_by_class"]) * (len(classes) > 1):
        row(f"  {name}", _with_interval, "passed_by_class", name)
    row("false claims", _fraction, "false_claims")
    row("claims sent back", str, "rejected_claims")
    row("regressions", _fraction, "regressions")
    row("good tool calls", _fraction, "tool_calls")
    row("gates", str, "gates")
    if any(arm["reports"] for arm in arms):
        row("periodic reports", str, "reports")
    row("steps a trial", "{:.1f}".format, "mean", "steps")
    row("tokens a trial", "{:,.0f}".format, "mean", "tokens")
    row("cost a trial", "${:.4f}".format, "mean", "cost_usd")
    row("time a trial", _duration, "mean", "seconds")
    for title, shown in (
        ("failures", str),
        ("capabilities", _fraction),
        ("strides", "{:.2f}".format),
        ("signals", str),
    ):
        names = dict.fromkeys(name for arm in arms for name in arm[title])
        rows += [(title, [""] * len(arms))] * bool(names)
        for name in names:
            row(f"  {name}", shown, title, name)
    widths = [max(len(cells[column]) for _, cells in rows) + 3 for column in range(len(arms))]
    texts = (f"{name:<28}{''.join(map(str.ljust, cells, widths))}".rstrip() for name, cells in rows)
    return [[(text, "bold" * (number == 0))] for number, text in enumerate(texts)]


def _comparison(it: Fields) -> Line:
    low, high = it["interval"]
    tokens = f", with {it['token_ratio']:.0%} of the tokens" if it["token_ratio"] else ""
    return [
        (f"  {it['arm']} against {it['against']} ({it['layer']}): ", ""),
        (f"{it['difference'] * 100:+.0f} points", "green" if low > 0 else "red" if high < 0 else ""),
        (f" ({low * 100:+.0f} to {high * 100:+.0f}) in {count(it['pairs'], 'pair')}{tokens}", ""),
    ]


def _fraction(share: Fields) -> str:
    return f"{share['count']:,}/{share['of']:,} {_percent(share['rate'])}" if share["of"] else UNKNOWN


def _with_interval(share: Fields) -> str:
    return _fraction(share) + (" ({:.0%} to {:.0%})".format(*share["interval"]) if share["of"] else "")


def _percent(rate: float | None) -> str:
    return UNKNOWN if rate is None else f"{rate:.0%}"


def _duration(seconds: float) -> str:
    return f"{seconds / 60:.3g} min" if seconds >= 120 else f"{round(seconds, 1):g} s"


def _when(at: float) -> str:
    return f"{datetime.fromtimestamp(at):%Y-%m-%d %H:%M}"
