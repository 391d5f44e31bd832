"""The prefix by which an approved command is remembered, and the later commands that it covers."""

import re
from collections.abc import Sequence

from longstride.policy.shell import git
from longstride.policy.shell.hazards import find_hazard
from longstride.policy.shell.paths import Roots
from longstride.policy.shell.programs import PROGRAMS
from longstride.policy.shell.syntax import parse
from longstride.policy.shell.wrappers import INTERPRETER, SHELLS, WRAPPERS

# Their arguments say what runs, or which files and hosts are reached, so the name alone would grant everything.
_OPEN_ENDED = (
    "eval source . trap su pkexec chroot unshare nsenter flock script strace gdb parallel tmux screen at crontab java "
    "tsx ts-node Rscript tclsh expect vi vim nvim emacs ed less man open xdg-open find fd rm rmdir rimraf mv cp ln dd "
    "tee install touch mkdir chmod chown chgrp truncate shred unlink tar zip unzip patch rsync curl wget ssh scp sftp "
    "nc ncat socat telnet openssl kill pkill killall psql mysql sqlite3 echo printf printenv test gcc cc clang g++ "
    "taskset chrt setpriv systemd-run xvfb-run"
)
_WITH_VERBS = (
    "git docker podman npm pnpm yarn bun cargo go uv poetry pip pip3 make just gh glab kubectl helm terraform aws "
    "gcloud az brew apt apt-get systemctl dotnet mvn gradle bundle rake conda fly vercel"
)
_TWO_VERBS = re.compile(r"(npm|pnpm|yarn|bun) run|uv (pip|tool|python)|go (mod|tool)|(gh|glab|aws|gcloud|az) .*")
_OPEN_VERBS = re.compile(
    r"(docker|podman) (run|exec|create|cp|container)|\S+ (exec|x|dlx|config|explore|node|shell)|(go|bun) run|"
    r"kubectl (run|cp|debug)|uv tool run|(gh|glab) (api|alias|extension|auth).*|"
    r"git (?!(push|pull|fetch|add|commit|status|diff|log|show|branch|tag|switch|checkout|stash|merge|restore)$).*"
)
_RUNNERS = ("uv run", "poetry run", "pnpm exec", "bundle exec", "npx")
_NAME = re.compile(r"[A-Za-z][\w.:+-]*")

# Later arguments that turn a remembered command into another one, by program.
_WIDENS_ANY = r"--?(exec|toolexec|vettool|eval|shell|script-shell|node-options|require|config|rsh|privileged)(=.*)?"
_WIDENS = {
    "make": r"\w+[:+?!]?=.*|-[a-zA-Z]*[fECI].*|--(f|m|e|d|i).*|[^-\d].*",
    "docker": r"run|exec|cp|-[a-z]*v|--volumes?(=.*)?|--rmi(=.*)?|--entrypoint.*",
    "npm": r"--(scr|node-|pref|userc|globalc|reg|call|git).*|-C",
    "go": r"--?(ldflags|gcflags|overlay|o)(=.*)?",
    "cargo": r"-Z.*|--manifest-path.*",
}
_WIDENS |= {"podman": _WIDENS["docker"], "docker-compose": _WIDENS["docker"], "pnpm": _WIDENS["npm"]}
_GIT_TRANSFER = (
    r"-[uvqnt]+|--(set-upstream|tags|follow-tags|all|verbose|quiet|dry-run|atomic|porcelain|ff-only|no-rebase|"
    r"no-edit|no-tags|unshallow|depth=\d+)"
)


def grant_prefix(text: str) -> tuple[str, ...] | None:
    """The words by which "always allow" may remember a command, or None if no prefix is narrow enough."""
    script = parse(text, None)
    if script.simple is None or find_hazard(script, Roots([])):
        return None
    return _prefix(script.simple)


def matches_prefix(text: str, prefix: Sequence[str]) -> bool:
    """Whether a remembered prefix covers a command. One that could not itself be remembered is never covered."""
    words = parse(text, None).simple or ()
    return bool(prefix) and words[: len(prefix)] == tuple(prefix) and grant_prefix(text) is not None


def _prefix(words: tuple[str, ...]) -> tuple[str, ...] | None:
    for runner in map(str.split, _RUNNERS):
        if list(words[: len(runner)]) == runner and len(words) > len(runner):
            inner = _prefix(words[len(runner) :])
            return inner and (*runner, *inner)
    program = words[0]
    if not _NAME.fullmatch(program) or INTERPRETER.fullmatch(program) or program in _OPEN_ENDED.split():
        return None
    if program in SHELLS or program in PROGRAMS or program in WRAPPERS or " ".join(words[:2]) in WRAPPERS:
        return None
    length = 1 if program not in _WITH_VERBS.split() else 3 if _TWO_VERBS.fullmatch(" ".join(words[:2])) else 2
    prefix, args = words[:length], list(words[length:])
    if len(prefix) < length or not all(map(_NAME.fullmatch, prefix)) or _OPEN_VERBS.fullmatch(" ".join(prefix)):
        return None
    widens = re.compile(f"{_WIDENS_ANY}|{_WIDENS.get(program, _WIDENS_ANY)}", re.S)
    if any(map(widens.fullmatch, args)) or (program == "git" and _widens_git(prefix[1], args)):
        return None
    return prefix


def _widens_git(verb: str, args: list[str]) -> bool:
    if verb not in ("push", "pull", "fetch"):
        return git.has_option(args, "--output --ext-diff --no-index --strategy --file --template --pathspec-from-file")
    operands = [arg for arg in args if not re.fullmatch(_GIT_TRANSFER, arg)]
    # The remote must be a name: a URL or a path chooses who gets the code, and whose hooks run.
    forms = (r"\w[\w-]*", *[r"\w[\w./~^-]*(:\w[\w./-]*)?"] * len(operands))
    return not all(map(re.fullmatch, forms, operands))
