"""Decide whether a script is certain to only read, and only inside the roots."""

import os
import re
from functools import cache
from pathlib import Path

from longstride.policy.shell import find, git
from longstride.policy.shell.paths import Roots, locate
from longstride.policy.shell.programs import OTHER_VERSIONS, PROGRAMS, TRANSPARENT, VERSIONED, Operands, Program
from longstride.policy.shell.script import Command, Matched, Script, Unknown
from longstride.policy.shell.wrappers import harmless_assignment, inner_start

_MAX_SCRIPT = 2000


def is_read_only(script: Script, roots: Roots) -> bool:
    return (
        script.understood
        # Not /dev/stdout: after `1<file`, opening it for writing empties that file.
        and all(path == "/dev/null" for path in script.overwrites + script.appends)
        and all(roots.may_read(path, None) for path in set(script.reads))
        and all(roots.hold(".", cwd) for cwd in {command.cwd for command in script.commands})
        and all(_only_reads(command, roots) for command in script.commands)
    )


def _only_reads(command: Command, roots: Roots) -> bool:
    program, args, name = command.program, command.args, command.words[0]
    if not name.literal or name.text not in (program, f"/bin/{program}", f"/usr/bin/{program}"):
        return False
    if program == "echo":
        return True
    if program == "printf":  # `-v` and `%n` assign to a variable, whose subscript may run a command
        return bool(args) and type(args[0]) is str and not re.search(r"^-|%[^a-zA-Z%]*[hjlLtz]*n", args[0])
    if program in ("test", "["):
        return _plain_test(command, roots)
    if (at := inner_start(command)) is not None:
        return _transparent(command, at)
    if any(isinstance(arg, Unknown) for arg in args):
        return False
    if program in ("bash", "sh"):
        if len(args) == 2 and re.fullmatch("-[eux]*c", args[0]):
            # Where `sh` is dash, `&>` ends a command and `$'` is no quote.
            portable = program == "bash" or not re.search(r"&>|\$'|\{|\[\[", args[1])
            return portable and all(word.literal for word in command.words)
    elif program == "find":
        return find.only_looks(command, roots)
    if args == ["--version"] and program in ("cargo", "rustc"):  # a toolchain file can name programs in the project
        folder = Path(command.cwd or "/")
        files = (
            each / name for each in (folder, *folder.parents) for name in ("rust-toolchain", "rust-toolchain.toml")
        )
        return not any(map(os.path.lexists, files))
    if " ".join([program, *args]) in OTHER_VERSIONS or args == ["--version"]:
        return args != ["--version"] or program in VERSIONED.split() or program in PROGRAMS
    if program == "git":
        return git.only_reads(command, roots)
    return program in PROGRAMS and _fits(PROGRAMS[program], command, roots)


def _plain_test(command: Command, roots: Roots) -> bool:
    """`test -v` runs what is in a subscript, so an unknown word may stand only where no operator can."""
    words = [word.text for word in command.words[1:] if word.text not in ("]", "]]")]
    compares = (len(words) == 2 and words[0] in ("-n", "-z")) or (len(words) == 3 and words[1] in ("=", "!=", "=="))
    if compares and all(word.literal or re.fullmatch(r'"[^"@]*"', word.text) for word in command.words):
        return "-v" not in command.args
    return all(arg != "-v" and roots.may_read(arg, command.cwd) for arg in command.args)


def _transparent(command: Command, at: int) -> bool:
    own = [word.text for word in command.words[1:at]]
    if command.program == "env":
        own = [word for word in own if "=" not in word or not harmless_assignment(*word.split("=", 1))]
    if command.program == "xargs" and command.words[at].text != "echo":
        # Only NUL keeps a name whole, and only a `find` piped straight in is known to give safe names.
        source = command.upstream[0] if len(command.upstream) == 1 and command.piped_directly else None
        if not (source and source.program == "find" and source.args[-1:] == ["-print0"] and "-0" in own):
            return False
        if "-print" in source.args or not find.only_files(source.args) or source.cwd != command.cwd:
            return False
        if command.words[at].text not in PROGRAMS or command.words[at].text == "command":
            return False
    return (
        command.program in TRANSPARENT
        and all(word.literal and len(word.values) == 1 for word in command.words[:at])
        and bool(re.fullmatch(TRANSPARENT[command.program], "".join(f"{word} " for word in own)))
    )


@cache
def _options(spec: str) -> dict[str, str]:
    """Each option, and the mark of the value that it takes."""
    options = {}
    for entry in spec.split():
        name = entry.rstrip("=:")
        for option in [name] if name.startswith("--") else [f"-{letter}" for letter in name[1:]]:
            options[option] = entry[len(name) :]
    return options


def _split(spec: str, args: list[str]) -> tuple[list[tuple[str, str]], list[str]] | None:
    """Options with their values, and operands, as getopt reads them. None if an option is not allowed."""
    allowed, rest = _options(spec), iter(args)
    options: list[tuple[str, str]] = []
    operands: list[str] = []
    for arg in rest:
        if arg == "--":
            operands += rest
        elif arg.startswith("--"):
            name, equals, value = arg.partition("=")
            options.append((name, next(rest, "") if allowed.get(name) and not equals else value))
        elif arg.startswith("-") and arg != "-":
            for at, letter in enumerate(arg[1:], 2):
                if allowed.get(f"-{letter}"):
                    options.append((f"-{letter}", arg[at:] or next(rest, "")))
                    break
                options.append((f"-{letter}", ""))
        else:
            operands.append(arg)
    return (options, operands) if all(name in allowed for name, _ in options) else None


def _fits(program: Program, command: Command, roots: Roots) -> bool:
    args = command.args
    while command.program == "jq" and "--arg" in args[:-2]:  # the one option with two values
        at = args.index("--arg")
        if "--" in args[:at] or "--indent" in args[:at]:
            return False
        args = args[:at] + args[at + 3 :]
    if command.program == "tree" and any(re.match(r"-\w*[LIP]\d*\D", arg) for arg in args):
        return False  # tree reads the rest of a cluster as more options, not as the value
    if (parsed := _split(program.options, args)) is None:
        return False
    options, files = parsed
    marks = _options(program.options)
    texts: list[str] = []
    if program.operands is Operands.TEXT:
        texts, files = files, []
    elif program.operands is Operands.SCRIPT_THEN_FILES and ("--files", "") not in options:
        texts = [value for name, value in options if name in ("-e", "--regexp", "--expression") and marks[name]]
        if not texts:
            texts, files = files[:1], files[1:]
    if program.operands is Operands.ONE_FILE and files and args[-1:] != files:
        return False
    if program.operands is Operands.PLAIN_FILES and any(os.path.isdir(locate(f, command.cwd) or "") for f in files):
        return False
    if "awk" in command.program and texts and any(arg.startswith("-") for arg in args[args.index(texts[0]) :]):
        return False  # awk takes everything after its script for a file
    values = [value for name, value in options if value and marks[name] != ":"]
    return (
        not any(isinstance(value, Matched) for _, value in options)
        and not (program.operands is Operands.SCRIPT_THEN_FILES and any(isinstance(text, Matched) for text in texts))
        and all(len(text) < _MAX_SCRIPT and re.fullmatch(program.script, text) for text in texts)
        and all(roots.may_read(path, command.cwd) for path in {*files, *values})
    )
