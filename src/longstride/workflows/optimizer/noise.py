"""Telling a difference from noise."""

import math
from collections.abc import Awaitable, Callable, Sequence
from statistics import median

from longstride.journal.records import Scores

Sample = Callable[[], Awaitable[float]]
_ENOUGH_TO_LOSE = 3


def score(scores: Scores) -> float:
    return median(scores.values)


def noise(scores: Scores) -> float:
    """The range of the middle half of the measurements. From pairs, it leaves out the drift that both sides share."""
    values = sorted(_differences(scores) or scores.values)
    quarter = len(values) // 4
    return _range(values[quarter : len(values) - quarter]) / (math.sqrt(2) if scores.against else 1)


def lead(scores: Scores, sign: int) -> float:
    """How far the candidate is above its parent; with a `sign` of -1, below."""
    return sign * median(_differences(scores))


def stands_out(scores: Scores, sign: int) -> bool:
    return lead(scores, sign) > noise(scores)


def is_steady(scores: Scores) -> bool:
    return not _range(scores.values) and not _range(scores.against or [0])


async def compare(candidate: Sample, parent: Sample, known: Scores, repeats: int, sign: int) -> Scores:
    """Measures until `stands_out` can be believed. `known` is what the parent scored in its own round."""
    if is_steady(known):
        scores = Scores((first := await candidate(),), known.values[:1], known.unit)
        if repeats == 1 or not stands_out(scores, sign):
            return scores
        if await parent() == known.values[0] and await candidate() == first:  # or it was only a coarse clock
            return Scores((first, first), scores.against * 2, known.unit)
    ours: list[float] = []
    theirs: list[float] = []
    while True:
        # They take turns to go first, so that a machine's drift falls on both alike.
        for values, sample in ((ours, candidate), (theirs, parent))[:: -1 if len(ours) % 2 else 1]:
            values.append(await sample())
        if _is_settled(scores := Scores(tuple(ours), tuple(theirs), known.unit), repeats, sign):
            return scores


def _is_settled(scores: Scores, repeats: int, sign: int) -> bool:
    """Of many rounds one will be lucky, so a narrow lead must last through three times the measurements."""
    ours, theirs = ([sign * it for it in values] for values in (scores.values, scores.against))
    if len(ours) >= _ENOUGH_TO_LOSE and max(ours) < min(theirs):
        return True
    if len(ours) % repeats:
        return False
    wide = min(ours) - max(theirs) > _range(ours) + _range(theirs)
    return wide or lead(scores, sign) <= noise(scores) / 2 or len(ours) == 3 * repeats


def _differences(scores: Scores) -> list[float]:
    return [ours - theirs for ours, theirs in zip(scores.values, scores.against, strict=False)]


def _range(values: Sequence[float]) -> float:
    return max(values) - min(values)
