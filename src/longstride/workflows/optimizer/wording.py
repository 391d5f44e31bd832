"""What a round's agent is told. Nothing here may be given the held-out command, its files or its scores."""

import re
from collections.abc import Sequence

from longstride.journal.records import Candidate, Fate, Scores
from longstride.text import count, one_line, some
from longstride.workflows.optimizer.history import History
from longstride.workflows.optimizer.noise import noise, score
from longstride.workflows.optimizer.numbers import rough, shown

LONGEST_PROFILE = 4000
_LONGEST_NOTES = 6000
_RULES = """\
# Optimising
You are one round of a search. Your files are the best so far. Try one hypothesis for a {direction} score, and keep \
the behaviour the same. The score is the last number that `{metric}` prints. When you finish, the runtime runs the \
checks and measures your files against the best, so you need not measure with care, or undo a change that failed.
Your work is dropped if it changes existing tests, a runner's settings{protected}, or shadows what they use. \
Make the gain real and general: do not change the metric's inputs, fit the code to them, or store results \
between runs. Leave no scratch files.
Answer in at most three lines, for later rounds to read: first what you changed, then what you learnt."""
_HELD_OUT = "It did not hold up."


def briefing(history: History, protected: Sequence[str]) -> str:
    """What all rounds share comes first."""
    terms, baseline, best = history.terms, history.kept[0], history.kept[-1]
    assert baseline.metric and best.metric
    rules = _RULES.format(
        direction="higher" if terms.maximize else "lower",
        metric=terms.metric,
        protected=f" or the metric's files ({some(list(protected), 20)})" * bool(protected),
    )
    standing = (
        f"This is round {len(history.candidates)} of {terms.rounds}. The baseline scores {_score(baseline.metric)}"
    )
    standing += f", and your files, from round {best.round}, {_score(best.metric)}" * bool(best.round)
    spread = noise(Scores(best.metric.values))
    standing += f". A gain must exceed the noise, about {rough(spread)}." if spread else "."
    profile = f"## `{terms.profile}` on your files\n{best.profile}" * bool(best.profile)
    return "\n".join(filter(None, [rules, standing, _notes(history.candidates[1:]), profile]))


def trimmed(profile: str) -> str:
    """Profilers put what matters first, and then many rows of next to nothing."""
    rows = [(line.rstrip()[:200], _times_in(line[:200])) for line in profile.splitlines() if line.strip()]
    least = max((max(times) for _, times in rows if len(times) > 1), default=0) / 200
    lines = "\n".join(line for line, times in rows if len(times) < 2 or max(times) >= least)
    return lines if len(lines) <= LONGEST_PROFILE else lines[:LONGEST_PROFILE].rpartition("\n")[0] + "\n[cut]"


def _times_in(line: str) -> list[float]:
    """Only those with no unit, since others cannot be compared."""
    return list(map(float, re.findall(r"(?<!\S)[0-9]+\.[0-9]+(?=\s+[0-9]|\s+\S{7})", line)))


def _notes(rounds: Sequence[Candidate]) -> str:
    """The latest have the room, but for a third that goes to those that were kept."""
    notes: dict[int, str] = {}
    for chosen, room in (
        ([it for it in rounds if it.fate is Fate.KEPT], _LONGEST_NOTES // 3),
        (rounds, _LONGEST_NOTES),
    ):
        for candidate in reversed(chosen):
            if sum(map(len, notes.values())) >= room:
                break
            notes[candidate.round] = _note(candidate)
    left_out = len(rounds) - len(notes)
    lines = [*[f"[cut] {count(left_out, 'older round')}"] * bool(left_out), *(notes[it] for it in sorted(notes))]
    return "\n".join(["## Earlier rounds: only those that were kept are in your files", *lines]) if rounds else ""


def _note(it: Candidate) -> str:
    facts = "; ".join(filter(None, [f"from {it.parent}", some(list(it.changed), 4)]))
    why = _HELD_OUT if it.fate is Fate.HELD_OUT else one_line(it.why, 300)
    verdict = "kept" if it.fate is Fate.KEPT else "dropped"
    return f"{it.round} ({facts}) {verdict}. {why}" + f"\n  {one_line(it.hypothesis, 500)}" * bool(it.hypothesis)


def _score(scores: Scores) -> str:
    return shown(score(scores), scores.unit)
