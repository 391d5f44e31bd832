"""Telling a difference from noise."""

from collections.abc import Awaitable, Callable, Sequence
from statistics import median

from longstride.journal.records import Scores

Sample = Callable[[], Awaitable[float]]
_ENOUGH_TO_LOSE = 3


def score(scores: Scores) -> float:
    return median(scores.values)


def noise(scores: Scores) -> float:
    """The wider range of the two sides, each without the fifth of its values that lie farthest out."""

    def spread(values: Sequence[float]) -> float:
        middle = median(values)
        return _range(sorted(values, key=lambda it: abs(it - middle))[: len(values) - len(values) // 5])

    return max(map(spread, filter(None, (scores.values, scores.against))))


def lead(scores: Scores, sign: int) -> float:
    """How far the candidate is above its parent; with a `sign` of -1, below."""
    return sign * (median(scores.values) - median(scores.against))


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
    scores = await _in_turn(candidate, parent, known.unit, repeats, sign)
    # Of many rounds one will be lucky, so a narrow result must come again, in measurements of its own.
    narrow = lead(scores, sign) <= 2 * (_range(scores.values) + _range(scores.against))
    if narrow and stands_out(scores, sign):
        return await _in_turn(candidate, parent, known.unit, repeats, sign)
    return scores


async def _in_turn(candidate: Sample, parent: Sample, unit: str, repeats: int, sign: int) -> Scores:
    """They take turns to go first, so that a machine's drift falls on both alike."""
    ours: list[float] = []
    theirs: list[float] = []
    for turn in range(repeats):
        for values, sample in ((ours, candidate), (theirs, parent))[:: -1 if turn % 2 else 1]:
            values.append(await sample())
        if turn + 1 >= _ENOUGH_TO_LOSE and max(sign * it for it in ours) < min(sign * it for it in theirs):
            break
    return Scores(tuple(ours), tuple(theirs), unit)


def _range(values: Sequence[float]) -> float:
    return max(values) - min(values)
