"""Comparing and searching short texts in English and Chinese. Notes are few, so there is no index to fall behind."""

import difflib
import functools
import math
import re
import unicodedata
from collections.abc import Sequence

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
_TOKEN = re.compile(rf"[{_UNSPACED}]|\d+(?:\.\d+)*|[^\W\d_{_UNSPACED}]+|(?<=[a-z])(?:\+\+|#)|[<>]|!=")
_TERM = re.compile(rf"([{_UNSPACED}]+)|([^\W_{_UNSPACED}]+)")
_FILLER = {"a", "an", "the", "please", "的", "了", "请"}
_COMMON = _FILLER | set("and are do does for how i in is it of on or should to we what where which with".split())  # noqa: SIM905


def alike(one: str, other: str) -> bool:
    """The same but for case, spacing, punctuation, articles or spelling. Another number or a "not" is a difference."""
    ours, theirs = ([word for word in _TOKEN.findall(_folded(text)) if word not in _FILLER] for text in (one, other))
    if not (ours and theirs):
        return _folded(one) == _folded(other)
    return "".join(ours) == "".join(theirs) or (len(ours) == len(theirs) and all(map(_same_word, ours, theirs)))


def ranked(query: str, texts: Sequence[str]) -> list[int]:
    """The places of the texts that match, the best first: a rare term counts for more than a common one."""
    folded, query = list(map(_folded, texts)), _folded(query).strip()
    terms = _TERM.findall(query)
    # Chinese has no spaces to split a question at, so each pair of characters stands for a word.
    pairs = {run[at : at + 2] for run, _ in terms if run for at in range(max(1, len(run) - 1))}
    words = {word for _, word in terms if word}
    stems = [{_stem(word) for _, word in _TERM.findall(text)} for text in folded]
    hits = [[n for n, text in enumerate(folded) if pair in text] for pair in pairs]
    for stem in map(_stem, words - _COMMON or (set() if pairs else words)):
        hits.append([n for n, text in enumerate(folded) if stem in stems[n] or (len(stem) > 3 and stem in text)])
    if query and len(terms) != 1:
        hits.append([n for n, text in enumerate(folded) if query in text])
    scores: dict[int, float] = {}
    for places in hits:
        for place in places:
            scores[place] = scores.get(place, 0) + math.log(1 + len(texts) / len(places))
    return sorted(scores, key=lambda place: (-round(scores[place], 6), place))


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


@functools.lru_cache(20_000)
def _stem(word: str) -> str:
    stem = re.sub(r"(?<=\w{3})(ing|ed|ies|es|e|y|(?<!s)s)$", "", word)
    return re.sub(r"(?<=\w\w)([a-z])\1$", r"\1", stem)


def _same_word(one: str, other: str) -> bool:
    if one == other or not (one.isalpha() and other.isalpha()):
        return one == other
    # By their first letters "install" is not "uninstall", nor "mysql" "mssql".
    near = one[:2] == other[:2] and min(len(one), len(other)) > 4
    plural = min(len(one), len(other)) > 2 and f"{min(one, other)}s" == max(one, other) != "https"
    return plural or (near and difflib.SequenceMatcher(None, one, other).ratio() >= 0.85)
