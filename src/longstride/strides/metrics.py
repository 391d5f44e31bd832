"""The metrics of each layer. Each has those of the views `count`, `seconds`, `tokens` and `outcome` that apply."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from longstride.journal.records import Outcome, Usage
from longstride.strides.slices import (
    DELIVERED,
    Activity,
    Delay,
    Role,
    Settlement,
    Slice,
    Touch,
    counted,
    known,
    ratio,
    tokens_in,
)
from longstride.strides.work import Work

Fields = dict[str, Any]
_SPENDERS = (Role.WORKER, Role.AGENT, Role.PLANNER, Role.REVIEWER)
_CUT_SHORT = (Settlement.INTERRUPTED, Settlement.ERROR)


class Metrics:
    def __init__(self, works: Sequence[Work], kept_out: int | None) -> None:
        self._works, self._kept_out = works, kept_out
        self._all = [it for work in works for it in work.slices]
        self._delivery = [it for it in self._all if it.delivers]
        self._touches = [it for work in works for it in work.touches if it.by_person]
        self._counts = counted(self._all)
        self._tokens = tokens_in(self._all)
        self._time = dict.fromkeys(Activity, 0.0)
        for it in self._all:
            for activity, seconds in it.time.items():
                self._time[activity] += seconds
        del self._time[Activity.DELEGATED]
        self._seconds = sum(self._time.values())
        self._accepted = sum(it.outcome is Outcome.VERIFIED for it in works)
        # Nothing is known of the steps where only other agents worked.
        self._told = not self._delivery or not all(it.foreign for it in self._delivery)

    @property
    def fields(self) -> Fields:
        return {
            "effect": self._effect(),
            "delivery": self._delivered(),
            "authority": self._authority(),
            "end_to_end": self._end_to_end(),
        }

    def _if_told(self, number: int | None) -> int | None:
        return number if self._told else None

    def _effect(self) -> Fields:
        own = [it for it in self._delivery if not it.foreign]
        counts, told = counted(own), self._if_told
        seconds = sum(it.seconds for it in own)
        failed = {"ok": counts.effects - counts.failed_effects - counts.unknown_effects}
        failed |= {"failed": counts.failed_effects, "unknown": counts.unknown_effects}
        return {
            "model_steps": {"count": told(counts.steps)},
            "tool_effects": {"count": told(counts.effects), "outcome": failed if self._told else None},
            "model_visible_observations": {"count": told(counts.shown), "bytes": told(counts.shown_bytes)},
            "programs": {"count": told(counts.programs)},
            "per_observation": {
                "count": ratio(counts.effects, counts.shown),
                "seconds": ratio(seconds, counts.shown),
                "tokens": ratio(tokens_in(own), counts.shown),
                "outcome": {"useful_effects": ratio(counted(filter(_useful, own)).effects, counts.shown)},
            },
            "kept_out_of_context": {"count": told(sum(len(it.values) for it in own)), "bytes": told(self._kept_out)},
            "correction_delay": _delays([delay for it in own for delay in it.corrections], "corrected"),
            "boundary_violations": {
                "count": told(counts.refused + counts.denied_hosts),
                "outcome": {"refused": told(counts.refused), "hosts_denied": told(counts.denied_hosts)},
            },
            "replayed_effects": {"count": told(counts.replayed)},
            "duplicated_effects": {"count": told(counts.duplicated)},
        }

    def _delivered(self) -> Fields:
        slices = self._delivery
        settled, deltas = sum(it.settlement in DELIVERED for it in slices), counted(slices).deltas
        seconds, tokens = sum(it.seconds for it in slices), tokens_in(slices)
        todos = [it for work in self._works for it in work.todos.values()]
        kinds = {
            "split": sum(it.split for it in todos),
            "reopened": sum(it.reopened > 0 for it in todos),
            "superseded": sum(it.superseded for it in todos),
            "redundant": sum(bool(it.landing and not (it.landing.evidence or it.landing.files)) for it in todos),
        }
        again = [it for it in slices if it.abandoned]
        control = [it for it in self._all if not it.delivers]
        counts, theirs = counted(slices), counted(control)
        aside = (Activity.CHECKS, Activity.SUMMARIES, Activity.RUNTIME)
        control_seconds = sum(self._time[it] for it in aside) + sum(
            it.time.get(doing, 0) for it in control for doing in (Activity.MODEL, Activity.TOOLS)
        )
        return {
            "slices": {"count": len(slices), "outcome": _tally(it.settlement or "open" for it in slices)},
            **{
                name: {"count": ratio(deltas, each), "seconds": ratio(seconds, each), "tokens": ratio(tokens, each)}
                for name, each in (("per_wake_up", len(slices)), ("per_settlement", settled))
            },
            "settlement_delay": _delays([lag for it in slices for lag in it.lags], "settled"),
            "todos": {"count": len(todos), "outcome": {"landed": sum(bool(it.landing) for it in todos)}},
            **{f"{kind}_todos": {"count": n, "rate": ratio(n, len(todos))} for kind, n in kinds.items()},
            "repeated_progress": _spent(again)
            | {"outcome": {"stalls": self._if_told(counts.stalls), "rereads": self._if_told(counts.rereads)}},
            "control_plane_share": {
                "count": ratio(self._if_told(theirs.steps + counts.summaries), self._counts.steps),
                "seconds": ratio(control_seconds, self._seconds),
                "tokens": ratio(self._if_told(known([tokens_in(control), counts.summary_tokens])), self._tokens),
            },
        }

    def _authority(self) -> Fields:
        touches, endings = self._touches, list[str]()
        for work in self._works:
            endings += [it.kind for it in work.touches if it.changed] + [work.outcome or "open"] * bool(work.slices)
        changed, idle = [it for it in touches if it.changed], [it for it in touches if not it.changed]
        outside = sum(work.out_of_scope[it] for work in self._works for it in work.slices)
        return {
            "interventions": _attention(touches),
            "changed_authority": _attention(changed),
            "left_authority": _attention(idle),
            "attention_per_accepted_outcome": {
                "count": ratio(len(touches), self._accepted),
                "seconds": ratio(_attention(touches)["seconds"], self._accepted),
            },
            "voided_by_steering": _spent([it for it in self._all if it.voided]),
            "segments": {"count": len(endings), "outcome": _tally(endings)},
            "scope_violations": {"count": outside + self._counts.strayed},
        }

    def _end_to_end(self) -> Fields:
        slices, counts = self._all, self._counts
        useful = list(filter(_useful, self._delivery))
        usage = {name: known(getattr(it.usage, name) for it in slices) for name in Usage.__struct_fields__}
        cost = usage.pop("cost_usd")
        spans = [(it.spans[0][0], it.spans[-1][1]) for it in slices if it.spans]
        lost = [it for it in slices if it.settlement in _CUT_SHORT and not (it.kept or it.abandoned or it.voided)]
        return {
            "success": {
                "count": self._accepted,
                "rate": ratio(self._accepted, len(self._works)),
                "outcome": _tally(it.outcome or "open" for it in self._works),
            },
            "time": {
                "seconds": round(sum(end - start for start, end in merged(spans)), 3),
                "busy_seconds": {str(activity): round(seconds, 3) for activity, seconds in self._time.items()},
            },
            "tokens": {
                "tokens": self._tokens,
                **usage,
                "by_role": {str(role): tokens_in(it for it in slices if it.role is role) for role in _SPENDERS},
                "summaries": counts.summary_tokens if self._tokens is not None else None,
                "unreported_slices": sum(it.tokens is None for it in slices),
            },
            "cost": {"usd": cost and round(cost, 6)},
            "useful_work_density": {
                "count": ratio(self._if_told(counted(useful).effects), counts.effects),
                "seconds": ratio(sum(it.seconds for it in useful), self._seconds),
                "tokens": ratio(tokens_in(useful), self._tokens),
            },
            "lost_to_interruptions": _spent(lost)
            | {
                "outcome": {
                    "interruptions": sum(it.settlement in _CUT_SHORT for it in slices),
                    "unknown_effects": counts.unknown_effects,
                }
            },
            "diff_to_review": {"count": known(it.files for it in self._works), "lines": None},
            "false_claims": {"count": counts.false_claims, "rate": ratio(counts.false_claims, counts.claims)},
            "escaped_defects": {"count": sum(len(it.escapes) for it in self._works)},
        }


def merged(spans: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """So that time counts once, however many agents were at work in it."""
    found: list[tuple[float, float]] = []
    for start, end in sorted(spans):
        if found and start <= found[-1][1]:
            start, end = found[-1][0], max(found.pop()[1], end)
        found.append((start, end))
    return found


def _useful(it: Slice) -> bool:
    return it.kept and not it.voided


def _tally(names: Iterable[str]) -> dict[str, int]:
    return dict(sorted(Counter(map(str, names)).items()))


def _spent(slices: list[Slice]) -> Fields:
    return {"count": len(slices), "seconds": round(sum(it.seconds for it in slices), 3), "tokens": tokens_in(slices)}


def _attention(touches: list[Touch]) -> Fields:
    """The seconds are those that gates waited for their answers. How long a person looked, nothing records."""
    waited = sum(max(it.mark.at - it.asked.at, 0) for it in touches if it.asked)
    return {"count": len(touches), "seconds": round(waited, 3), "outcome": _tally(it.kind for it in touches)}


def _delays(delays: list[Delay], word: str) -> Fields:
    """The means, in steps, seconds and tokens, of those that were answered."""
    answered = [it for it in delays if it.answered]
    counted_tokens = [it.tokens for it in answered if it.tokens is not None]
    return {
        "count": ratio(sum(it.steps for it in answered), len(answered)),
        "seconds": ratio(sum(it.seconds for it in answered), len(answered)),
        "tokens": ratio(sum(counted_tokens), len(counted_tokens)),
        "outcome": {word: len(answered), f"not_{word}": len(delays) - len(answered)},
    }
