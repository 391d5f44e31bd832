"""Find harm that no snapshot can take back.

A hazard stops even an unattended run, so it must be rare. It names what is plain to see; a disguised command, an
ordinary write outside the workspace and a network call are all left to the sandbox.
"""

import os
import re
import tempfile
from collections.abc import Iterator
from enum import Enum, auto
from itertools import pairwise

from longstride.policy.shell import find, git
from longstride.policy.shell.paths import Roots, locate, under
from longstride.policy.shell.script import Command, Matched, Script, Unknown
from longstride.policy.shell.wrappers import INTERPRETER, SHELLS

# Matched against the program and its arguments, joined by spaces.
_MACHINE = (
    (r"(sudo|doas|su|pkexec) ", "runs as another user"),
    (
        r"(mkfs(\.\w+)?|mke2fs|mkswap|wipefs|blkdiscard|[sc]?fdisk|parted) (?!-l |--list )|diskutil erase",
        "erases a disk",
    ),
    (r"(shutdown|reboot|halt|poweroff|init [06]|systemctl (poweroff|reboot|halt)) ", "shuts the machine down"),
    (r"kill (\S+ )+-1 |killall5 ", "kills all of your processes"),
    (r"crontab -r ", "deletes your scheduled jobs"),
)
_DISK = re.compile(r"/dev/(sd|hd|vd|xvd|nvme|mmcblk|r?disk|mapper/|md\d|dm-|loop\d|mem$)")
_SECRET = re.compile(r"\.env(\.(?!.*(example|sample|template|dist|defaults|test|bak)).+)?|\.envrc")
_DOWNLOADS = ("curl", "wget")


class _Effect(Enum):
    ADD = auto()  # changes a file, but loses nothing that it held
    OVERWRITE = auto()
    REMOVE = auto()
    REMOVE_TREE = auto()
    MOVE = auto()
    CHANGE_TREE = auto()


def find_hazard(script: Script, roots: Roots) -> str | None:
    return next(filter(None, _hazards(script, roots)), None)


def _hazards(script: Script, roots: Roots) -> Iterator[str | None]:
    yield "starts a fork bomb" if script.fork_bomb else None
    for command in script.commands:
        line = " ".join([command.program, *command.args, ""])
        yield from (phrase for pattern, phrase in _MACHINE if re.match(pattern, line))
        yield git.hazard(command) if command.program == "git" else None
        yield "runs a downloaded script" if _runs_download(command) else None
        yield from (_harm(effect, path, command.cwd, roots) for effect, path in _effects(command))
    yield from (_harm(_Effect.OVERWRITE, path, None, roots) for path in script.overwrites)
    yield from (_harm(_Effect.ADD, path, None, roots) for path in script.appends)


def _runs_download(command: Command) -> bool:
    shell = command.program in SHELLS or command.program in ("eval", "source", ".")
    if not shell and not INTERPRETER.fullmatch(command.program):
        return False
    scripts = [word.text for word in command.words[1:] if not word.text.startswith("-")]
    if scripts and re.match(r'"?([$<]\(|`) *(curl|wget) ', scripts[0]):
        return True
    if scripts and "-" not in command.args and not (shell and "-s" in command.args):
        return False
    stage = command.upstream
    while stage and not any(each.program in _DOWNLOADS for each in stage):
        stage = stage[0].upstream
    return bool(stage) and command.stdin is None


def _effects(command: Command) -> list[tuple[_Effect, str]]:
    """What the well-known file commands do to each path that they name."""
    args = command.args
    paths = [arg for arg in args if arg and not arg.startswith("-")]
    match command.program:
        case "rm" | "unlink" | "shred" | "rimraf":
            deep = command.program == "rimraf" or git.has_option(args, "-r -R --recursive")
            effect = _Effect.REMOVE_TREE if deep else _Effect.REMOVE
        case "find" if "-delete" in args:
            effect, paths = _Effect.REMOVE_TREE, list(find.stand_ins(command))
        case "chmod" | "chown" | "chgrp":
            effect = _Effect.CHANGE_TREE if git.has_option(args, "-R --recursive") else _Effect.ADD
        case "tee" | "truncate":
            effect = _Effect.ADD if git.has_option(args, "-a --append") else _Effect.OVERWRITE
        case "touch":
            effect = _Effect.ADD
        case "sed" | "perl" if any(re.match(r"-[a-zE0]{0,3}i|--in-place", arg) for arg in args):
            effect, paths = _Effect.OVERWRITE, paths[1:]
        case "dd":
            effect, paths = _Effect.OVERWRITE, [type(arg)(arg[3:]) for arg in args if arg.startswith("of=")]
        case "curl" | "wget" | "sort":
            named = pairwise(args)
            effect, paths = _Effect.OVERWRITE, [path for option, path in named if option in ("-o", "-O", "--output")]
        case "cp" | "mv" | "ln" | "install" | "rsync" if len(paths) > 1:
            return _copies(command, paths)
        case _:
            return []
    return [(effect, path) for path in paths]


def _copies(command: Command, paths: list[str]) -> list[tuple[_Effect, str]]:
    args = command.args
    target = args[args.index("-t") + 1] if "-t" in args[:-1] and command.program != "rsync" else paths[-1]
    sources = [path for path in paths if path is not target]
    keeps = git.has_option(args, "-n --no-clobber") or (command.program == "ln" and not git.has_option(args, "-f"))
    written = [target]
    if os.path.isdir(locate(target, command.cwd) or ""):
        written = [os.path.join(target, os.path.basename(source)) for source in sources]
    effects = [(_Effect.ADD if keeps else _Effect.OVERWRITE, path) for path in written]
    if command.program == "rsync" and "--delete" in args and not any(".git" in arg for arg in args if arg != target):
        effects += [(_Effect.REMOVE_TREE, target)] if any(source.endswith("/") for source in sources) else []
    return effects + [(_Effect.MOVE, source) for source in sources if command.program == "mv"]


def _harm(effect: _Effect, path: str, cwd: str | None, roots: Roots) -> str | None:
    removes = effect in (_Effect.REMOVE, _Effect.REMOVE_TREE, _Effect.MOVE)
    if (full := locate(path, cwd)) is None:
        return "changes git's own files" if not isinstance(path, Unknown) and ".git" in path.split("/") else None
    folder, name = os.path.split(full)
    if isinstance(path, Matched) and name == "..":  # from `.*`; rm and mv refuse it
        return None
    # Removing a link spares what it points to; writing to one does not.
    real = os.path.normpath(os.path.join(os.path.realpath(folder), name)) if removes else os.path.realpath(full)
    if _DISK.match(real):
        return "writes to a disk device"
    whole = effect in (_Effect.REMOVE_TREE, _Effect.MOVE)
    if whole and any(under(root, real) for root in roots.real):
        return "removes the whole workspace, with its git history"
    if (root := next((root for root in roots.real if under(real, root)), None)) is None:
        temporary = any(under(os.path.dirname(real), os.path.realpath(t)) for t in ("/tmp", tempfile.gettempdir()))
        deep = effect in (_Effect.REMOVE_TREE, _Effect.CHANGE_TREE)
        return "deletes or changes a whole folder outside the workspace" if deep and not temporary else None
    parts = os.path.relpath(real, root).split("/")
    if ".git" in parts and not (removes and real.endswith(".lock")):
        return "changes git's hooks or settings" if {"hooks", "config"} & set(parts) else "changes git's own files"
    if whole and not os.path.islink(real) and os.path.isdir(os.path.join(real, ".git")):
        return "removes a git repository"
    loses = removes or (effect is _Effect.OVERWRITE and os.path.exists(real))
    if loses and _SECRET.fullmatch(parts[-1]) and not os.path.isdir(real):
        return f"removes or overwrites {parts[-1]}, which may be the only copy of its secrets"
    return None
