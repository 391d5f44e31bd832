"""`find`: whether its expression only looks, and which files it may hand to an action."""

import os
import re
from fnmatch import fnmatchcase
from itertools import pairwise, takewhile

from longstride.policy.shell.paths import Roots, locate
from longstride.policy.shell.script import Command, Matched, Unknown, Word

_EXEC = ("-exec", "-execdir", "-ok", "-okdir")
_PLAIN = "( ) ! -not -a -and -o -or -print -print0 -ls -prune -quit -empty -true -false -depth -xdev -executable"
_NAMES = ("-name", "-iname", "-path", "-ipath", "-wholename")
_VALUED = "-type -maxdepth -mindepth -size -mtime -mmin -ctime -cmin -perm -user -regex -iregex -regextype -printf"
# A filter that matches none of these is taken to spare what a snapshot cannot restore.
_PRECIOUS = (".git", ".git/HEAD", ".git/config", ".git/index", ".git/objects", ".git/refs", ".git/objects/p.pack")
_MAX_ARGUMENTS = 200


def split(command: Command) -> tuple[list[str], list[tuple[Word, ...]]]:
    """Its own arguments, and the commands that it runs."""
    own: list[str] = []
    inner: list[tuple[Word, ...]] = []
    words = iter(command.words[1:])
    for word in words:
        own += word.values
        if word.text in _EXEC:
            action: list[Word] = []
            for part in words:
                if part.text == ";" or (part.text == "+" and action and "{}" in action[-1].text):
                    break
                action.append(part)
            inner.append(tuple(action))
    return own, inner


def _starts(own: list[str]) -> list[str]:
    return list(takewhile(lambda arg: not arg.startswith("-") and arg not in ("(", "!"), own))


def only_looks(command: Command, roots: Roots) -> bool:
    """The commands that it runs are judged apart, on the names that `stand_ins` gives."""
    own, inner = split(command)
    paths = _starts(own)
    rest = iter(own[len(paths) :])
    for arg in rest:
        if arg == "-newer":
            paths.append(next(rest, ""))
        elif arg in _NAMES or arg in _VALUED.split():
            if next(rest, "") in _EXEC:
                return False
        elif arg not in _PLAIN.split() and arg != "-exec":
            return False
    # An expansion inside an action could end it early, with `;`.
    if not all(word.literal for action in inner for word in action):
        return False
    return (not inner or only_files(own)) and all(roots.hold(path, command.cwd) for path in paths)


def only_files(own: list[str]) -> bool:
    """Whether each action sees regular files only. Any other name could be a link that leads outside."""
    rest = iter(own[len(_starts(own)) :])
    tests = " ".join(
        f"{arg}={next(rest, '') == 'f'}" if arg in (*_NAMES, *_VALUED.split(), "-newer") else arg for arg in rest
    )
    # `-type f` must come before any action, and no `-o` may offer a way around it.
    guarded = re.match(r"(-\w+=\w+ |(!|-not) -i?(name|path)=\w+ )*-type=True", tests)
    ungrouped = re.sub(r"\([^()]*\)", "", tests)
    return bool(guarded) and "-o" not in ungrouped and "-printf" not in tests and "-ls" not in tests


def stand_ins(command: Command) -> tuple[str, ...]:
    """Paths that stand for all it finds: an ordinary file under each start, and what it may find of value."""
    own = split(command)[0]
    if len(own) > _MAX_ARGUMENTS:
        return (Unknown("{}"),)
    while own[:1] in (["-L"], ["-H"], ["-P"]):
        own = own[1:]
    wanted: list[tuple[str, str]] = []
    spared: list[tuple[str, str]] = []
    for at, arg in enumerate(own[:-1]):
        if arg in _NAMES:
            negated = own[at - 1] in ("!", "-not") or own[at + 2 : at + 4] == ["-prune", "-o"]
            (spared if negated else wanted).append((arg, own[at + 1]))
    narrow = {"-empty", "-regex", "-iregex", "-newer", "-mmin"}.intersection(own) or ("-type", "l") in pairwise(own)
    found: list[str] = []
    for start in _starts(own) or ["."]:
        if isinstance(start, Unknown):
            return (start,)
        found += [os.path.join(start, "{}")] * 2  # twice, since some programs write to their second file
        for name in () if narrow else (*_PRECIOUS, ".env"):
            path, top = os.path.join(start, name), os.path.join(start, name.partition("/")[0])
            chosen = not wanted or any(_matches(test, path) for test in wanted)
            kept = any(_matches(test, each) for test in spared for each in (path, top, top + "/HEAD"))
            if chosen and not kept and os.path.lexists(locate(top, command.cwd) or ""):
                found.append(path)
    return tuple(map(Matched, found))


def _matches(test: tuple[str, str], path: str) -> bool:
    return fnmatchcase(os.path.basename(path) if test[0] in ("-name", "-iname") else path, test[1])
