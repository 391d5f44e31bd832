"""Ending a run: no process is left unless a person is there, every effect has a receipt, and the outcome is stored."""

import errno
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from longstride.agent import authority, opening, recovery
from longstride.agent.overseer import CALLED_OFF, Stop
from longstride.agent.run import Run
from longstride.agent.session import Session
from longstride.errors import StrideError
from longstride.journal import events as ev
from longstride.journal.records import Outcome
from longstride.text import one_line, some, valid
from longstride.workspace import history
from longstride.workspace.undo import net_changes


async def end(run: Run, stop: Stop, handoff: Sequence[ev.Event] = ()) -> ev.RunEnded:
    """If the machine lets nothing more be stored, the session stays as a crash would leave it, and resumes so."""
    session, workspace = run.session, run.workspace
    finished = stop.outcome in (Outcome.VERIFIED, Outcome.UNVERIFIED, Outcome.WAITING, Outcome.FAILED)
    ended = ev.RunEnded(
        stop.outcome,
        stop.answer or (session.claim if finished else None),
        stop.reason and run.secrets.mask(stop.reason),
    )
    partial = valid(run.secrets.mask("".join(run.streamed)))
    ended = msgspec.structs.replace(ended, partial=partial, retry_after=stop.retry_after)
    try:
        await run.team.close()
        if session.begun and (interrupted := workspace.jobs.get(session.effects)):
            await interrupted.kill()
        if not run.attended:
            await workspace.end_commands()
        elif not workspace.idle:
            jobs = tuple(id for id, it in workspace.jobs.items() if not it.silent)
            ended = msgspec.structs.replace(ended, jobs=jobs or (session.effects,))  # a daemon holds no job's output
        if run in workspace.guard.exposed_by:
            recovery.put_back_git_controls(run)
            workspace.guard.exposed_by -= {run} if workspace.idle else set()
        if session.begun:
            recovery.mark_alive(run)
            await recovery.settle(run)
        if stop.outcome in (Outcome.VERIFIED, Outcome.UNVERIFIED, Outcome.FAILED) or stop is CALLED_OFF:
            for about in session.gates:
                authority.withdraw(run, about, authority.ENDED)
        if session.spans:
            spans = [(before, after) for _, before, after in session.spans]
            changed = await workspace.with_snapshots(lambda snapshots: net_changes(snapshots, spans))
            ended = msgspec.structs.replace(ended, changed=tuple(map(valid, changed)))
        if run.snapshotted:
            tree, left_out = await run.snapshot(), tuple(sorted(map(valid, workspace.snapshots.ever_left_out))[:100])
            ended = msgspec.structs.replace(ended, tree=tree, left_out=left_out, refs=history.refs(workspace.place))
        told = "".join(event.reply.text for event in handoff if isinstance(event, ev.Replied))
        told = session.claimed.text if session.claimed else told
        if stop.outcome is Outcome.FAILED and not session.script:
            ended = msgspec.structs.replace(ended, handoff=_handoff(session, ended, told))
        run.append(*handoff, ended)
    except (StrideError, OSError) as error:
        return ev.RunEnded(Outcome.ERROR, reason=explain(error), changed=ended.changed)
    if stop.outcome is Outcome.FAILED and not (session.script or run.overseer.parent):
        with suppress(Exception):  # the outcome is stored, and a suggestion is not worth losing it for
            _suggest_lesson(run, ended, told)
    return ended


def explain(error: StrideError | OSError) -> str:
    if isinstance(error, StrideError):
        return valid(str(error))
    advice = "Free some disk space" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else "Mend that"
    where = f" ({error.filename})" if error.filename else ""
    return valid(f"{error.strerror or error}{where}. {advice}, then `stride resume` goes on.")


def _suggest_lesson(run: Run, ended: ev.RunEnded, told: str) -> None:
    from longstride.memory.lessons import lesson

    session = run.session
    said = run.journal.last(session.id, ev.UserSaid)
    # In a long conversation the work that failed is the last that was asked for, unless that was only a hint.
    latest = said.event.text if said and isinstance(said.event, ev.UserSaid) else ""
    task = one_line(session.started.task, 75) + f"; then: {latest}" if latest else session.started.task
    text = lesson(task, [ended.reason or "", *_failing(session)], told)
    note = opening.memory_of(run).propose(text, by="lesson")
    run.observer.notice(f"A lesson from this run is proposed as note {note.id}. `stride memory` shows it.")


def _failing(session: Session) -> list[str]:
    problems = session.proof.problems if session.proof else ()
    return [line for problem in problems for line in problem.partition("\nIts output")[0].splitlines()[:6]]


def _handoff(session: Session, ended: ev.RunEnded, told: str) -> str:
    """The runtime's facts, which need no model, and then the model's own account."""
    tried = {
        f"{it.call.name} {one_line(it.call.arguments)}: {one_line(it.observation.summary)}": None
        for it in session.recent
        if it.observation.status != "ok" or it.call in session.reply.calls
    }
    worker = "agent" if session.settings.agent_command else "model"
    lines = [
        f"Known: {ended.reason}",
        *(f"  {line}" for line in _failing(session)),
        f"  Changed so far: {some(list(ended.changed)) or 'nothing'}.",
        "Ruled out: " + ("these did not help." if tried else "the files as they stand."),
        *(f"  {line}" for line in list(tried)[-5:]),
        f'Try next: `stride resume {session.id} --message "a hint"`, another --{worker}, '
        f"or `stride undo {session.id}`.",
    ]
    return "\n".join(lines) + (f"\n\nThe {worker}'s own account:\n{told.strip()}" if told.strip() else "")
