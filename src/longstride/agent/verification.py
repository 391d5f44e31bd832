"""`stride verify`: the same proof for anyone's change, with no model."""

import os
from collections.abc import Mapping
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
from longstride.journal.records import Outcome, Proof, Verdict
from longstride.journal.store import Journal, Kind, Stream, new_id
from longstride.policy import config
from longstride.proof import bases
from longstride.proof.scene import Work
from longstride.text import some, valid
from longstride.workspace.place import Place
from longstride.workspace.sandbox import backends

_OUTCOMES = {Verdict.PROVEN: Outcome.VERIFIED, Verdict.UNPROVEN: Outcome.UNVERIFIED, Verdict.CANNOT_RUN: Outcome.ERROR}


async def verify(base: str | None, options: Mapping[str, Any], *, cwd: Folder, observer: Observer) -> Result:
    place, environ = Place.find(cwd), dict(os.environ)
    with Journal(Home.find(environ)) as journal:
        session = Session(Stream(new_id(), Kind.VERIFICATION, str(place.root)))
        snapshots = bases.snapshots_of(place, journal.home, session.id)
        commit, baseline = bases.choose(snapshots, base, environ)
        # The change under judgement must not choose its own checks, so the project's settings are the base's.
        project = config.ProjectSettings.parse(bases.file_at(snapshots, baseline, config.PROJECT_FILE), place.root)
        suspect = bases.hidden_by_the_change(snapshots, baseline)
        settings, notes = config.load(journal, place.root, project, environ)
        settings = config.with_options(settings, options, environ)
        backends.choose(settings.sandbox, place.root)
        for note in notes:
            observer.notice(note)
        async with Run(journal, session, place, settings, environ, observer) as run:
            task = f"Verify the working tree against {commit}"
            run.append(ev.SessionStarted(str(place.root), str(place.cwd), task, "", ""), ev.RunStarted(settings))
            try:
                proof, scene = await run.prove(Work(baseline, suspect=suspect), {}, claim=True)
                changed = tuple(map(valid, run.workspace.snapshots.changes(baseline, scene.tree)))
                outcome = _OUTCOMES.get(proof.verdict, Outcome.FAILED)
                ended = ev.RunEnded(outcome, reason=_reason(proof), changed=changed)
                run.append(ended)
            except (StrideError, OSError) as error:
                ended = ev.RunEnded(Outcome.ERROR, reason=explain(error))
        result = result_of(session, ended, [])
        if result.proof:
            result.proof["base"] = commit
        observer.ended(result)
        return result


def _reason(proof: Proof) -> str | None:
    if proof.verdict is Verdict.ALTERED:
        names = [*proof.altered, *proof.ignored]
        which = f"the changes to {some(names)}" if names else "the loss of those tests"
        return (
            f"If {which} should stand, pass --unprotect {names[0] if names else 'GLOB'} (once for each file or glob)."
        )
    if proof.verdict is Verdict.UNPROVEN and not proof.runs:
        return "No check was given, and no test command was found for the changed files. Pass --check CMD."
    return "\n".join(proof.problems) if proof.verdict is Verdict.CANNOT_RUN else None


def last_failed_tree(cwd: Folder) -> str | None:
    """The tree of this workspace's latest verification, if that failed."""
    with Journal(Home.find(os.environ)) as journal:
        streams = journal.streams(Kind.VERIFICATION, Place.find(cwd).root)
        last = journal.last(streams[0].id, ev.Proved) if streams else None
    proof = last.event.proof if last and isinstance(last.event, ev.Proved) else None
    return proof.tree if proof and proof.verdict not in _OUTCOMES else None
