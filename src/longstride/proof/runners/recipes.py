"""Reading a Makefile or a justfile without running it. What this cannot follow is marked as uncertain."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

_LONGEST_VALUE = 2000
_MOST_INCLUDED = 300
_INCLUDE = re.compile(r"(?:-?include|sinclude|import\??)\s+(.+)")
_VARIABLE = re.compile(r"(?:(?:export|override)\s+)*([\w.-]+)\s*(:{0,2}=|[?+!]=)\s*(.*)")
_RULE = re.compile(r"([^:=#]+)::?(?!=)([^;#]*)(?:;(.*))?")
_JUST_RULE = re.compile(r"@?([\w-]++)[^:]*:(?!=)([^#]*)()")
_CONDITIONAL = re.compile(r"(?:ifn?eq|ifn?def|define|\.ONESHELL|\.RECIPEPREFIX|set shell|\[\w+)\b")
_REFERENCE = re.compile(r"\$\$|\$[({]([\w.-]+)[)}]|\{\{\s*([\w-]+)\s*\}\}")


class Recipes:
    def __init__(self, tool: str, text: str, given: Mapping[str, str], load: Callable[[str], str | None]) -> None:
        self._just = tool == "just"
        self._given = given
        self._variables = {"MAKE": "make", "CURDIR": ".", "PWD": "."}
        self._needs: dict[str, list[str]] = defaultdict(list)
        self._lines: dict[str, list[str]] = defaultdict(list)
        self._plain = True  # nothing was met that could choose among recipes
        self._loaded: set[str] = set()
        self._settings: list[str] = []
        self._parse(text, load)

    @property
    def settings(self) -> str:
        """All that is not a recipe's line, where variables are exported."""
        return "".join(self._settings)

    def _parse(self, text: str, load: Callable[[str], str | None]) -> None:
        targets: list[str] = []
        for line in text.replace("\\\n", " ").splitlines():
            if line.startswith(("\t", " ") if self._just else "\t") and targets:
                for target in targets:
                    self._lines[target].append(line.strip())
                continue
            if not (line := line.strip()) or line.startswith("#"):
                continue
            self._settings.append(line + "\n")
            if _CONDITIONAL.match(line):
                self._plain = False
            elif found := _VARIABLE.match(line):
                name, value = found[1], found[3].partition(" #")[0].strip("\"'" if self._just else " ")
                if found[2] == "+=":
                    value = f"{self._variables.get(name, '')} {value}"
                if found[2] != "?=" or name not in self._variables:
                    self._variables[name] = value[:_LONGEST_VALUE]
                self._plain &= name != "SHELL" or value.endswith("sh")
            elif found := _INCLUDE.match(line):
                for name in self._expand(found[1]).replace("'", "").replace('"', "").split():
                    if name not in self._loaded:
                        self._loaded.add(name)
                        included = load(name) if len(self._loaded) <= _MOST_INCLUDED else None
                        self._plain &= included is not None
                        self._parse(included or "", load)
            elif found := (_JUST_RULE if self._just else _RULE).match(line):
                targets = self._expand(found[1]).split()
                for target in targets:
                    self._needs[target] += [] if "=" in found[2] else self._expand(found[2]).split()
                    self._lines[target] += filter(None, [found[3]])

    def _expand(self, text: str) -> str:
        @cache  # or variables that each name the next many times would cost exponential time
        def value_of(name: str, depth: int) -> str:
            if (known := self._given.get(name, self._variables.get(name))) is None or depth > 4:
                return f"${{{name}}}"
            return filled(known[:_LONGEST_VALUE], depth + 1)[:_LONGEST_VALUE]

        def filled(text: str, depth: int) -> str:
            dollar = "$$" if self._just else "$"
            return _REFERENCE.sub(lambda it: dollar if it[0] == "$$" else value_of(it[1] or it[2], depth), text)

        return filled(text, 0) if _REFERENCE.search(text) else text

    def lines(self, targets: Sequence[str], *, exists: Callable[[str], bool]) -> Iterator[tuple[str, bool]]:
        """Each line that these targets may run, and whether it is certain to."""
        first = [target for target in self._needs if not target.startswith(".") and "%" not in target][:1]
        default = self._variables.get(".DEFAULT_GOAL", "").split() or first
        pending, seen = [(target, self._plain) for target in targets or default], set()
        patterns, phonies = [rule for rule in self._needs if "%" in rule], set(self._needs.get(".PHONY", ()))
        for target, certain in pending:  # it grows on the way
            if target in seen:
                continue
            seen.add(target)
            if target not in self._needs:
                pending += [(rule, False) for rule in patterns if _matches(rule, target)]
                continue
            # A target that names a file may be up to date. One that a folder hides (`test/`) stays certain: make then
            # passes without running a test, and that deserves the fault.
            phony = self._just or target in phonies
            certain &= phony or not (exists(target) or "/" in target or target.startswith("."))
            pending += [(need, certain) for need in self._needs[target]]
            lines = [self._expand(line).lstrip("@-+ \t") for line in self._lines[target]]
            if self._just and lines and lines[0].startswith("#!"):
                yield "\n".join(lines), False
            else:
                yield from ((line, certain) for line in lines)


def _matches(pattern: str, target: str) -> bool:
    before, _, after = pattern.partition("%")
    return target.startswith(before) and target.endswith(after)
