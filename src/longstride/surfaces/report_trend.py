"""`stride report --trend`, for people."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from longstride.surfaces.report_timeline import Line

HEADS = ("day", "model", "steps", "reads/edit", "unread edits", "cache hits", "stalls", "false claims")
_HABITS = {
    "read_to_edit": "reads per edit",
    "edits_without_read": "edits without a read",
    "cache_hits": "cache hits",
    "stalls": "stalls",
    "false_claims": "false claims",
}
_PARTS = {"prompt": "system prompt", "served": "model that answered"}


def lines(rows: Sequence[Mapping[str, Any]]) -> list[Line]:
    if not rows:
        return [[("No model took a step in that time. --since and --all look further.", "")]]
    table = [HEADS, *map(cells_of, rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]

    def laid_out(cells: Sequence[str]) -> str:
        return "  ".join(
            it.ljust(w) if n < 2 else it.rjust(w) for n, (it, w) in enumerate(zip(cells, widths, strict=True))
        )

    found: list[Line] = [[(laid_out(HEADS), "dim")]]
    for row, cells in zip(rows, table[1:], strict=True):
        found.append([(laid_out(cells), "")])
        found += [[(f"  {note}", "yellow" if row["moved"] else "dim")] for note in notes_of(row)]
    misses = sum((Counter(row["cache"]["misses"]) for row in rows), Counter[str]())
    if misses:
        found += [[], [("Why the cache missed", "bold")]]
        found += [[(f"{n:>7,}  {cause.replace('_', ' ')}", "")] for cause, n in misses.most_common()]
    return found


def cells_of(row: Mapping[str, Any]) -> tuple[str, ...]:
    cache, mode = row["cache"], row["setup"]["mode"]
    marks = ["agents"] * (row["role"] == "agent") + [mode] * (mode not in (None, "auto"))
    return (
        row["day"],
        (row["setup"]["model"] or "unknown") + f" ({', '.join(marks)})" * bool(marks),
        f"{row['steps']:,}",
        "-" if row["read_to_edit"] is None else f"{row['read_to_edit']:.1f}",
        f"{row['edits_without_read']:,} of {row['edits']:,}",
        "unknown" if cache["hits"] is None else f"{cache['hits'] / cache['requests']:.0%}",
        f"{row['stalls']:,}",
        f"{row['false_claims']:,} of {row['claims']:,}",
    )


def notes_of(row: Mapping[str, Any]) -> list[str]:
    def short(name: str, value: str) -> str:
        return value[:8] if name in ("prompt", "tools") else value

    changed = ", ".join(
        f"{_PARTS.get(name, name)} {short(name, was)} → {short(name, now)}"
        for name, (was, now) in row["changed"].items()
    )
    moved = ", ".join(f"{_HABITS[name]} went {way}" for name, way in row["moved"].items())
    unexplained = ", with no recorded change" * (not changed)
    return [f"changed: {changed}"] * bool(changed) + [f"moved: {moved}{unexplained}"] * bool(moved)
