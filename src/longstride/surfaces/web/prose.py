"""A reply's Markdown as a tree of a few harmless elements. No HTML is made, and an address stays in sight."""

from typing import Any

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

_LONGEST = 20_000
_PARSER = MarkdownIt("commonmark", {"html": False, "maxNesting": 12}).enable(["table", "strikethrough"])
_TAGS = {"p", "ul", "ol", "li", "blockquote", "em", "strong", "s", "hr", "table", "thead", "tbody", "tr", "th", "td"}


def tree(text: str) -> list[Any]:
    """Each node is a text, or a list of a tag and its nodes."""
    try:
        return _nodes(SyntaxTreeNode(_PARSER.parse(text)), 0) if len(text) <= _LONGEST else [["pre", text]]
    except RecursionError:
        return [["pre", text]]


def _nodes(parent: SyntaxTreeNode, depth: int) -> list[Any]:
    if depth > 20:
        raise RecursionError
    found: list[Any] = []
    for node in parent.children:
        inside = _nodes(node, depth + 1)
        if node.type in ("fence", "code_block", "code_inline"):
            found.append(["code" if node.type == "code_inline" else "pre", node.content.rstrip("\n")])
        elif node.type in ("link", "image"):
            address = str(node.attrs.get("href") or node.attrs.get("src"))
            found += inside if inside == [address] else [*inside, f" ({address})"]
        elif node.type in ("softbreak", "hardbreak"):
            found.append(["br"])
        elif node.type == "heading" or (node.tag in _TAGS and not node.hidden):
            found.append([node.tag if node.tag in _TAGS else "h4", *inside])
        else:
            found += inside or [node.content]
    return found
