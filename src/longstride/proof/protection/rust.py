"""Rust keeps unit tests inside its source files. This finds them, and puts the old ones into the new source."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

_NOT_CODE = re.compile(
    r"""//[^\n]*|/\*|\b[bc]?r(\#*)".*?(?:"\1|\Z)|"(?:\\.|[^"\\])*+"?|'(?:\\(?:u\{\w+\}|x\w\w|.)|[^'\\])'""", re.S
)
_FOR_TESTS = re.compile(r"#\[\s*(?:cfg\s*\(\s*(?:all\s*\([^\]]{0,500}?(?<!not\()\b)?test\b|(?:\w+::)*(?:rs)?test\b)")
_NAME = re.compile(r"\b(?:mod|fn|struct|enum|trait|type|macro_rules!)\s*\w+")
# A macro of this name is used by the tests below it in place of the standard one.
_SHADOWS_ASSERTION = re.compile(r"macro_rules!\s*(?:(?:debug_)?assert(?:_eq|_ne)?|panic|matches)\b")
_CLOSERS = {"{": "}", "(": ")", "[": "]"}

Key = tuple[str, ...]


@dataclass(frozen=True)
class _Item:
    start: int
    end: int
    for_tests: bool


def restore(old: bytes, new: bytes) -> bytes:
    """`new` with the tests as `old` had them. It is `new` itself when tests were only added, in items of their own."""
    before, after = old.decode(errors="surrogateescape"), new.decode(errors="surrogateescape")
    was, now = _items(before), _items(after)
    edits = [
        (item.start, item.end, "") for key, item in now.items() if _SHADOWS_ASSERTION.match(key[-1]) and key not in was
    ]
    for key, item in was.items():
        if not item.for_tests:
            continue
        original = before[item.start : item.end]
        if current := now.get(key):
            if after[current.start : current.end].splitlines() != original.splitlines():
                edits.append((current.start, current.end, original))
        elif len(key) == 1 or key[-1].startswith(("mod", "fn")) or key[:-1] in now:
            end = now[key[:-1]].end - 1 if key[:-1] in now else len(after)
            edits.append((end, end, f"\n{original}\n"))
    pieces, done = [], 0
    for start, end, replacement in sorted(edits):
        if start >= done:  # otherwise it is inside an item that has gone back whole
            pieces += [after[done:start], replacement]
            done = end
    return "".join([*pieces, after[done:]]).encode(errors="surrogateescape")


def has_tests(source: bytes) -> bool:
    return b"test" in source and any(item.for_tests for item in _items(source.decode(errors="replace")).values())


def _items(source: str) -> dict[Key, _Item]:
    code = _masked(source)
    return dict(_walk(code, 0, len(code), ()))


def _walk(code: str, at: int, end: int, outer: Key) -> Iterator[tuple[Key, _Item]]:
    seen: Counter[str] = Counter()
    while found := re.compile(r"[^\s;\ufeff]").search(code, at, end):
        start = head = found.start()
        if inner_attribute := re.compile(r"#\s*!\s*\[").match(code, start):
            at = _close(code, inner_attribute.end() - 1, end)
            continue
        while attribute := re.compile(r"\s*#\s*\[").match(code, head, end):
            head = _close(code, attribute.end() - 1, end)
        at, body = head, None
        while (mark := re.compile(r"[;{(\[]").search(code, at, end)) and body is None:
            at = mark.end() if mark[0] == ";" else _close(code, mark.start(), end)
            if mark[0] in ";{":
                body = mark.start()
        if body is None:
            return
        if semicolon := re.compile(r"\s*;").match(code, at, end):
            at = semicolon.end()
        named = _NAME.search(code, head, body)
        name = " ".join((named[0] if named else code[head:body]).split())
        seen[name] += 1
        key = (*outer, name if seen[name] == 1 else f"{name} {seen[name]}")
        item = _Item(start, at, bool(_FOR_TESTS.search(code, start, head)))
        yield key, item
        if not item.for_tests and code[body] == "{" and name.startswith(("mod ", "impl")) and len(outer) < 20:
            yield from _walk(code, body + 1, at - 1, key)


def _close(code: str, opening: int, end: int) -> int:
    """Just past the bracket that closes this one."""
    depth = 0
    for mark in re.compile(f"[\\{code[opening]}\\{_CLOSERS[code[opening]]}]").finditer(code, opening, end):
        depth += 1 if mark[0] == code[opening] else -1
        if depth == 0:
            return mark.end()
    return end


def _masked(source: str) -> str:
    """Of the same length, with comments and literals blanked, so that their brackets do not count."""
    pieces, at = [], 0
    while found := _NOT_CODE.search(source, at):
        end = found.end()
        if found[0] == "/*":
            depth, end = 0, len(source)
            for mark in re.compile(r"/\*|\*/").finditer(source, found.start()):
                depth += 1 if mark[0] == "/*" else -1
                if depth == 0:
                    end = mark.end()
                    break
        pieces += [source[at : found.start()], " " * (end - found.start())]
        at = end
    return "".join([*pieces, source[at:]])
