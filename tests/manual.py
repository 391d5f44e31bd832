"""The READMEs and the docs, as a reader meets them: links, headings, and the commands to type."""

import re
import shlex
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import click
from markdown_it import MarkdownIt

from longstride.surfaces.cli import stride

CHECKOUT = Path(__file__).parent.parent
PAGES = [str(it.relative_to(CHECKOUT)) for it in sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md")])]
_NEEDS = re.compile(r"(^|; |；)(needs (?!no )|需要)\s*\S")


@dataclass(frozen=True)
class Command:
    text: str
    marked: bool
    """By a comment that names what it needs: its own, or one on its block's first line."""


class Page:
    def __init__(self, markdown):
        self._tokens = MarkdownIt().enable("table").parse(markdown)
        self._inline = [it for token in self._tokens for it in token.children or ()]

    def fenced(self, *languages):
        return [it.content for it in self._tokens if it.type == "fence" and it.info in languages]

    @property
    def blocks(self):
        return [commands_in(it) for it in self.fenced("sh")]

    @property
    def disguised(self):
        """Blocks that could hold a command, and do not say so."""
        known = ("text", "python", "toml", "json", "yaml", "lua", "markdown")
        blocks = [it for it in self._tokens if it.type in ("fence", "code_block") and it.info != "sh"]
        return [it.content for it in blocks if it.info not in known or re.search(r"(?m)^(\$|stride) ", it.content)]

    @property
    def links(self):
        return [link for it in self._inline if (link := it.attrGet("href") or it.attrGet("src"))]

    @property
    def anchors(self):
        """As GitHub makes them."""
        titles = [self._tokens[at + 1].content for at, it in enumerate(self._tokens) if it.type == "heading_open"]
        return {re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in titles}

    @property
    def spans(self):
        return [it.content for it in self._inline if it.type == "code_inline"]

    @property
    def mentions(self):
        """Each use of `stride`: in the text, in a block, or in the first column of a table headed `stride …`."""
        found = [it for it in self.spans if it.startswith("stride ")]
        for block in self.fenced("sh", "yaml", "json"):
            found += re.findall(r'(?m)(?:^|\$\(|run: |-- |`|"command": ")(stride [^`\n]*)', block.replace("\\\n", ""))
        start = None
        for row, cell in zip(self._tokens, self._tokens[2:], strict=False):
            if row.type == "tr_open":
                spans = [it.content for it in cell.children or () if it.type == "code_inline"]
                found += [start + it for it in spans if start]
                start = start or next((it[:-1] for it in spans if re.fullmatch(r"stride [a-z ]*…", it)), None)
            elif row.type == "table_close":
                start = None
        return found


@cache
def page(name):
    return Page((CHECKOUT / name).read_text())


def commands_in(block):
    found, all_marked = [], False
    for line in filter(str.strip, block.replace("\\\n", "").splitlines()):
        text, comment = re.fullmatch(r"""((?:'[^']*'|"[^"]*"|[^#])*)#? *(.*)""", line).groups()
        if text.strip():
            found.append(Command(text.strip(), all_marked or bool(_NEEDS.search(comment))))
        elif not found:
            all_marked = all_marked or bool(_NEEDS.search(comment))
    return found


@cache
def flags_by_command():
    """From a command's words, such as `("goal", "run")`."""
    found, contexts = {}, [((), click.Context(stride, **stride.context_settings))]
    for words, context in contexts:
        command = context.command
        options = [it for it in command.get_params(context) if isinstance(it, click.Option)]
        found[words] = {name for it in options for name in (*it.opts, *it.secondary_opts)}
        for name in command.list_commands(context) if isinstance(command, click.Group) else ():
            contexts.append(((*words, name), click.Context(command.get_command(context, name), context)))
    return found


def unknown_in(mention):
    """The commands and flags of `stride …` that do not exist."""
    known, path = flags_by_command(), ()
    bare = re.sub(r"""'[^']*'|"[^"]*"|\{[^}]*\}""", "TEXT", mention)
    words = re.findall(r"""[^\s\[\]'",)]+""", re.split(r" [#|>&;]", bare)[0])[1:]
    while words and re.fullmatch("[a-z][a-z-]*", words[0]) and any(it and it[:-1] == path for it in known):
        if (path := (*path, words.pop(0))) not in known:
            return [" ".join(path)]
    flags = known[path] if path else known[()] | known["app",]
    return [it for it in words if re.match("--?[a-zA-Z]", it) and it.partition("=")[0] not in flags]


def is_plain(command):
    """Whether it is just `stride` and its arguments, with nothing for a shell to do."""
    return shlex.split(command)[0] == "stride" and not re.search(r"[|<>$;&]", command)
