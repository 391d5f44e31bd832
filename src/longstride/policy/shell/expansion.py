"""Brace, tilde and file name expansion, as bash does them by default.

A pattern is a word with its quotes removed, in which each quoted special character is moved to a private plane of
Unicode, so that it stays inert until the end.
"""

import fnmatch
import os
import re

from longstride.policy.shell.paths import locate
from longstride.policy.shell.script import Matched

_QUOTE = {ord(char): 0x10FF00 + ord(char) for char in "*?[]{},~!^-"}
_UNQUOTE = {quoted: plain for plain, quoted in _QUOTE.items()}
_FOR_FNMATCH = _UNQUOTE | {_QUOTE[ord(char)]: f"[{char}]" for char in "*?["}
_GLOB = re.compile(r"[*?]|\[[^[]*\]")
_SET = re.compile(r"\[[!^]?[A-Za-z0-9._-]+\]")
_BRACES = re.compile(r"\{([^{},]*,[^{}]*|(0|[1-9]\d?)\.\.(0|[1-9]\d?))\}")
_MAX_LENGTH = 4096
_MAX_WORDS = 100
_MAX_NAMES = 20_000


def quote(text: str) -> str:
    return text.translate(_QUOTE)


def is_glob(pattern: str) -> bool:
    return bool(_GLOB.search(pattern))


def literal(pattern: str) -> str | None:
    """The word itself, if no expansion applies to it."""
    braces = "{" in pattern and re.search(r"(,|\.\.)", pattern.partition("{")[2].rpartition("}")[0])
    tilde = re.match(r"~|\w+\+?=(.*:)?~", pattern, re.S)
    return None if braces or tilde or is_glob(pattern) else pattern.translate(_UNQUOTE)


class Expander:
    """Expands the words of one script, within one budget."""

    def __init__(self, listed: list[str]) -> None:
        self._listed = listed
        self._budget = _MAX_NAMES

    def expand(self, pattern: str, cwd: str | None) -> list[str] | None:
        """The arguments that a pattern gives, or None if they cannot be known."""
        values: list[str] = []
        pending = [pattern]
        for _ in range(_MAX_WORDS if len(pattern) < _MAX_LENGTH else 0):
            word = pending.pop()
            if braces := _BRACES.search(word):
                head, tail = word[: braces.start()], word[braces.end() :]
                low, high = sorted((int(braces[2] or 0), int(braces[3] or 0)))
                parts = list(map(str, range(low, high + 1))) if braces[2] else braces[1].split(",")
                if "{" in head or not all(head + part + tail for part in parts) or int(braces[2] or 0) > low:
                    return None
                pending += [head + part + tail for part in reversed(parts)]
                continue
            if word.partition("/")[0] == "~":
                word = quote(os.path.expanduser("~")) + word[1:]
            if literal(_GLOB.sub("x", word)) is None or (names := self._glob(word, cwd)) is None:
                return None
            values += names
            if not pending:
                return values
        return None

    def _glob(self, pattern: str, cwd: str | None) -> list[str] | None:
        plain = pattern.translate(_UNQUOTE)
        if not is_glob(pattern):
            return [plain]
        if "[" in _SET.sub("", pattern) or locate(plain, cwd) is None:
            return None
        found = [""]
        for part in pattern.split("/"):
            if not is_glob(part):
                found = [f"{path}{part.translate(_UNQUOTE)}/" for path in found]
            else:
                wanted = part.replace("[^", "[!").translate(_FOR_FNMATCH)
                found = [f"{path}{name}/" for path in found for name in self._list(locate(path, cwd) or "/", wanted)]
            self._budget -= len(found)
            if self._budget < 0:
                return None
        names = sorted(path[:-1] for path in found if os.path.lexists(locate(path[:-1], cwd) or ""))
        if any(name.startswith("-") for name in names):
            return None
        return [Matched(name) for name in names] or [plain]

    def _list(self, folder: str, wanted: str) -> list[str]:
        self._listed.append(folder)
        try:
            # Before bash 5.2, `.*` also matches `..`.
            names = ["..", *os.listdir(folder)] if self._budget > 0 else []
        except OSError:
            return []
        self._budget -= len(names) + 1
        return [name for name in fnmatch.filter(names, wanted) if wanted[0] == "." or name[0] != "."]
