"""The three layers of a report over one axis of working time. Time in which nothing ran is left out."""

import textwrap
from bisect import bisect_right
from collections import defaultdict
from itertools import accumulate, groupby

from longstride.strides.metrics import merged
from longstride.strides.report import Report
from longstride.strides.slices import Activity, Role, Settlement, Slice
from longstride.text import one_line

LABEL = 14
_MOST_LANES = 10
Line = list[tuple[str, str]]
Cell = tuple[str, str, str]
"""A character, its style, and its meaning."""

_BLANK: Cell = (" ", "", "")
_GOES_ON: Cell = ("─", "dim", "")
_DOING: dict[Activity, Cell] = {
    Activity.MODEL: ("m", "cyan", "model"),
    Activity.TOOLS: ("t", "blue", "tools"),
    Activity.CHECKS: ("c", "green", "checks"),
    Activity.SUMMARIES: ("s", "magenta", "summary"),
    Activity.OTHER_AGENT: ("a", "cyan", "other agent"),
    Activity.PERSON: ("w", "yellow", "waits for you"),
    Activity.RUNTIME: ("·", "dim", "runtime"),
}
_CUT: Cell = ("|", "yellow", "cut off")
_FAILED: Cell = ("✗", "red", "failed")
_ENDS: dict[Settlement | None, Cell] = {
    Settlement.MET: ("✓", "green", "proved"),
    Settlement.UNCHECKED: ("o", "", "done, unchecked"),
    Settlement.FAILED: _FAILED,
    Settlement.GIVEN_UP: _FAILED,
    Settlement.GATED: ("…", "yellow", "waits"),
    Settlement.ASLEEP: ("…", "yellow", "waits"),
    None: (">", "cyan", "not ended"),
}
_CHANGE: Cell = ("!", "magenta", "authority changed")
_NO_CHANGE: Cell = ("?", "yellow", "you, with no change")


class _Axis:
    def __init__(self, report: Report, columns: int) -> None:
        spans = [(it.spans[0][0], it.spans[-1][1]) for it in report.slices if it.spans]
        self._spans = merged(spans)
        self._starts = [start for start, _ in self._spans]
        self._before = [0.0, *accumulate(end - start for start, end in self._spans)]
        self.columns, self.seconds = columns, self._before[-1]

    def place(self, at: float) -> float:
        number = max(bisect_right(self._starts, at) - 1, 0)
        start, end = self._spans[number]
        return (self._before[number] + min(max(at, start), end) - start) / self.seconds * self.columns

    def column(self, at: float) -> int:
        return min(int(self.place(at)), self.columns - 1)


def lanes_of(report: Report, columns: int) -> tuple[float, list[tuple[str, list[Cell]]]]:
    """The seconds that the axis stands for, and each lane's name and cells."""
    axis = _Axis(report, columns)
    if not axis.seconds:
        return 0, []
    lanes = [("effect", _effects(report, axis)), *_deliveries(report, axis), ("authority", _authority(report, axis))]
    if report.signals:
        lanes.append(("signals", row := [_BLANK] * axis.columns))
        for signal in report.signals:
            row[axis.column(signal.evidence[0].at)] = ("^", "red", "signal")
    return axis.seconds, lanes


def lines(report: Report, width: int) -> list[Line]:
    lanes = lanes_of(report, width - LABEL)[1]
    found: list[Line] = [
        [(name.ljust(LABEL), "dim"), *(("".join(it[0] for it in run), style) for style, run in groupby(row, _style))]
        for name, row in ((name, _trimmed(row)) for name, row in lanes)
    ]
    key = dict.fromkeys(f"{cell[0]} {cell[2]}" for _, row in lanes for cell in row if cell[2])
    legend = textwrap.wrap("  ".join(it.replace(" ", "\0") for it in key), width - LABEL)
    return [*found, *([(" " * LABEL + line.replace("\0", " "), "dim")] for line in legend)]


def _style(cell: Cell) -> str:
    return cell[1]


def _trimmed(row: list[Cell]) -> list[Cell]:
    return row[: max((n + 1 for n, cell in enumerate(row) if cell is not _BLANK), default=0)]


def _effects(report: Report, axis: _Axis) -> list[Cell]:
    """What most of each column's time went on."""
    columns = [defaultdict[Activity, float](float) for _ in range(axis.columns)]
    scale, last = axis.columns / axis.seconds, axis.columns - 1
    for spans in filter(None, (it.spans for it in report.slices)):
        offset = axis.place(spans[0][0]) - spans[0][0] * scale  # nothing is left out within a slice
        for start, end, activity in spans:
            left, right = start * scale + offset, end * scale + offset
            column = int(left)
            while right > column + 1 and column < last:
                columns[column][activity] += column + 1 - left
                left = column = column + 1
            columns[column if column < last else last][activity] += right - left
    for times in columns:
        times.pop(Activity.DELEGATED, None)
    return [_DOING[max(it, key=it.__getitem__)] if it else _BLANK for it in columns]


def _deliveries(report: Report, axis: _Axis) -> list[tuple[str, list[Cell]]]:
    """A lane for each todo or agent, while they are few."""
    lanes: dict[str, list[Slice]] = {}
    for it in sorted((it for it in report.slices if it.role is not Role.SCRIPT), key=lambda it: not it.delivers):
        lanes.setdefault(it.todo or it.agent if it.delivers else f"({it.role})", []).append(it)
    if len(lanes.keys() - {f"({Role.ACCEPTANCE})"}) < 2 or len(lanes) > _MOST_LANES or not report.subject:
        lanes = {}
    rows: list[tuple[str, list[Cell]]] = []
    for name, slices in [("delivery", [it for it in report.slices if it.delivers]), *lanes.items()]:
        row = [_BLANK] * axis.columns
        for it in slices:
            first, last = axis.column(it.spans[0][0] if it.spans else it.opened.at), axis.column(it.closed.at)
            row[first : last + 1] = [_GOES_ON] * (last + 1 - first)
        # Where several end in one column, trouble is what shows.
        for it in sorted(slices, key=lambda it: it.settlement is not Settlement.MET):
            row[axis.column(it.closed.at)] = _ENDS.get(it.settlement, _CUT)
        rows.append((name if not rows else f" {one_line(name, LABEL - 2)}", row))
    return rows


def _authority(report: Report, axis: _Axis) -> list[Cell]:
    row = [_GOES_ON] * axis.columns
    for touch in sorted((it for work in report.works for it in work.touches), key=lambda it: it.changed):
        row[axis.column(touch.mark.at)] = _CHANGE if touch.changed else _NO_CHANGE
    return row
