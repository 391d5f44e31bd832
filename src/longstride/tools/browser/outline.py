"""A page's accessibility tree as short lines, and the references in them. Pure."""

import string
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec import Struct

from longstride.text import count, one_line

_CONTROLS = set(
    "button link textbox searchbox combobox listbox checkbox radio switch slider spinbutton tab treeitem option "  # noqa: SIM905
    "menuitem menuitemcheckbox menuitemradio".split()
)
_UNNAMED = {"generic", "text", "paragraph", "rowgroup", "cell", "gridcell", "columnheader", "rowheader", "list"}
_RECORDS = {"row", "listitem", "article"}
_ONE_LINE = {"row", "listitem", "cell", "gridcell", "paragraph", "heading"}
_STATES = ("checked", "disabled", "expanded", "invalid", "pressed", "required", "selected")
_WIDEST_JOINED = 160
MOST_GONE = 8
MOST_OPTIONS = 30


class Frame(NamedTuple):
    born: float
    """When its document began to load."""
    url: str
    passwords: list[str]


class Seen(Struct):
    """What the driver saw."""

    url: str
    title: str
    tree: list[Any]
    frames: dict[str, Frame]


class Identity(NamedTuple):
    born: float
    handle: str
    """The driver's, which changes with the element's role or name."""
    record: str
    """The first words of its row. Frameworks keep a row's button for the next row when one is removed."""


@dataclass(frozen=True)
class Element:
    identity: Identity
    role: str
    label: str
    url: str
    """Of its frame."""
    disabled: bool
    ref: str

    def __str__(self) -> str:
        return f'{self.role} "{one_line(self.label, 80)}"'


@dataclass
class Outline:
    seen: Seen
    lines: list[str] = field(default_factory=list)
    elements: list[Element] = field(default_factory=list)
    words: list[str] = field(default_factory=list)

    def shows(self, text: str) -> bool:
        return _plain(text) in _plain(" ".join(self.words))

    def labelled(self, label: str) -> list[Element]:
        """A control comes before the text that only names it."""
        found = [it for it in self.elements if _plain(it.label) == _plain(label)]
        return [it for it in found if it.role in _CONTROLS] or found

    def since(self, before: "Outline") -> list[str] | None:
        """The lines that went and came, unless the whole says it as briefly."""
        if not {it.born for it in self.seen.frames.values()} & {it.born for it in before.seen.frames.values()}:
            return None
        gone, new = _less(before.lines, self.lines), _less(self.lines, before.lines)
        lines = [f"- {one_line(line, _WIDEST_JOINED)}" for line in gone[:MOST_GONE]]
        lines += [f"- (and {count(len(gone) - MOST_GONE, 'more line')})"] * (len(gone) > MOST_GONE)
        lines += [f"+ {line.strip()}" for line in new]
        return lines if len(lines) < len(self.lines) else None


class References:
    """A reference starts with the number of the effect that made it, in letters. So a session never has the same one
    for two elements, not even after a crash."""

    def __init__(self) -> None:
        self._known: dict[Identity, str] = {}
        self._effect = self._made = 0

    def outline(self, seen: Seen, effect: int) -> Outline:
        if effect > self._effect:
            self._effect, self._made = effect, 0
        outline = Outline(seen)
        outline.lines = [line for node in seen.tree for line in self._lines(node, outline, "")]
        self._known = {it.identity: it.ref for it in outline.elements if it.ref}
        return outline

    def _lines(self, node: Any, outline: Outline, record: str) -> list[str]:
        if isinstance(node, str):
            outline.words.append(node)
            return [node]
        role, name, text = node["role"], node.get("name", ""), node.get("text", "")
        frame = outline.seen.frames.get(node["ref"].rpartition("e")[0]) if "ref" in node else None
        if text and frame and role in _CONTROLS and text in frame.passwords:
            text = "(a password)"
        outline.words += [name, text]
        record, ref = _first_words(node) if role in _RECORDS else record, ""
        if frame:
            identity = Identity(frame.born, node["ref"], record)
            if role in _CONTROLS or node.get("cursor") == "pointer" or (role == "generic" and name):
                ref = self._known.get(identity) or self._new()
            label = name or node.get("placeholder") or text or _first_words(node) * bool(ref)
            outline.elements.append(Element(identity, role, label, frame.url, bool(node.get("disabled")), ref))
        children = node.get("children", [])
        if role == "combobox" and children and all(_is_plain_option(child) for child in children):
            return [f"{_head(node, ref)}: {_choice(children)}"]
        names = {child.get("name") for child in children if isinstance(child, dict)}  # a label would come twice
        first = len(outline.elements)
        parts = [self._lines(it, outline, record) for it in children if isinstance(it, dict) or it not in names]
        inner = [text] * bool(text) + [line for part in parts for line in part]
        joined = (" | " if role == "row" else " ").join([text] * bool(text) + ["".join(part) for part in parts])
        together = role in _ONE_LINE or (role != "list" and sum(bool(it.ref) for it in outline.elements[first:]) <= 1)
        if together and all(len(part) <= 1 for part in parts) and len(joined) <= _WIDEST_JOINED:
            inner = [joined] * bool(inner)
        if role in _UNNAMED and not ref:
            return inner or [name] * bool(name)
        head = _head(node, ref)
        if len(inner) == 1:
            return [head if inner[0] == name else f"{head}: {inner[0]}"]
        return [head, *(f" {line}" for line in inner)] if inner or head != role else []

    def _new(self) -> str:
        self._made += 1
        letters, number = "", self._effect
        while number:
            number, digit = divmod(number - 1, 26)
            letters = string.ascii_lowercase[digit] + letters
        return f"{letters}{self._made}"


def _head(node: dict[str, Any], ref: str) -> str:
    words = [{"generic": "clickable", "listitem": "item"}.get(node["role"], node["role"])]
    words += [f'"{one_line(name, 300)}"' for name in [node.get("name") or node.get("placeholder")] if name]
    words += [f"[{ref}]"] * bool(ref)
    words += [
        f"({state if node[state] is True else f'{state}: {node[state]}'})" for state in _STATES if node.get(state)
    ]
    return " ".join([*words, one_line(node["url"], 120)] if node.get("url") else words)


def _is_plain_option(node: Any) -> bool:
    return isinstance(node, dict) and node["role"] == "option" and "ref" not in node


def _choice(options: list[dict[str, Any]]) -> str:
    chosen = ", ".join(it.get("name", "") for it in options if it.get("selected"))
    names = [it.get("name", "") for it in options]
    more = f" | and {len(names) - MOST_OPTIONS} more" * (len(names) > MOST_OPTIONS)
    return f"{chosen} (of {' | '.join(names[:MOST_OPTIONS])}{more})"


def _first_words(node: Any) -> str:
    """Those that say which record it is, and so not those of its buttons and fields."""
    if isinstance(node, str):
        return node
    if node["role"] in _CONTROLS - {"link"}:
        return ""
    words = node.get("text") or next(filter(None, map(_first_words, node.get("children", []))), "")
    return str(words or node.get("name", ""))


def _less(lines: list[str], others: list[str]) -> list[str]:
    left, kept = Counter(line.strip() for line in others), []
    for line in lines:
        left[line.strip()] -= 1
        kept += [line] * (left[line.strip()] < 0)
    return kept


def _plain(text: str) -> str:
    return " ".join(text.split()).casefold()
