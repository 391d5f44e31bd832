"""An optimizer's run as JSON fields, as a tree and as a plot."""

import math
from collections.abc import Iterator
from statistics import median
from typing import Any

from longstride.journal.records import Candidate, Fate, Scores
from longstride.text import one_line, some
from longstride.workflows.optimizer.history import History
from longstride.workflows.optimizer.noise import is_steady, noise, score
from longstride.workflows.optimizer.numbers import rough, shown

Line = tuple[str, str]
"""Text and its style."""
_HEIGHT, _WIDTH = 8, 60
_DEEPEST = 10


def fields(history: History) -> dict[str, Any]:
    """What a result line has beyond a script's."""
    baseline, best = (fields_of(it) for it in history.kept[:1] + history.kept[-1:]) if history.kept else ({}, {})
    return {
        "baseline": baseline.get("score"),
        "best": best.get("score"),
        "best_round": best.get("round"),
        "branch": history.kept[0].branch if history.kept else None,
        "rounds": history.rounds_done,
        "candidates": list(map(fields_of, history.candidates)),
    }


def fields_of(it: Candidate) -> dict[str, Any]:
    return {
        "round": it.round,
        "parent": it.parent,
        "kept": it.kept,
        "fate": str(it.fate),
        "why": it.why or None,
        "hypothesis": it.hypothesis or None,
        "changed": list(it.changed),
        "score": it.metric and score(it.metric),
        "noise": it.metric and noise(it.metric),
        "unit": (it.metric and it.metric.unit) or None,
        "scores": list(it.metric.values) if it.metric else [],
        "parent_scores": list(it.metric.against) if it.metric else [],
        "held_out": it.held_out and score(it.held_out),
        "commit": it.commit,
        "session": it.agent,
    }


def lines_of(it: Candidate) -> list[Line]:
    facts = [_score(it.metric)] if it.metric else []
    facts += [f"noise {rough(noise(it.metric))}"] if it.metric and not it.round else []
    facts += [f"held out {_score(it.held_out)}"] if it.held_out else []
    if it.fate is Fate.BASELINE:
        return [(f"baseline  {', '.join(facts)}", "bold")]
    kept = it.fate is Fate.KEPT
    parts = [f"{it.round} {'kept' if kept else 'dropped'}", ", ".join(facts), some(list(it.changed), 3)]
    head = "  ".join(filter(None, parts))
    told = [(f"  {one_line(line)}", "") for line in it.hypothesis.splitlines()[:1]]
    return [(head, "green" if kept else "yellow"), *told, (f"  {one_line(it.why, 200)}", "dim")]


def tree(history: History) -> Iterator[Line]:
    """Each round starts from the best, so only the last child of a candidate has any of its own."""
    last_child = {it.parent: it.round for it in history.candidates}
    depth = 0
    for candidate in history.candidates:
        last, margin = last_child[candidate.parent] == candidate.round, "   " * min(depth, _DEEPEST)
        for number, (text, style) in enumerate(lines_of(candidate)):
            twig = ("   " if last else "│  ") if number else ("└─ " if last else "├─ ")
            yield (margin + twig) * bool(candidate.round) + text, style
        depth += candidate.fate is Fate.KEPT


def plot(history: History) -> list[str]:
    """Of the rounds that have a score. A dropped one that is off the scale points to where it would be."""
    if not any(it.metric for it in history.candidates[1:]):
        return []
    scores = {it.round: score(it.metric) for it in history.candidates if it.metric}
    kept = [it.round for it in history.kept]
    scale = [scores[it] for it in kept] if len(kept) > 1 else list(scores.values())
    low, high = min(scale), max(scale)
    logarithmic = low > 0 and high / low > 20

    def row_of(value: float) -> int:
        inside = min(max(value, low), high)
        if logarithmic:
            return round((math.log(inside) - math.log(low)) / (math.log(high) - math.log(low)) * (_HEIGHT - 1))
        return round((inside / 2 - low / 2) / ((high / 2 - low / 2) or 1) * (_HEIGHT - 1))

    rounds = history.rounds_done
    step = min(4, _WIDTH / rounds)
    grid = [[" "] * (round(rounds * step) + 1) for _ in range(_HEIGHT if high > low else 1)]
    for start, end in zip(kept, [*kept[1:], rounds], strict=True):
        for column in range(round(start * step), round(end * step) + 1):
            grid[row_of(scores[start])][column] = "─"
    for number in sorted(scores, key=kept.__contains__):
        value = scores[number]
        mark = "●" if number in kept else "↑" if value > high else "↓" if value < low else "○"
        grid[row_of(value)][round(number * step)] = mark
    labels = {0: shown(low), len(grid) - 1: shown(high)}
    width, length = max(3, *map(len, labels.values())), len(grid[0])
    rows = [f"{labels.get(row, ''):>{width}} ┤ {''.join(cells)}".rstrip() for row, cells in enumerate(grid)]
    key = (
        f"● kept, ○ dropped; {'higher' if history.terms.maximize else 'lower'} is better" + "; log scale" * logarithmic
    )
    return [*reversed(rows), f"{'round':>{width + 2}} 0{rounds:>{length - 1}}   {key}"]


def gain(history: History) -> str:
    """A machine drifts between rounds, so the share comes from what was measured side by side."""
    baseline, *kept = (it.metric for it in history.kept if it.metric)
    sides = [(score(it), median(it.against)) for it in kept]
    words = f"From {_score(baseline)} to {_score(kept[-1])}"
    if min(map(min, sides)) <= 0:
        return f"{words}."
    share = math.prod(ours / theirs for ours, theirs in sides) - 1
    return f"{words}: {share:+.1%}{'' if all(map(is_steady, kept)) else ', as measured side by side'}."


def _score(scores: Scores) -> str:
    return shown(score(scores), scores.unit)
