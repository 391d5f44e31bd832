"""Walk tree-sitter's parse of a command line, and note each command and redirect.

The grammar departs from bash in silence: it skips escaped blanks, joins lines, splits words, misses substitutions,
and hangs arguments on redirects. So only known node types are understood, and the text of each leaf and of each gap
between nodes is checked again here. After a doubt the walk goes on, so that hazards are still found.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from longstride.policy.shell.expansion import Expander, is_glob, literal, quote
from longstride.policy.shell.paths import locate
from longstride.policy.shell.script import Command, Matched, Script, Unknown, Word
from longstride.policy.shell.wrappers import harmless_assignment, unwrap

if TYPE_CHECKING:
    from tree_sitter import Language, Node

_MAX_LENGTH = 100_000
_MAX_DEPTH = 100
_MAX_STEPS = 5000
_MOST_PIPES = 2000
_MAX_SECONDS = 1  # of CPU time, of which the longest sound command takes a small part

_SHELLS = {"program", "subshell", "command_substitution", "process_substitution"}
_CHAINS = {"list", "pipeline", "redirected_statement"}
_GROUPS = {"list", "compound_statement", "negated_command", "variable_assignments", "do_group", "while_statement"}
_GROUPS |= {"if_statement", "elif_clause", "else_clause"}
_REDIRECTS = {"file_redirect", "heredoc_redirect", "herestring_redirect"}
_TOKENS = {";", "&", "&&", "||", "|", "|&", "!", "(", ")", "{", "}", "$(", "<(", "`", "if", "then", "elif", "else"}
_TOKENS |= {"fi", "for", "in", "while", "until", "do", "done"}

_UNKNOWN = "\0"  # in a pattern, a part whose value is not known
_UNREADABLE = re.compile("[\0\ud800-\udfff\U0010ff00-\U0010ffff]")
_TRICKY = re.compile(r"[\x01-\x08\x0b-\x1f]|[^ \t]\\\n")
_BLANKS = re.compile(r"(?:[ \t]|\\\n)*")
_LINES = re.compile(r"(?:[ \t\n]|\\\n)*")
_BARE = re.compile(r"""(?:[^ \t\n'"`$\\;&|<>()]|\\.)+""")
_IN_QUOTES = re.compile(r"""(?:[^"`$\\]|\\.|\$(?=[ |)/\\]|\Z))*""", re.S)
_VARIABLE = re.compile(r"\$([A-Za-z_]\w*|[0-9?$#!@*])|\$\{([A-Za-z_]\w*)(:?-[\w./ -]*)?\}", re.A)
# Unquoted, any other unknown value could be a glob that lists a folder outside the roots.
_NEVER_A_GLOB = re.compile(r"\$\{?(?!BASH|REPLY)[A-Z][^`]*|\$[?$#!]|\$\((ls|nproc|whoami|git rev-parse [\w -]+)\)")
_HEREDOC = re.compile(r"""<<[ ]?(['"]?)(\w+)\1\n((?:(?![ \t]*\2).*\n)*)\2""", re.A)


class _TooComplex(Exception):
    pass


@cache
def _bash() -> Language:
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Language(tree_sitter_bash.language())


def _root_of(text: str, deadline: float) -> Node:
    """The grammar is quadratic on some wrong texts, so it is fed in pieces, and no more after the deadline."""
    from tree_sitter import Parser

    # The scanner is given ASCII only, which also makes its offsets count characters.
    source = re.sub(r"[^\0-\x7f]", "_", text).encode()
    tree = Parser(_bash()).parse(lambda at, _: source[at : at + 256] if time.thread_time() < deadline else b"")
    if time.thread_time() >= deadline:
        raise _TooComplex
    return tree.root_node


def parse(text: str, cwd: str | None) -> Script:
    """With no `cwd`, relative paths stay unknown."""
    walk = _Walk(cwd)
    try:
        statements = [node for node in walk.run(text) if node.type != "comment"]
    except _TooComplex:
        walk.script.understood = False
        return walk.script
    if walk.certain and [node.type for node in statements] == ["command"] and walk.script.commands:
        words = walk.script.commands[0].words
        extras = any(child.type in (*_REDIRECTS, "variable_assignment") for child in statements[0].children)
        if not extras and all(word.literal for word in words):
            walk.script.simple = tuple(word.text for word in words)
    walk.script.understood &= walk.certain
    return walk.script


class _Walk:
    def __init__(self, cwd: str | None) -> None:
        self.script = Script()
        self.certain = True  # that bash would parse the text the same way
        self.expander = Expander(self.script.reads)
        self.cwd = cwd
        self.text = ""
        self.bound: dict[str, str] = {}  # the variables of the enclosing `for` loops
        self.upstream: tuple[Command, ...] = ()
        self.depth = self.steps = self.length = 0
        self.deadline = time.thread_time() + _MAX_SECONDS

    def run(self, text: str) -> list[Node]:
        self.length += len(text)
        if self.length > _MAX_LENGTH or _UNREADABLE.search(text) or text.count("<<") > 100:
            raise _TooComplex
        # For a pipeline that ends in an error, the grammar needs quadratic memory. So a long one is read as a list.
        self.require(piped := text.count("|") <= _MOST_PIPES)
        root = _root_of(text if piped else text.replace("||", "; ").replace("|", ";"), self.deadline)
        outer, self.text = self.text, text
        self.require(not root.has_error and not _TRICKY.search(text))
        self.require(_LINES.fullmatch(text[: root.start_byte] + text[root.end_byte :]))
        self.visit(root)
        self.text = outer
        return root.children

    def require(self, condition: object) -> None:
        self.certain &= bool(condition)

    def source(self, node: Node) -> str:
        return self.text[node.start_byte : node.end_byte]

    def check_gaps(self, node: Node, gap: re.Pattern[str]) -> None:
        at = node.start_byte
        for child in node.children:
            self.require(gap.fullmatch(self.text, at, child.start_byte))
            at = child.end_byte
        self.require(gap.fullmatch(self.text, at, node.end_byte))

    def check_end(self, node: Node) -> None:
        """In `a="b"\\c d`, the grammar ends the assignment early and takes `\\c` for the program."""
        self.require(self.text[node.end_byte : node.end_byte + 1] in " \t\n;&|<>)")

    @contextmanager
    def deeper(self) -> Iterator[None]:
        self.depth += 1
        self.steps += 1
        if self.depth > _MAX_DEPTH or self.steps > _MAX_STEPS:
            raise _TooComplex
        yield
        self.depth -= 1

    def visit(self, node: Node, redirects: Sequence[Node] = ()) -> None:
        """`redirects` follow the node. The grammar hangs them on a whole list, and bash on its last command."""
        kind, children = node.type, node.children
        self.steps += (node.end_byte - node.start_byte) // 5000 if self.bound else 0
        with self.deeper():
            if kind == "redirected_statement" and children[0].type not in _REDIRECTS:
                self.check_gaps(node, _BLANKS)
                return self.visit(children[0], [*children[1:], *redirects])
            if kind == "command":
                self.check_gaps(node, _BLANKS)
                return self.command(node, [*children, *redirects])
            if kind in ("list", "pipeline", "negated_command"):
                return self.chain(node, redirects)
            for redirect in redirects:
                self.require(not self.redirect(redirect))
            return self.compound(node)

    def chain(self, node: Node, redirects: Sequence[Node]) -> None:
        self.check_gaps(node, _LINES)
        outer, children = self.upstream, node.children
        for child in children:
            start = len(self.script.commands)
            self.visit(child, redirects if child is children[-1] else ())
            if node.type == "pipeline" and child.is_named:
                self.upstream = tuple(self.script.commands[start:])
        self.upstream = outer

    def compound(self, node: Node) -> None:
        kind, source, cwd, start = node.type, self.source(node), self.cwd, len(self.script.commands)
        if kind == "comment":
            self.require(node.start_byte == 0 or self.text[node.start_byte - 1] in " \t\n")
        elif kind in _REDIRECTS:
            self.require(not self.redirect(node))
        elif kind == "variable_assignment":
            self.assign(node)
        elif source.startswith("for") and kind == "for_statement" and not node.has_error:
            self.loop(node)
        elif kind == "test_command" and re.fullmatch(r"\[ .* \]|\[\[ -[defnsxz] [\w./-]+ \]\]", source):
            # `[` is an ordinary command, in which `>` redirects; the grammar reads an expression.
            self.run("'['" + source.lstrip("["))
            self.cwd = cwd if self.cwd == cwd else None
        else:
            self.require(kind in _SHELLS or kind in _GROUPS or (kind in _TOKENS and source == kind))
            if node.child_count:
                self.check_gaps(node, _LINES)
            if kind == "expansion":
                self.find_substitutions(source)
            for child in node.children:
                self.visit(child)
        if kind in _SHELLS and kind != "program":
            self.cwd = cwd
        if kind == "function_definition" and (name := node.child_by_field_name("name")):
            calls = sum(command.program == self.source(name) for command in self.script.commands[start:])
            self.script.fork_bomb |= calls > 1 and bool(re.search(r"(?<![|&>])[|&](?![|&>])", source))

    def loop(self, node: Node) -> None:
        """Walk the body once for each value, so that `cat "$file"` is judged on real paths."""
        self.check_gaps(node, _LINES)
        name, body = self.source(node.children[1]), node.children[-1]
        self.require(harmless_assignment(name, None) and name not in self.bound)
        self.require(all(child.type != "comment" for child in node.children))
        values = [value for word in self.words(node.children_by_field_name("value")) for value in word.values]
        for value in values or [Unknown()]:
            self.bound[name] = value
            self.visit(body)
        self.bound.pop(name, None)

    def assign(self, node: Node) -> None:
        self.check_gaps(node, re.compile(""))
        self.check_end(node)
        name = self.source(node).partition("=")[0]
        value = self.word(node.children[2:], quoted=True) if node.child_count > 2 else Word("", (), literal=True)
        self.require(harmless_assignment(name, value.text if value.literal else None) and name not in self.bound)

    def redirect(self, node: Node) -> list[Node]:
        """Note a redirect, and return the command's arguments that follow it."""
        if node.type == "heredoc_redirect":
            return self.heredoc(node)
        self.check_gaps(node, _BLANKS)
        self.check_end(node)
        parts = node.children
        if node.type not in _REDIRECTS or len(parts) < 1 + (parts[0].type == "file_descriptor"):
            self.require(False)
            return []
        if parts[0].type == "file_descriptor":
            self.require(re.fullmatch("[0-9]", self.source(parts[0])) and self.text[node.start_byte - 1] in " \t")
            parts = parts[1:]
        operator, groups = self.source(parts[0]), _adjacent([part for part in parts[1:] if not part.is_error])
        if operator in (">&-", "<&-") or not groups:
            self.require(operator.endswith("-") and not groups)
            return parts[1:]
        target = self.word(groups[0], quoted=operator == "<<<")
        if operator != "<<<" and not (operator in (">&", "<&") and re.fullmatch("[0-9]", target.text)):
            writes = self.script.appends if operator.endswith(">>") else self.script.overwrites
            for path in (locate(value, self.cwd) for value in target.values):
                self.require(path)
                (self.script.reads if operator == "<" else writes).extend([path] if path else [])
        return [part for group in groups[1:] for part in group]

    def heredoc(self, node: Node) -> list[Node]:
        plain = _HEREDOC.fullmatch(self.source(node))
        self.require(plain and self.text[node.end_byte : node.end_byte + 1] in ("", "\n"))
        arguments, quoted = node.children_by_field_name("argument"), False
        for child in node.children:
            if child.type == "heredoc_start":
                quoted = bool(re.search(r"""['"\\]""", self.source(child)))
            elif child.type == "heredoc_body" and not quoted:
                self.require(plain and not re.search(r"[$`\\]", plain[3]))
                self.find_substitutions(self.source(child))
            elif child.is_named and not child.type.startswith("heredoc_") and child not in arguments:
                self.visit(child)
        return arguments

    def find_substitutions(self, text: str) -> None:
        """Look for hazards where the grammar does not. This is approximate, so callers have their doubt already."""
        cwd = self.cwd
        for match in re.finditer(r"\\.|`([^`]*)`|\$\(((?:[^()]|\([^()]*\))*)\)", text):
            if inner := match[1] or match[2]:
                self.run(inner)
                self.cwd = cwd

    def command(self, node: Node, parts: Sequence[Node]) -> None:
        pieces: list[Node] = []
        stdin = None
        for part in parts:
            if part.type == "variable_assignment":
                self.assign(part)
            elif part.type in _REDIRECTS:
                # In `0<file` and `{name}>file`, the grammar takes the descriptor for an argument.
                before = self.text[max(0, part.start_byte - 1) : part.start_byte]
                self.require(not before.isdigit() and before != "}")
                pieces += self.redirect(part)
                for child in part.children:
                    if child.type == "heredoc_body" or (part.type == "herestring_redirect" and child.is_named):
                        stdin = self.source(child) if child.type == "heredoc_body" else self.source(child).strip("'\"")
            else:
                pieces += part.children if part.type == "command_name" else [part]
        words = self.words(sorted(pieces, key=lambda piece: piece.start_byte))
        if not words:
            return self.require(False)
        pipe = node.prev_sibling
        source = pipe.prev_sibling if pipe and pipe.type == "|" else None
        direct = bool(source and source.type == "command") and not any(part.type in _REDIRECTS for part in parts)
        command = Command(words, self.cwd, self.upstream, direct, stdin)
        self.record(command)
        if words[0].text in ("cd", "pushd", "popd"):
            self.change_folder(node, command.args)
        return None

    def record(self, command: Command, *, wrapped: bool = False) -> None:
        self.script.commands.append(command)
        if (wrapped and command.program == "cd") or (command.program == "read" and self.bound.keys() & command.args):
            self.script.understood = False
        with self.deeper():
            for inner in unwrap(command):
                if isinstance(inner, Command):
                    self.record(inner, wrapped=True)
                    continue
                outer = self.cwd, self.bound, self.certain
                self.cwd, self.bound = command.cwd, {}
                self.run(inner)
                self.script.understood &= self.certain
                self.cwd, self.bound, self.certain = outer

    def change_folder(self, node: Node, args: list[str]) -> None:
        """Follow a `cd`. It is understood only if whatever runs after it is sure to run in the new folder."""
        target = locate(args[0], self.cwd) if len(args) == 1 and not args[0].startswith(("-", "+")) else None
        self.cwd = target and os.path.normpath(target)
        statement = node
        while statement.parent and statement.parent.type in _CHAINS:
            statement = statement.parent
        before = self.text[statement.start_byte : node.start_byte].rstrip()
        after = self.text[node.end_byte : statement.end_byte].lstrip()
        following = statement.next_sibling
        all_or_nothing = before.endswith("&&") and "||" not in self.source(statement)
        self.script.understood &= bool(
            target
            and self.cwd
            and os.path.isdir(target)
            and os.access(target, os.X_OK)
            and os.path.realpath(target) == os.path.realpath(self.cwd)
            and statement.parent
            and statement.parent.type in _SHELLS
            and not (following and following.type == "&")
            and (not after or after.startswith("&&"))
            and (not before or (all_or_nothing and not statement.next_named_sibling))
        )

    def words(self, nodes: Sequence[Node]) -> tuple[Word, ...]:
        return tuple(self.word(group) for group in _adjacent(nodes))

    def word(self, nodes: Sequence[Node], *, quoted: bool = False) -> Word:
        source = self.text[nodes[0].start_byte : nodes[-1].end_byte]
        if [node.type for node in nodes] == ["process_substitution"]:
            self.visit(nodes[0])
            return Word(source, (Matched("/dev/null"),))
        self.require(not source.startswith("#"))
        pattern = "".join(self.pattern(node, quoted=quoted) for node in nodes)
        if _UNKNOWN in pattern:
            self.script.understood &= not is_glob(pattern)
            return Word(source, (Unknown(source),))
        if (value := literal(pattern)) is not None:
            substituted = "$" in source and any(map(_substitutes, nodes))
            return Word(source if substituted else value, (value,), literal=not substituted)
        values = self.expander.expand(pattern, self.cwd)
        self.script.understood &= values is not None
        return Word(source, tuple(values or [Unknown(source)]))

    def pattern(self, node: Node, *, quoted: bool) -> str:
        """A piece of a word, as a pattern for `expansion`."""
        kind, source = node.type, self.source(node)
        self.steps += len(source) // 200
        with self.deeper():
            if kind in ("word", "number", "brace_expression", "==", "regex") and _BARE.fullmatch(source):
                return re.sub(r"\\(.)", lambda match: quote(match[1]), source)
            if kind == "raw_string" and re.fullmatch("'[^']*'", source):
                return quote(source[1:-1])
            if kind == "ansi_c_string" and re.fullmatch(r"\$'(?:[^'\\]|\\[tn])*'", source):
                return quote(source[2:-1].replace(r"\t", "\t").replace(r"\n", "\n"))
            if source == "$" and self.text[node.end_byte : node.end_byte + 1] in ("", " ", "\n"):
                return source
            if kind == "concatenation":
                self.check_gaps(node, re.compile(""))
                return "".join(self.pattern(child, quoted=quoted) for child in node.children)
            if kind == "string":
                return self.string(node)
            value = self.substitute(node, quoted=quoted)
        if value is not None and (quoted or re.fullmatch(r"[^\s*?[\\]+", value)):
            return quote(value)
        self.require(quoted or _NEVER_A_GLOB.fullmatch(source))
        return _UNKNOWN

    def string(self, node: Node) -> str:
        pieces: list[str] = []
        at = node.start_byte + 1
        self.require(re.fullmatch('".*"', self.source(node), re.S))
        for child in [*(child for child in node.named_children if child.type != "string_content"), None]:
            # The grammar counts blanks before an expansion as part of it.
            end = child.end_byte - len(self.source(child).lstrip()) if child else node.end_byte - 1
            self.require(_IN_QUOTES.fullmatch(text := self.text[at:end]))
            pieces.append(quote(re.sub(r'\\(?:([$`"\\])|\n)', r"\1", text)))
            if child:
                self.require(not text.endswith("$"))
                pieces.append(self.pattern(child, quoted=True))
                at = child.end_byte
        return "".join(pieces)

    def substitute(self, node: Node, *, quoted: bool) -> str | None:
        source = self.source(node).lstrip()
        if variable := _VARIABLE.fullmatch(source):
            known = {"PWD": self.cwd, "HOME": os.path.expanduser("~"), **self.bound}
            value = None if variable[3] else known.get(variable[1] or variable[2])
            # Braces expand first, so `$a{b,c}` names other variables.
            joins = r"\w" if quoted else r"[\w{},]"
            self.require(not variable[1] or not re.match(joins, self.text[node.end_byte : node.end_byte + 1]))
            return None if isinstance(value, Unknown) else value
        if node.type == "command_substitution" and source.startswith("`"):
            # Bash finds the closing quote first, and only then parses what is inside.
            self.require(re.fullmatch(r"`[^`\\]*`", source))
            self.find_substitutions(source)
        else:
            self.require(node.type == "command_substitution" and not source.startswith("$(("))
            self.visit(node)
        return self.cwd if source == "$(pwd)" else None


def _adjacent(nodes: Sequence[Node]) -> list[list[Node]]:
    """Nodes that touch are one word to bash."""
    groups: list[list[Node]] = []
    for node in nodes:
        if groups and groups[-1][-1].end_byte == node.start_byte:
            groups[-1].append(node)
        else:
            groups.append([node])
    return groups


def _substitutes(node: Node) -> bool:
    return node.type in ("simple_expansion", "expansion", "command_substitution") or any(
        map(_substitutes, node.named_children)
    )
