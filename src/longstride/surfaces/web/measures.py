"""Where time and money went: the stride timeline of one piece of work, and the spend of a period."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from itertools import groupby

from longstride.journal.store import Journal, Stream
from longstride.strides import report as reports
from longstride.strides.slices import Slice, known
from longstride.surfaces import report_page, report_timeline, report_trend
from longstride.surfaces.web.replies import Fields, shown

_MOST_ROWS = 40


def timeline(journal: Journal, stream: Stream, columns: int) -> Fields:
    report = reports.of(journal, stream)
    seconds, lanes = report_timeline.lanes_of(report, columns)
    fields = {
        "seconds": seconds,
        "columns": columns,
        "lanes": [{"name": name, "cells": [[*it, len(list(run))] for it, run in groupby(row)]} for name, row in lanes],
        "facts": report_page.facts_of(report) if report.slices else {},
        "findings": report_page.findings_of(report),
    }
    return shown(fields, stream.root)


def spend(journal: Journal, days: int) -> Fields:
    """A slice counts on the day, by this machine's clock, on which it ended."""
    first = date.today() - timedelta(days - 1)
    report = reports.of_period(journal, time.mktime(first.timetuple()), None, advise=False)
    roots = {it: work.stream.root for work in report.works for it in work.slices}

    def grouped(key: Callable[[Slice], str]) -> dict[str, list[Slice]]:
        groups = defaultdict[str, list[Slice]](list)
        for it in report.slices:
            groups[key(it)].append(it)
        return groups

    def ranked(key: Callable[[Slice], str]) -> list[Fields]:
        rows = [{"name": name, **_sums(group)} for name, group in grouped(key).items()]
        return sorted((it for it in rows if it["steps"]), key=lambda it: -(it["tokens"] or 0))[:_MOST_ROWS]

    by_day, habits = grouped(lambda it: date.fromtimestamp(it.closed.at).isoformat()), report.trend[-_MOST_ROWS:]
    names = [(first + timedelta(number)).isoformat() for number in range(days)]
    return {
        "total": _sums(report.slices),
        "days": [{"day": name, **_sums(by_day[name])} for name in names],
        "workspaces": ranked(roots.__getitem__),
        "models": ranked(lambda it: it.setup.model or "unknown"),
        "habits": {
            "heads": report_trend.HEADS,
            "rows": [{"cells": report_trend.cells_of(it), "notes": report_trend.notes_of(it)} for it in habits],
        },
    }


def _sums(slices: Sequence[Slice]) -> Fields:
    return {
        "steps": sum(it.counts.steps for it in slices),
        "seconds": round(sum(it.seconds for it in slices), 1),
        "tokens": known(it.tokens for it in slices),
        "cached_tokens": known(it.usage.cached_tokens for it in slices),
        "cost_usd": known(it.usage.cost_usd for it in slices),
    }
