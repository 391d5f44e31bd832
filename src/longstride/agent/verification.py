"""`stride verify`: the same proof for anyone's change, with no model.

The stops of one conversation of another agent share a stream, so they share results, and know where a turn began.
"""

import math
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from longstride.agent.catalogue import Folder
from longstride.agent.ending import explain
from longstride.agent.observer import Observer
from longstride.agent.result import Result, result_of
from longstride.agent.run import Run
from longstride.agent.session import Session
from longstride.errors import StrideError
from longstride.home import Home
from longstride.journal import events as ev
from longstride.journal.blobs import digest
from longstride.journal.records import Outcome, Proof, Verdict
from longstride.journal.store import Journal, Kind, Stream, new_id
from longstride.policy import config
from longstride.proof import bases
from longstride.proof.scene import Work
from longstride.text import some, valid
from longstride.workspace.place import Place
from longstride.workspace.sandbox import backends
from longstride.workspace.snapshots import Snapshots
from longstride.workspace.workspace import OUTPUT

_OUTCOMES = {Verdict.PROVEN: Outcome.VERIFIED, Verdict.UNPROVEN: Outcome.UNVERIFIED, Verdict.CANNOT_RUN: Outcome.ERROR}


@dataclass(frozen=True)
class _Case:
    journal: Journal
    session: Session
    snapshots: Snapshots

    def work(self, base: str | None) -> tuple[str | None, Work]:
        """The commit that it starts from, unless it starts from the beginning of a turn."""
        if base is None and (turn := self.journal.last(self.session.id, ev.Snapshotted)):
            known = self.session.work
            return None, Work(known.baseline, [(turn.at, math.inf)], [it for it in known.checking if it[0] > turn.at])
        commit, baseline = bases.choose(self.snapshots, base, os.environ)
        return commit, Work(baseline, suspect=set(bases.hidden_by_the_change(self.snapshots, baseline)), by_anyone=True)

    def opening(self) -> list[ev.Event]:
        place = self.snapshots.place
        return [ev.SessionStarted(str(place.root), str(place.cwd), "Verify", "", "")] * (not self.session.length)


@contextmanager
def _opened(cwd: Folder, conversation: str | None) -> Iterator[_Case]:
    place = Place.find(cwd)
    id = new_id() if conversation is None else digest(ascii([conversation, str(place.root)]).encode())[:10]
    with Journal(Home.find(os.environ)) as journal:
        session = Session(Stream(id, Kind.VERIFICATION, str(place.root)), journal.read(id))
        yield _Case(journal, session, bases.snapshots_of(place, journal.home, id))


def begin_turn(cwd: Folder, conversation: str) -> None:
    with _opened(cwd, conversation) as case:
        tree = case.snapshots.take()
        case.journal.append(case.session.stream, [*case.opening(), ev.Snapshotted(tree, tree)], after=None)


def changed_nothing(base: str | None, cwd: Folder, conversation: str) -> bool:
    """Whether the files are as the work found them, or as they were at this conversation's last stop."""
    with _opened(cwd, conversation) as case:
        tree = case.snapshots.take()
        return tree in (case.session.tree_at_rest, case.session.baseline) or tree == case.work(base)[1].baseline


async def verify(
    base: str | None, options: Mapping[str, Any], *, cwd: Folder, observer: Observer, conversation: str | None = None
) -> Result:
    with _opened(cwd, conversation) as case:
        journal, session, place, environ = case.journal, case.session, case.snapshots.place, dict(os.environ)
        commit, work = case.work(base)
        # The change under judgement must not choose its own checks, so the project's settings are the base's.
        declared = bases.file_at(case.snapshots, work.baseline, config.PROJECT_FILE)
        settings, notes = config.load(journal, place.root, config.ProjectSettings.parse(declared, place.root), environ)
        settings = config.with_options(settings, options, environ)
        backends.choose(settings.sandbox, place.root)
        for note in notes:
            observer.notice(note)
        async with Run(journal, session, place, settings, environ, observer) as run:
            run.append(*case.opening(), ev.RunStarted(config.stored(settings)))
            try:
                proof, scene = await run.prove(work, {}, claim=True)
                changed = tuple(map(valid, run.workspace.snapshots.changes(work.baseline, scene.tree)))
                outcome = _OUTCOMES.get(proof.verdict, Outcome.FAILED)
                ended = ev.RunEnded(outcome, reason=_reason(proof), tree=proof.tree, changed=changed)
                run.append(ended)
            except (StrideError, OSError) as error:
                ended, session.proof = ev.RunEnded(Outcome.ERROR, reason=explain(error)), None
        result = result_of(session, ended, [])
        if result.proof:
            result.proof.update({"base": commit} if commit else {})
            # Only our own model can read a log by its short name.
            logs = f"{OUTPUT}check-", f"{run.workspace.outputs}/check-"
            result.proof["problems"] = [problem.replace(*logs) for problem in result.proof["problems"]]
        observer.ended(result)
        return result


def _reason(proof: Proof) -> str | None:
    if proof.verdict is Verdict.ALTERED:
        if not (names := [*proof.altered, *proof.ignored]):
            return "If the loss of those tests should stand, pass --unprotect with their files."
        flags = " ".join(f"--unprotect {shlex.quote(name)}" for name in names[:3])
        return (
            f"If the changes to {some(names)} should stand, pass {flags}{' and so on, or a glob' * (len(names) > 3)}."
        )
    if proof.verdict is Verdict.UNPROVEN and not proof.runs:
        return "No check was given, and no test command was found for the changed files. Pass --check CMD."
    return "\n".join(proof.problems) if proof.verdict is Verdict.CANNOT_RUN else None
