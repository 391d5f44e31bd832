"""Programs that run another command, and the command that each would run."""

import re
from dataclasses import replace
from itertools import pairwise

from longstride.policy.shell import find
from longstride.policy.shell.paths import locate
from longstride.policy.shell.script import Command, Unknown, Word

SHELLS = {"sh", "bash", "dash", "zsh", "ksh"}
INTERPRETER = re.compile(r"(python|pypy|node|nodejs|perl|ruby|php|lua|deno|fish|csh|tcsh|pwsh|osascript)[\d.]*")

# The options of each that take a value in the next word.
_UV = "--with --python -p --project --directory --package --extra --group --env-file --from"
WRAPPERS = {
    "env": "-u --unset -C --chdir",
    "timeout": "-s --signal -k --kill-after",
    "nice": "-n --adjustment",
    "ionice": "-c -n",
    "stdbuf": "-i -o -e",
    "time": "-f --format -o --output",
    "xargs": "-a -d -E -I -L -n -P -s --max-args --max-procs",
    "sudo": "-u -g -C -D -h -p",
    "doas": "-u",
    "exec": "-a",
    "watch": "-n",
    "npx": "-p --package",
    "uv run": _UV,
    "uvx": _UV,
    "conda run": "-n -p",
    **dict.fromkeys(("command", "builtin", "nohup", "setsid", "busybox", "bunx", "npm exec", "pnpm exec"), ""),
    **dict.fromkeys(("poetry run", "pipenv run", "pdm run", "hatch run", "pipx run", "bundle exec"), ""),
    **dict.fromkeys(("pnpm dlx", "yarn exec", "yarn dlx"), ""),
}


def harmless_assignment(name: str, value: str | None) -> bool:
    """Programs heed upper-case variables, so only a few of those are safe, and only with plain values."""
    if name in ("LANG", "LC_ALL", "LC_COLLATE", "TZ", "NO_COLOR", "CI", "COLUMNS", "TERM"):
        return value is not None and bool(re.fullmatch(r"[\w.-]*", value))
    return bool(re.fullmatch(r"(?!npm_)[a-z][a-z0-9_]*", name))


def inner_start(command: Command) -> int | None:
    """The index of the word that names the wrapped program, if this is a wrapper and has one."""
    words = [command.program, *(word.text for word in command.words[1:])]
    at = 2 if " ".join(words[:2]) in WRAPPERS and len(words) > 1 else 1
    name = " ".join(words[:at])
    if name not in WRAPPERS or (name == "command" and words[1:2] in (["-v"], ["-V"])):
        return None
    while at < len(words) and (words[at].startswith("-") or (name in ("env", "sudo") and "=" in words[at])):
        at += 2 if words[at] in WRAPPERS[name].split() else 1
    at += name == "timeout"
    return at if at < len(words) else None


def unwrap(command: Command) -> list[Command | str]:
    """What it runs in turn: commands, or text for a shell."""
    program, words = command.program, command.words
    if program in SHELLS:
        for word, following in pairwise(word for word in words if word.text != "--"):
            if re.fullmatch(r"-(?=[a-z]*c)[a-z]+", word.text):
                return [_script(following)]
        return [command.stdin] if command.stdin else []
    if program in ("eval", "trap"):
        return [" ".join(map(_script, words[1:] if program == "eval" else words[1:2]))]
    if program == "find":
        found = find.stand_ins(command)
        return [Command(_fill(inner, "{}", found), command.cwd) for inner in find.split(command)[1] if inner]
    if (at := inner_start(command)) is None:
        return []
    inner, own = words[at:], [word.text for word in words[:at]]
    if program == "xargs":
        source = command.upstream[0] if len(command.upstream) == 1 else None
        found = find.stand_ins(source) if source and source.program == "find" else (Unknown("{}"),)
        mark = re.search(r" -I ?(\S+)", " ".join(own))
        # Added arguments have no source, so they extend the last word.
        last = replace(inner[-1], values=inner[-1].values + found)
        return [Command(_fill(inner, mark[1], found) if mark else (*inner[:-1], last), command.cwd)]
    if program == "env" and "-C" in own[:-1]:
        return [replace(command, words=inner, cwd=locate(words[own.index("-C") + 1].values[0], command.cwd))]
    return [replace(command, words=inner)]


def _script(word: Word) -> str:
    """A double-quoted script with unknown parts is still worth a look for hazards."""
    return word.text.strip('"') if isinstance(word.values[0], Unknown) else word.values[0]


def _fill(words: tuple[Word, ...], mark: str, found: tuple[str, ...]) -> tuple[Word, ...]:
    return tuple(
        Word(word.text, found if word.text == mark else (Unknown(word.text),)) if mark in word.text else word
        for word in words
    )
