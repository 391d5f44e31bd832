"""When the evidence of evaluations promotes a profile, and when it takes one back.

Each test is a bet. It starts with 1 and stakes a share of its wealth on each pair of trials. If the two profiles are
alike the bets are fair, and by Ville's inequality the wealth ever reaches W with a chance of at most 1/W, however often
it is looked at and however long evaluations go on.
"""

import math
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

from msgspec import structs

from longstride.agent import versions
from longstride.agent.promotions import FAILURES, Promotions, real_runs
from longstride.journal.eval_events import Control, ProfilePromoted, ProfileRolledBack, Subject, TrialScored
from longstride.journal.store import Journal
from longstride.release import VERSION
from longstride.settings import LAYERS, Profile, WorkClass
from longstride.strides.evaluation import design
from longstride.strides.evaluation.ledger import Evaluation, Pair
from longstride.text import count

ALPHA = 0.05
NEEDED = 2 * len(get_args(WorkClass)) * sum(len(choices) - 1 for choices in LAYERS.values()) / ALPHA
"""The 5% is shared by all of a model's tests: two ways to win, for each other profile, in each work class."""
TO_RETREAT = 10
MARGIN = 0.1
"""How far a pass rate may be lower, and still be the same."""
LEAST_SAVING = 0.1
MOST_COST = 2
FEWEST_TASKS = 3
_STAKES = (0.1, 0.25, 0.5, 0.75, 0.95)


class Verdict(NamedTuple):
    promote: bool
    why: str
    strength: float = 0
    cheaper: bool = False


def wealth(results: Iterable[float]) -> float:
    """Each result is at least -1, and on average at most 0 if there is nothing to find."""
    counts = Counter(results)
    logs = (sum(times * math.log1p(stake * it) for it, times in counts.items()) for stake in _STAKES)
    return sum(math.exp(min(log, 100)) for log in logs) / len(_STAKES)


def weigh(pairs: Sequence[Pair]) -> Verdict:
    """On the second of each pair. Only how tasks came out counts, and what they cost: no count of a single layer."""
    pairs = [pair for pair in pairs if pair[0].passed is not None]  # an error counts against the challenger alone
    gains = [bool(new.passed) - bool(old.passed) for old, new in pairs]
    costs = [cost for pair in pairs if (cost := _costs(pair))]
    ratio = sum(new for _, new in costs) / sum(old for old, _ in costs) if costs else None
    better = wealth(gains)
    told = f"In {count(len(pairs), 'pair')} it won {gains.count(1)} and lost {gains.count(-1)}"
    told += f", at {ratio:.0%} of the cost." if ratio else "."
    if len({old.task for old, _ in pairs}) < FEWEST_TASKS:
        return Verdict(False, f"{told} It needs {FEWEST_TASKS} different tasks.")
    if sum(_escaped(new) - _escaped(old) for old, new in pairs) > len(pairs) * MARGIN / 2:
        return Verdict(False, f"{told} It had more false claims and regressions.")
    if ratio and ratio > MOST_COST:
        return Verdict(False, f"{told} That is over the ceiling of {MOST_COST:.0%}.")
    if better >= NEEDED:
        return Verdict(True, f"{told} It is better.", better)
    if ratio and ratio <= 1 - LEAST_SAVING and (cheaper := wealth(_savings(pairs))) >= NEEDED:
        if wealth((gain + MARGIN) / (1 - MARGIN) for gain in gains) >= 1 / ALPHA:
            return Verdict(True, f"{told} It is the same for less.", cheaper, cheaper=True)
        return Verdict(False, f"{told} It is cheaper, and not yet shown to be as good.")
    return Verdict(False, f"{told} The evidence that it is better is {better:.3g}, of the {NEEDED:.0f} needed.")


def doubt(pairs: Sequence[Pair], *, cheaper: bool) -> str | None:
    """Why a promotion should end. It takes much less to go back than it took to go on."""
    pairs = [(old, new) for old, new in pairs if None not in (old.passed, new.passed)]
    signs = {
        "passed less often": [bool(old.passed) - bool(new.passed) for old, new in pairs],
        "had more false claims and regressions": [_escaped(new) - _escaped(old) for old, new in pairs],
        "cost more": [-saving for saving in _savings(pairs)] * cheaper,
    }
    worse = next((what for what, results in signs.items() if wealth(results) >= TO_RETREAT), None)
    return worse and f"In {count(len(pairs), 'later pair')} of trials it {worse}."


def _escaped(trial: TrialScored) -> bool:
    return trial.false_claim or bool(trial.regression)


def _costs(pair: Pair) -> tuple[float, float] | None:
    """In money where that is known, and else in tokens."""
    old, new = pair
    if old.usage.cost_usd and new.usage.cost_usd:
        return old.usage.cost_usd, new.usage.cost_usd
    return (old.tokens, new.tokens) if old.tokens and new.tokens else None


def _savings(pairs: Sequence[Pair]) -> list[int]:
    """Only where both passed, since the cheapest way to fail is to give up."""
    costs = (_costs(pair) for pair in pairs if pair[0].passed and pair[1].passed)
    return [(old > new) - (old < new) for old, new in filter(None, costs)]


@dataclass(frozen=True)
class Challenge:
    profile: Profile
    over: Profile
    verdict: Verdict
    pairs: list[Pair]
    evaluations: list[Evaluation]


class Adaptation:
    def __init__(self, journal: Journal) -> None:
        self._journal, self.promotions = journal, Promotions(journal)
        self._evaluations = Evaluation.all(journal)

    def subjects(self) -> list[Subject]:
        """Those that have been evaluated with this version, and any other that has a promotion."""
        evaluated = [
            subject
            for it in self._evaluations
            for name in sorted({task.work_class for task in it.began.tasks})
            if applies(subject := _subject(it, name)) and subject.model
        ]
        return list(dict.fromkeys([*evaluated, *(it for it, stack in self.promotions.standing.items() if stack)]))

    def challenges(self, subject: Subject) -> Iterator[Challenge]:
        """Of each profile that is one layer further from the default. After a rollback, evidence starts afresh."""
        history, over = self.promotions.history, self.promotions.of(subject) or Profile()
        rollbacks = [at for at, it in history if isinstance(it, ProfileRolledBack) and it.subject == subject]
        usable = [it for it in self._since(subject, max(rollbacks, default=0)) if not it.caveats and applies(subject)]
        usable = [it for it in usable if it.served == usable[0].served]
        for layer, (default, *others) in LAYERS.items():
            for other in others * (getattr(over, layer) == default):
                profile = structs.replace(over, **{layer: other})
                found = {it: pairs for it in usable if (pairs := _pairs(it, subject, over, profile))}
                pairs = [pair for its in found.values() for pair in its]
                verdict = weigh(pairs) if pairs else Verdict(False, "No evaluation that counts has compared the two.")
                yield Challenge(profile, over, verdict, pairs, list(found))

    def promote(self, subject: Subject) -> ProfilePromoted | None:
        """At most one layer. The next must then prove itself against the new profile."""
        winners = [it for it in self.challenges(subject) if it.verdict.promote]
        if not (best := max(winners, key=lambda it: (not it.verdict.cheaper, it.verdict.strength), default=None)):
            return None
        promotion = ProfilePromoted(
            subject,
            best.profile,
            best.over,
            best.verdict.cheaper,
            self._usual_failures(subject, best),
            best.verdict.why,
            tuple(it.id for it in best.evaluations),
            best.evaluations[0].served,
        )
        self.promotions.add(promotion)
        return promotion

    def review(self) -> list[ProfileRolledBack]:
        """Rolls back whatever later evaluations or real runs speak against."""
        promotions, before = self.promotions, len(self.promotions.history)
        for subject in filter(applies, list(promotions.standing)):
            for at, it in list(promotions.standing[subject]):
                later = self._since(subject, at)
                pairs = [pair for each in later for pair in _pairs(each, subject, it.over, it.profile)]
                reason = doubt(pairs, cheaper=it.cheaper)
                if it.served and (other := {name for each in later for name in each.served} - set(it.served)):
                    reason = f"The provider now answers with {min(other)}, which was not evaluated before."
                if reason:
                    promotions.add(ProfileRolledBack(subject, it.profile, reason))
                    break
            promotions.watch(subject)
        return [it for _, it in promotions.history[before:] if isinstance(it, ProfileRolledBack)]

    def roll_back(self, subject: Subject) -> ProfileRolledBack | None:
        """The latest promotion."""
        if not (profile := self.promotions.of(subject)):
            return None
        self.promotions.add(rollback := ProfileRolledBack(subject, profile, "You asked for it."))
        return rollback

    def fields(self, subject: Subject) -> dict[str, Any]:
        """As scripts see it."""
        history = [
            {"at": at, "profile": it.profile.name}
            | (
                {"action": "promoted", "why": it.evidence, "evaluations": it.evaluations}
                if isinstance(it, ProfilePromoted)
                else {"action": "rolled_back", "why": it.reason}
            )
            for at, it in self.promotions.history
            if it.subject == subject
        ]
        challenges = [
            {
                "profile": it.profile.name,
                "promotable": it.verdict.promote,
                "why": it.verdict.why,
                "pairs": len(it.pairs),
                "evaluations": [each.id for each in it.evaluations],
                "command": _command(subject, it),
            }
            for it in self.challenges(subject)
        ]
        return {
            "model": subject.model,
            "tool_version": subject.tools,
            "release": subject.release,
            "work_class": subject.work_class,
            "applies": applies(subject),
            "profile": (self.promotions.of(subject) or Profile()).name,
            "history": history,
            "challenges": challenges,
        }

    def _since(self, subject: Subject, at: float) -> list[Evaluation]:
        return [it for it in self._evaluations if it.at > at and _subject(it, subject.work_class) == subject]

    def _usual_failures(self, subject: Subject, challenge: Challenge) -> float:
        """Of the user's own recent runs, if there are enough; else of the old profile's trials."""
        runs = real_runs(self._journal, subject.model)
        failed = [it.failed for it in runs if it.settings.work_class in (None, subject.work_class)][:100]
        if len(failed) < 20:
            failed = [old.outcome in FAILURES for old, _ in challenge.pairs]
        return round(min(max(sum(failed) / len(failed), 0.15), 0.7), 3)


def applies(subject: Subject) -> bool:
    return (subject.tools, subject.release) == (versions.tool_version(), VERSION)


def _command(subject: Subject, challenge: Challenge) -> str:
    """That gathers evidence on it."""
    control = Control.RUN if challenge.profile == Profile(challenge.profile.effect) else Control.GOAL
    arms = [word for it in (challenge.over, challenge.profile) for word in ("--arm", design.name_of(control, it))]
    return shlex.join(["stride", "eval", "-m", subject.model, "--work-class", subject.work_class, *arms])


def _subject(evaluation: Evaluation, work_class: str) -> Subject:
    began = evaluation.began
    return Subject(began.settings.model or "", began.tools, began.release, work_class)


def _pairs(evaluation: Evaluation, subject: Subject, old: Profile, new: Profile) -> list[Pair]:
    arms = {(arm.control, arm.profile): arm for arm in evaluation.began.arms if not arm.agent_command}
    return [
        pair
        for (control, profile), arm in arms.items()
        if profile == old and (other := arms.get((control, new)))
        for pair in evaluation.pairs(arm, other, subject.work_class)
    ]
