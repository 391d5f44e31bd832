"""Habits of the agent from day to day, and what had changed when one of them moved."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import date
from typing import Any

from longstride.strides.slices import Counts, Role, Setup, Slice, counted, known, ratio

SURE = 3
"""Standard errors. A difference of fewer is taken for chance."""
FEWEST = 10


def trend(slices: Iterable[Slice]) -> list[dict[str, Any]]:
    """A row for each day, role and set-up. Each is held against the last of its role and mode, by its model if any."""
    groups = defaultdict[tuple[str, Role, Setup], list[Slice]](list)
    for it in sorted((it for it in slices if it.delivers and it.counts.steps), key=lambda it: it.opened):
        groups[date.fromtimestamp(it.opened.at).isoformat(), it.role, it.setup].append(it)
    rows, last = [], dict[object, tuple[Setup, dict[str, tuple[int, int]]]]()
    for (day, role, setup), group in groups.items():
        counts, misses = counted(group), sum((it.misses for it in group), Counter[str]())
        shares = _shares(counts, misses.total())
        old, before = last.get((role, setup.mode, setup.model)) or last.get((role, setup.mode)) or (setup, shares)
        last[role, setup.mode, setup.model] = last[role, setup.mode] = setup, shares
        sent = known(it.usage.input_tokens for it in group if it.usage.cached_tokens is not None)
        rows.append(
            {
                "day": day,
                "role": str(role),
                "setup": setup._asdict(),
                "slices": len(group),
                "first_turn_key": group[0].key,
                **{name: getattr(counts, name) for name in ("steps", "reads", "edits", "stalls", "claims")},
                "read_to_edit": ratio(counts.reads, counts.edits),
                "edits_without_read": counts.blind_edits,
                "false_claims": counts.false_claims,
                "cache": {
                    "requests": counts.cache_requests,
                    "hits": counts.cache_requests - misses.total() if counts.cache_requests else None,
                    "token_share": ratio(known(it.usage.cached_tokens for it in group), sent),
                    "misses": dict(sorted(misses.items())),
                },
                "changed": {
                    name: [was, now]
                    for name, was, now in zip(Setup._fields, old, setup, strict=True)
                    if was and now and was != now
                },
                "moved": {name: way for name, now in shares.items() if (way := _way(before[name], now))},
            }
        )
    return rows


def _shares(counts: Counts, misses: int) -> dict[str, tuple[int, int]]:
    return {
        "read_to_edit": (counts.reads, counts.reads + counts.edits),
        "edits_without_read": (counts.blind_edits, counts.edits),
        "cache_hits": (counts.cache_requests - misses, counts.cache_requests),
        "stalls": (counts.stalls, counts.steps),
        "false_claims": (counts.false_claims, counts.claims),
    }


def _way(before: tuple[int, int], now: tuple[int, int]) -> str | None:
    """A test of two proportions."""
    (a, of_a), (b, of_b) = before, now
    if min(of_a, of_b) < FEWEST or not 0 < (both := (a + b) / (of_a + of_b)) < 1:
        return None
    errors = (b / of_b - a / of_a) / math.sqrt(both * (1 - both) * (1 / of_a + 1 / of_b))
    return None if abs(errors) < SURE else "up" if errors > 0 else "down"
