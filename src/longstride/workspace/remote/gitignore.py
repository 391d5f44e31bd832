"""Git's ignore rules, for a machine that may have neither git nor a library for them."""

import itertools
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

_PART = re.compile(r"(?s)((?:^|(?<=/))\*\*+(?:/|$))|(\*+|\\.|\[[!^]?\]?(?:\[:\w+:\]|\\.|[^]\\])*\]|.)")
_MEMBER = re.compile(r"(?s)\[:(\w+):\]|\\?(.)(?:-\\?(.))?")
_CLASSES = {
    "alpha": "a-zA-Z",
    "digit": "0-9",
    "alnum": "a-zA-Z0-9",
    "upper": "A-Z",
    "lower": "a-z",
    "xdigit": "0-9a-fA-F",
    "space": r"\s",
    "blank": " \t",
    "cntrl": "\0-\x1f\x7f",
    "graph": "!-~",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
}
_LONGEST_LINE = 4096


class Rule(NamedTuple):
    pattern: re.Pattern[str]
    ignores: bool
    folders_only: bool


@lru_cache(4096)
def parse(text: str, folder: str = "") -> tuple[Rule, ...]:
    """`folder` is that of the ignore file: empty, or with a slash at its end."""
    rules = []
    for line in (it for it in text.removeprefix("\ufeff").split("\n") if len(it) <= _LONGEST_LINE):
        line = re.sub(r"(?<!\\) +$", "", line.removesuffix("\r"))
        glob = line.removeprefix("!").removesuffix("/")
        if glob and not line.startswith("#"):
            pattern = _translated(_PART.findall(glob.removeprefix("/") if "/" in glob else f"**/{glob}"))
            rules.append(Rule(re.compile(re.escape(folder) + pattern), line[0] != "!", line.endswith("/")))
    return tuple(rules)


def ignores(rules: Sequence[Rule], name: str, *, folder: bool) -> bool:
    """The last rule that matches decides."""
    for rule in reversed(rules):
        if (folder or not rule.folders_only) and rule.pattern.fullmatch(name):
            return rule.ignores
    return False


def _translated(parts: list[tuple[str, str]]) -> str:
    """Of wildcards of one kind, all but the last keep their shortest fit. To try every fit takes exponential time."""
    numbers = itertools.count()

    def joined(pieces: list[str], wildcard: str) -> str:
        between = (f"(?=(?P<_{n}>{wildcard}?{it}))(?P=_{n})" for it, n in zip(pieces[1:-1], numbers, strict=False))
        return pieces[0] + "".join(between) + f"{wildcard}{pieces[-1]}" * (len(pieces) > 1)

    runs = [[""]]
    for any_depth, part in parts:
        if any_depth:  # at the end it is `**/*`
            runs.append([""] if any_depth.endswith("/") else ["", ""])
        elif part.startswith("*"):
            runs[-1].append("")
        else:
            runs[-1][-1] += _one_character(part)
    return joined([joined(pieces, "[^/]*") for pieces in runs], "(?:[^/]*/)*")


def _one_character(part: str) -> str:
    if not (part.startswith("[") and len(part) > 2):
        return {"?": "[^/]", "[": "(?!)", "\\": "(?!)"}.get(part) or re.escape(part[-1])
    negated, members = part[1] in "!^", ""
    for named, low, high in _MEMBER.findall(part[1 + negated : -1]):
        if named and named not in _CLASSES:
            return "(?!)"
        members += _CLASSES.get(named) or re.escape(low) + f"-{re.escape(high)}" * (high > low)
    return f"(?!/)[{'^' * negated}{members}]" if members else "(?!)"
