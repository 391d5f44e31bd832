"""What has changed since the work began, as far as a proof cares."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from longstride.journal.blobs import digest
from longstride.journal.records import Variant
from longstride.proof.protection import Files, Protection, layouts
from longstride.proof.protection.alterations import Alteration
from longstride.proof.trees import Tree
from longstride.proof.trials import Subject
from longstride.settings import Check, Settings
from longstride.text import some, valid
from longstride.workspace.files import open_file
from longstride.workspace.ignored import Author, Survey, author_of, survey
from longstride.workspace.ignored import Period as Period
from longstride.workspace.place import Place
from longstride.workspace.snapshots import Changes, Snapshots
from longstride.workspace.trees import FILE, Version

if TYPE_CHECKING:
    from longstride.workspace.remote.remote import Remote


@dataclass(frozen=True)
class Work:
    """What is known of the work to be proved."""

    baseline: str
    working: Sequence[Period] = ()
    """When the agent could change files."""
    checking: Sequence[Period] = ()
    suspect: Collection[str] = ()
    """Ignored files and folders that count as the work's whatever their times say."""
    found_as: Mapping[str, str] = field(default_factory=dict)
    """For a file that `edit` or `write` changed, a tree that holds it as they first found it."""
    by_anyone: bool = False
    """Nobody watched it, so it cannot be told from the environment by its times."""

    def author(self, name: str, changed: float) -> Author:
        return author_of(name, changed, self.working, self.checking, self.suspect)

    def with_checks_since(self, began: float) -> "Work":
        return replace(self, checking=[*self.checking, (began, float("inf"))])


@dataclass(frozen=True)
class Scene:
    tree: str
    checks: Sequence[Check]
    protection: Protection
    current: Subject
    original: Subject
    baseline: Subject
    altered: list[str]
    touched: list[str]
    bystanders: list[str]
    """New test files, and what earlier runs left. They alter nothing, unless old tests fail without them."""
    only_tests_altered: bool
    contents: str
    """Changes when any altered or touched file does; with none, when the tree does."""
    shown: str
    """`tree` with the alterations put back, so that the difference is what a person would approve."""
    uncovered: list[str]


def examine(
    snapshots: Snapshots,
    work: Work,
    settings: Settings,
    checks_for: Callable[[Sequence[str], Files], Sequence[Check]],
    remote: "Remote | None" = None,
) -> Scene:
    """The ignored files that count are those of the machine that runs the checks."""
    place, tree = snapshots.place, snapshots.take()
    # An ignored file joins the snapshots when a tool first changes it, though it was there from the start.
    loose = snapshots.ignored_but_taken()
    late = {path for path, (old, _) in snapshots.changes(work.baseline, tree).items() if not old} & loose
    found = {path: snapshots.files(work.found_as[path]).get(path) for path in late & work.found_as.keys()}
    baseline = snapshots.edited(work.baseline, found)
    changes = snapshots.changes(baseline, tree)

    base, now = Tree(snapshots, baseline), Tree(snapshots, tree)
    checks = checks_for(sorted(changes), base)
    protection = protection_for(base, place, [it.command for it in (*checks, *settings.hidden_checks)], settings)
    checked = bool(checks or settings.hidden_checks)
    base.fetch(path for path in changes if checked and layouts.is_test(path) and not protection.unprotected(path))
    alterations = protection.alterations(now, changes) if checked else []
    back = originals(snapshots, alterations, changes)
    altered = [alteration.path for alteration in alterations if alteration.kind != "added"]
    newcomers = protection.newcomers(changes) if checked and not altered else []
    back |= dict.fromkeys(newcomers)

    ignored = Survey([])
    if checked and remote:
        ignored = remote.survey(snapshots, None if work.by_anyone else work.working, work.checking, work.suspect)
    elif checked:
        ignored = survey(place.root, snapshots.ignored(), work.author)
    ignored.touched = {path for path in ignored.touched if not protection.unprotected(path)}
    edited = {path: changes[path][0] for path in loose & changes.keys() if not protection.unprotected(path)}
    marks = [(path, changes[path][1]) for path in [*altered, *sorted(edited)]]
    touched = [(path, ignored.everything) if remote else _mark(snapshots, path) for path in sorted(ignored.touched)]
    contents = digest(ascii([marks, touched] if marks or touched else tree).encode())

    uncovered = []
    if ignored.installed:
        uncovered.append(f"packages installed during the work are taken on trust: {some(sorted(ignored.installed))}")
    if work.by_anyone and (trusted := [name for name in ignored.entries if name not in work.suspect]):
        uncovered.append(f"ignored files are taken on trust: {some(list(map(valid, trusted)))}")
    if snapshots.left_out:
        uncovered.append(f"too large or unreadable for the tree: {some(sorted(map(valid, snapshots.left_out)))}")
    if remote and (withheld := remote.withheld(snapshots, tree)):
        uncovered.append(f"these may hold secrets, so the checks ran without them: {some(list(map(valid, withheld)))}")
    return Scene(
        tree,
        checks,
        protection,
        current=Subject(Variant.CURRENT, tree, ignored),
        original=Subject(Variant.ORIGINAL, snapshots.edited(tree, back | edited), ignored),
        baseline=Subject(Variant.BASELINE, baseline, ignored),
        altered=list(map(valid, altered)),
        touched=sorted(map(valid, ignored.touched | edited.keys())),
        bystanders=[valid(path) for path in (*newcomers, *ignored.leftovers) if not protection.unprotected(path)],
        only_tests_altered=all(alteration.kind in ("test", "added") for alteration in alterations),
        contents=contents,
        shown=snapshots.edited(tree, {path: back[path] for path in altered or newcomers} | edited),
        uncovered=uncovered,
    )


def protection_for(base: Files, place: Place, commands: Sequence[str], settings: Settings) -> Protection:
    cwd = os.path.relpath(place.cwd, place.root).removesuffix(".")
    return Protection(base, checks=commands, cwd=cwd, protect=settings.protect, unprotect=settings.unprotect)


def originals(snapshots: Snapshots, alterations: Iterable[Alteration], changes: Changes) -> dict[str, Version | None]:
    """The edits that put the alterations back."""
    back: dict[str, Version | None] = {}
    for alteration in alterations:
        mode = (changes[alteration.path][0] or Version(FILE, "")).mode
        back[alteration.path] = None if alteration.original is None else snapshots.store(alteration.original, mode)
    return back


def _mark(snapshots: Snapshots, name: str) -> tuple[str, str | int]:
    path = snapshots.place.root / name
    try:
        if (status := path.lstat()).st_size > 2**20 or path.is_symlink():
            return name, status.st_ctime_ns
        with open_file(path) as file:
            return name, digest(file.read())
    except OSError:
        return name, 0
