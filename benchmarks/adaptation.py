"""How often the rules of `stride adapt` promote, and roll back, for simulated models of known behaviour.

    python benchmarks/adaptation.py [--users 1000]

No model is called. A simulated user evaluates six tasks five times, asks for a promotion, and repeats that.
"""

import argparse
import random
import statistics
from dataclasses import dataclass

from longstride.agent.promotions import alarmed
from longstride.journal.eval_events import TrialScored
from longstride.journal.records import Outcome
from longstride.strides.adaptation import doubt, weigh
from longstride.strides.evaluation.summary import share

MIXED = (0.2, 0.3, 0.45, 0.55, 0.7, 0.7)
EASY = (0.9, 0.9, 0.95, 0.95, 1, 1)
COMPARISONS = 12
"""Three layers, in each of four work classes."""


@dataclass(frozen=True)
class Model:
    chances: tuple[float, ...] = MIXED
    """Of passing each task, under the old profile."""
    gain: float = 0
    cost: float = 1
    """What the new profile adds to each chance, and what it multiplies tokens by."""

    def evaluation(self, rng):
        return [
            (_trial(rng, task, chance, 1), _trial(rng, task, chance + self.gain, self.cost))
            for _ in range(5)
            for task, chance in enumerate(self.chances)
        ]


def _trial(rng, task, chance, cost):
    """Half of the failures are false claims. Tokens vary from run to run by about 40%."""
    roll = rng.random()
    passed, claimed = roll < chance, roll < (1 + chance) / 2
    outcome = Outcome.UNVERIFIED if claimed else Outcome.FAILED
    tokens = round(20_000 * cost * rng.lognormvariate(0, 0.4))
    return TrialScored(0, str(task), "", 0, outcome, passed, false_claim=claimed and not passed, tokens=tokens)


def first_look(model, rng, looks, decides):
    """After how many evaluations it `decides`, if it ever does."""
    pairs = []
    for look in range(1, looks + 1):
        pairs += model.evaluation(rng)
        if decides(pairs):
            return look
    return None


def promoted(model, rng, looks):
    return first_look(model, rng, looks, lambda pairs: weigh(pairs).promote)


def falsely_promoted(model, rng, looks):
    return any(promoted(model, rng, looks) for _ in range(COMPARISONS))


def rolled_back(model, rng, looks):
    return first_look(model, rng, looks, lambda pairs: doubt(pairs, cheaper=False))


def naively_promoted(model, rng, looks):
    """For scale: a one-sided test at 5%, at each look and for each comparison."""

    def significant(pairs):
        gains = [new.passed - old.passed for old, new in pairs]
        return sum(gains) > 1.645 * sum(map(abs, gains)) ** 0.5

    return any(first_look(model, rng, looks, significant) for _ in range(COMPARISONS))


def real_runs_until_rollback(usual, failing, rng, most):
    runs = [rng.random() < failing for _ in range(most)]
    return next(n for n in range(most + 1) if alarmed(runs[:n], usual)) if alarmed(runs, usual) else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=1000)
    users, looks = parser.parse_args().users, 10

    def row(name, simulate, *given, most=looks):
        rng = random.Random(name)
        results = [simulate(*given, rng, most) for _ in range(users)]
        found, when = share(map(bool, results)), [it for it in results if it and it is not True]
        median = f", after a median of {statistics.median(when):g}" if when else ""
        print("  {:<58}{:6.1%} ({:.1%} to {:.1%})".format(name, found["rate"], *found["interval"]) + median, flush=True)

    print(f"Simulated: {users} users, each with up to {looks} evaluations of 30 pairs a comparison.")
    print(f"Any promotion in {COMPARISONS} comparisons, with no true difference")
    row("mixed tasks", falsely_promoted, Model())
    row("easy tasks", falsely_promoted, Model(EASY))
    row("mixed tasks, by a plain 5% test in place of ours", naively_promoted, Model())
    print("Promoted, in one comparison")
    for gain in (0.3, 0.2, 0.1, -0.1):
        row(f"{gain * 100:+.0f} points", promoted, Model(gain=gain))
    row("the same at 60% of the tokens, easy tasks", promoted, Model(EASY, cost=0.6))
    row("the same at 60% of the tokens, mixed tasks", promoted, Model(cost=0.6))
    row("-10 points at 60% of the tokens, easy tasks", promoted, Model(EASY, -0.1, 0.6))
    row("+30 points at three times the tokens", promoted, Model(gain=0.3, cost=3))
    print("Rolled back by later evaluations")
    for gain in (-0.2, 0, 0.2):
        row(f"{gain * 100:+.0f} points", rolled_back, Model(gain=gain))
    print("Rolled back within 100 real runs, where 20% usually fail")
    for failing in (0.8, 0.5, 0.2, 0.1):
        row(f"{failing:.0%} fail", real_runs_until_rollback, 0.2, failing, most=100)


if __name__ == "__main__":
    main()
