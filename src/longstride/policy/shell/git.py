"""Git: the forms that only read, and the forms that destroy what a snapshot of the files does not hold."""

import os
import re
from pathlib import Path

from longstride.policy.shell.paths import Roots, locate
from longstride.policy.shell.script import Command, Matched, Unknown

_READERS = (
    "status diff log show blame annotate grep shortlog ls-files ls-tree cat-file rev-parse rev-list merge-base "
    "describe name-rev show-ref for-each-ref check-ignore count-objects diff-tree whatchanged cherry"
)
_TEXT_OPTIONS = "format pretty grep author committer since until after before date sort diff-filter"
_LONG_OPTIONS = _TEXT_OPTIONS + (
    " abbrev abbrev-commit abbrev-ref all always branch branches cached check color color-words contains count decorate"
    " deleted dirstat exclude-standard exit-code extended-regexp files-with-matches find-renames first-parent"
    " fixed-strings follow full-history full-name function-context git-dir graph heads ignore-all-space ignore-case"
    " ignore-space-change ignored is-ancestor is-inside-work-tree left-right line-number line-porcelain list long"
    " max-count merge-base merged merges modified name-only name-status no-color no-decorate no-ext-diff no-merged"
    " no-merges no-patch no-renames not numbered numstat oneline others parents patch points-at porcelain quiet raw"
    " relative remotes reverse short shortstat show-current show-prefix show-toplevel skip stage staged stat summary"
    " symbolic-full-name tags topo-order unified untracked untracked-files verbose verify word-diff word-regexp"
)
# What may follow the subcommands that also have forms that write.
_LISTING = r"--(sort|format)=\S+ |--(list|no-color|show-current|all|remotes|verbose) "
_FILTER = r"(-l|--list|--contains|--merged|--no-merged|--points-at) ([^-\s]\S* )*"
_MOST_IN_A_FORM = 100
_READING_FORMS = {
    "branch": rf"(-[arv]+ |{_LISTING})*({_FILTER})?({_LISTING})*",
    "tag": rf"(-n\d* |{_LISTING})*({_FILTER})?({_LISTING})*",
    "stash": r"(list|show) .*",
    "reflog": r"((show|HEAD|-\S+) (?!.*(expire|delete|drop|write)).*)?",
    "remote": r"(-v |--verbose |get-url \w+ )?",
    "worktree": r"list (--porcelain )?",
    "config": r"(--local )?((--get |--get-all |get )?\w+\.[\w.-]+ |(--list|-l) )",
}


def split(command: Command) -> tuple[list[str], str, list[str]]:
    """Git's own options, the subcommand, and its arguments."""
    args, at = command.args, 0
    while at < len(args) and args[at].startswith("-"):
        at += 2 if args[at] in ("-C", "-c", "--git-dir", "--work-tree", "--namespace") else 1
    return args[:at], "".join(args[at : at + 1]), args[at + 1 :]


def only_reads(command: Command, roots: Roots) -> bool:
    own, verb, args = split(command)
    cwd, rest = command.cwd, iter(own)
    for option in rest:
        if option == "-C" and not isinstance(folder := next(rest, ""), Matched):
            cwd = locate(folder, cwd)
        elif option not in ("--no-pager", "-P", "--no-optional-locks"):
            return False
    if cwd is None or not roots.hold(".", cwd) or _in_nested_repository(cwd, roots):
        return False
    if any(isinstance(arg, Matched) for arg in command.args[: len(own) + 1]):
        return False
    if verb in _READING_FORMS:
        line = "".join(re.sub(r"\s", "_", arg) + " " for arg in args)
        if len(args) > _MOST_IN_A_FORM or not re.fullmatch(_READING_FORMS[verb], line):
            return False
        if verb in ("config", "remote"):
            return True
    elif verb not in _READERS.split():
        return False
    return all(_harmless(arg, verb, cwd, roots) for arg in args)


def _in_nested_repository(cwd: str, roots: Roots) -> bool:
    """Its settings can name programs to run, and unlike the workspace's own, anyone may have written them."""
    start = Path(os.path.realpath(cwd))
    for folder in (start, *start.parents):
        if os.path.lexists(folder / ".git"):
            return str(folder) != roots.real[0] and roots.hold(str(folder), None)
        if os.path.lexists(folder / "HEAD"):
            return True
    return False


def _harmless(arg: str, verb: str, cwd: str, roots: Roots) -> bool:
    if re.search(r"%[-+ ]?G|%\(\*?signature", arg):  # these formats run gpg
        return False
    if arg.startswith("--") and arg != "--":
        name, _, value = arg[2:].partition("=")
        return name in _LONG_OPTIONS.split() and (name in _TEXT_OPTIONS.split() or roots.hold(value, cwd))
    if arg.startswith("-") and arg != "--":
        if f"{verb} {arg[:2]}" in ("log -S", "log -G", "log -L", "diff -S", "diff -G", "blame -L"):
            return True
        # `-O` names a pager or a file, and `-f`, `-S` and `-X` can name a file.
        return bool(re.fullmatch(r"-((?![OfSX])[a-zA-Z0-9])+", arg))
    return roots.may_read(arg, cwd)


def has_option(args: list[str], names: str) -> bool:
    """Whether one of the options is given: alone, in a cluster, or cut short as git allows."""
    for arg in args[: args.index("--")] if "--" in args else args:
        for name in names.split():
            if name.startswith("--"):
                if len(arg) > 2 and name.startswith(arg.partition("=")[0]) and arg.startswith("--"):
                    return True
            elif re.fullmatch(r"-[a-zA-Z0-9]+", arg) and name[1] in arg:
                return True
    return False


_BY_OPTION = (
    ("branch", "-D", "deletes a git branch"),
    ("branch", "-f -M -C --force", "deletes or overwrites a git branch"),
    ("checkout", "-B", "overwrites a git branch"),
    ("switch", "-C --force-create", "overwrites a git branch"),
    ("tag", "-d --delete", "deletes a git tag"),
    ("tag", "-f --force", "overwrites a git tag"),
    ("gc", "--prune", "erases unreachable git history"),
    ("push", "-f --force --force-with-lease --mirror", "force-pushes"),
    ("push", "-d --delete --prune", "deletes a remote branch"),
    ("config", "-e --edit --unset --unset-all --remove-section", "changes git's settings"),
)
_BY_ACTION = (
    ("stash", "drop clear", "discards a git stash"),
    ("reflog", "expire delete drop", "erases git's reflog"),
    ("remote", "add set-url remove rm rename set-branches", "changes a git remote"),
    ("config", "set unset edit remove-section rename-section", "changes git's settings"),
)
_ALWAYS = {
    "filter-branch": "rewrites git history",
    "filter-repo": "rewrites git history",
    "update-ref": "moves or deletes a git ref",
}


def hazard(command: Command) -> str | None:
    _, verb, args = split(command)
    operands = [arg for arg in args if not arg.startswith("-")]
    dry_run = verb in ("clean", "push", "prune") and has_option(args, "-n --dry-run")
    if dry_run or "--help" in args:
        return None
    for name, options, phrase in _BY_OPTION:
        if verb == name and has_option(args, options):
            return phrase
    for name, actions, phrase in _BY_ACTION:
        if verb == name and operands and operands[0] in actions.split():
            return phrase
    match verb:
        case "reset" if _moves_branch(args, command.cwd):
            return "drops commits from the current branch"
        case "rebase" if not has_option(args, "--continue --abort --quit --skip --show-current-patch"):
            return "rewrites git history"
        case "prune":
            return "erases unreachable git history"
        case "clean" if has_option(args, "-x -X"):
            return "deletes ignored files"
        case "worktree" if operands[:1] == ["remove"] and has_option(args, "-f --force"):
            return "deletes a git worktree and its changes"
        case "push" if any(arg.startswith(("+", ":")) for arg in operands):
            return "overwrites or deletes a remote branch"
        case "fetch" | "pull" if any(re.match(r"\+.*:(?!refs/remotes/).", arg) for arg in operands):
            return "overwrites a git branch"
        case "config" if not has_option(args, "-l --list --get --get-all --get-regexp --get-urlmatch"):
            values = len(operands) - has_option(args, "-f --file")
            return "changes git's settings" if values > 1 and operands[0] not in ("get", "list") else None
    return _ALWAYS.get(verb)


def _moves_branch(args: list[str], cwd: str | None) -> bool:
    """With paths, `git reset` only unstages. A lone operand may be either, as it may for git."""
    before, after = (args[: args.index("--")], args[args.index("--") + 1 :]) if "--" in args else (args, [])
    operands = [arg for arg in before if not arg.startswith("-")]
    if after or len(operands) != 1 or operands[0] in ("HEAD", "@"):
        return False
    if has_option(args, "--hard --soft --mixed --keep --merge"):
        return True
    target = operands[0]
    is_path = os.path.lexists(locate(target, cwd) or "") or re.search(r"\.[a-z]+$", target)
    return not is_path and not isinstance(target, Unknown)
