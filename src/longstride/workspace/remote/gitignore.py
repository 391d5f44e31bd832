"""Git's ignore rules, for a machine that may have neither git nor a library for them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

_PART = re.compile(r"(?s)((?:^|(?<=/))\*\*+(?:/|$))|(\*+|\\.|\[[!^]?\]?(?:\[:\w+:\]|\\.|[^]\\])*\]|.)")
_CLASSES = {"alpha": "a-zA-Z", "digit": "0-9", "alnum": "a-zA-Z0-9", "upper": "A-Z", "lower": "a-z", "space": r"\s"}


class Rule(NamedTuple):
    pattern: re.Pattern[str]
    ignores: bool
    folders_only: bool


@lru_cache(4096)
def parse(text: str, folder: str = "") -> tuple[Rule, ...]:
    """`folder` is that of the ignore file: empty, or with a slash at its end."""
    rules = []
    for line in text.removeprefix("\ufeff").split("\n"):
        line = re.sub(r"(?<!\\) +$", "", line.removesuffix("\r"))
        glob = line.removeprefix("!").removesuffix("/")
        if glob and not line.startswith("#"):
            anywhere = "" if "/" in glob else "(?:.*/)?"
            pattern = anywhere + "".join(_translated(*found) for found in _PART.findall(glob.removeprefix("/")))
            with suppress(re.error):
                rules.append(Rule(re.compile(re.escape(folder) + pattern, re.S), line[0] != "!", line.endswith("/")))
    return tuple(rules)


def ignores(rules: Sequence[Rule], name: str, *, folder: bool) -> bool:
    """The last rule that matches decides."""
    for rule in reversed(rules):
        if (folder or not rule.folders_only) and rule.pattern.fullmatch(name):
            return rule.ignores
    return False


def _translated(any_depth: str, part: str) -> str:
    if any_depth:
        return "(?:.*/)?" if any_depth.endswith("/") else ".*"
    if part.startswith("[") and len(part) > 2:
        negated, members = part[1] in "!^", ""
        for named, escaped, plain in re.findall(r"(?s)\[:(\w+):\]|\\(.)|(.)", part[1 + (part[1] in "!^") : -1]):
            members += _CLASSES.get(named) or ("-" if plain == "-" else re.escape(plain or escaped))
        return f"(?!/)[{'^' * negated}{members}]"
    return {"*": "[^/]*", "?": "[^/]", "[": "(?!)"}.get(part[0]) or re.escape(part[-1])
