"""The last number that a command printed."""

import math
import re
from typing import NamedTuple

from longstride.text import one_line

_NUMBER = re.compile(
    r"""(?<![a-z0-9_])(?<![0-9]\.)
    (?P<number>[-+\u2212]?(?:
        (?>(?:[1-9][0-9]{0,2}(?:[,_'\u00a0\u202f][0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|(?<!\.)\.[0-9]+)
        (?:e[-+]?[0-9]+)?+(?!\.[0-9])
        |(?:nan|inf|infinity)(?![a-z0-9_])|\u221e
    ))(?=[ \t]?(?P<unit>[a-z\u00b5\u03bc%]*))""",
    re.I | re.X,
)
_SECONDS = {
    **dict.fromkeys(("ns", "nsec"), 1e-9),
    **dict.fromkeys(("us", "usec", "\u00b5s", "\u03bcs"), 1e-6),
    **dict.fromkeys(("ms", "msec"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("min", "minute", "minutes"), 60.0),
}
_BYTES = {"b": 1.0, "byte": 1.0, "bytes": 1.0} | {
    f"{prefix}{ending}": float(base**power)
    for power, prefix in enumerate("kmgt", 1)
    for ending, base in (("b", 1000), ("ib", 1024), ("", 1024))
}
_LONGEST_LINE = 2000


class NoScore(Exception):
    """Its text goes on from the command's name."""


class Reading(NamedTuple):
    value: float
    unit: str
    line: str

    def converted(self, unit: str) -> float:
        """Tools such as timeit choose a unit to suit the figure, and 900 us must not lose to 1.2 ms."""
        for table in (_SECONDS, _BYTES):
            if unit != self.unit and {unit.lower(), self.unit.lower()} <= table.keys():
                return float(f"{self.value * table[self.unit.lower()] / table[unit.lower()]:.12g}")
        return self.value


def last_in(output: str) -> Reading:
    for line in reversed(output.splitlines()):
        if found := list(_NUMBER.finditer(line, max(len(line) - _LONGEST_LINE, 0))):
            text, unit = found[-1].group("number", "unit")
            value = float(re.sub("[,_'\u00a0\u202f]", "", text).replace("\u2212", "-").replace("\u221e", "inf"))
            if not math.isfinite(value):
                raise NoScore(f"printed `{one_line(text, 30)}` last, which is not a finite number")
            known = unit == "%" or unit.lower() in _SECONDS | _BYTES
            return Reading(value, unit * known, one_line(line[-100:]))
    raise NoScore("printed no number")


def shown(value: float, unit: str = "") -> str:
    """Whole numbers in full, since one byte may be all that tells two sizes apart."""
    whole = abs(value) < 1e15 and (value == round(value) or abs(value) >= 1e5)
    return f"{value:{',.0f' if whole else '.5g'}} {unit}".strip()


def rough(value: float) -> str:
    return shown(float(f"{value:.2g}"))
