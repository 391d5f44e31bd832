"""Another agent in the model's place. One run of its command is one step: an effect, and then a claim."""

import asyncio
import json
import os
from contextlib import suppress
from pathlib import Path

from longstride.agent import effects, wording
from longstride.agent.overseer import Halt, Stop
from longstride.agent.run import Run
from longstride.agent.session import OUTSIDER, Reason, Session
from longstride.errors import UsageError
from longstride.journal import events as ev
from longstride.journal.records import Call, Observation, Outcome, Reply, Status
from longstride.models.providers import KEY_VARIABLES
from longstride.settings import Mode, Settings
from longstride.text import clip, one_line, some, valid
from longstride.workspace.git import GitError, git, split
from longstride.workspace.programs import Finished, Programs
from longstride.workspace.workspace import Level

LONGEST_ANSWER = 8000
_LONGEST_REMINDER = 1500
_CANNOT_START = (126, 127)
_FOR_A_MODEL = (Reason.ADVICE, Reason.LEAK, Reason.CUT, Reason.HANDOFF, Reason.RULES)
_announced: set[tuple[str, str]] = set()


def vet(settings: Settings) -> None:
    """Raises for a setting that would promise what nothing here can hold another agent to."""
    for flag, ceiling in (("--max-tokens", settings.max_tokens), ("--max-cost", settings.max_cost)):
        if ceiling:
            raise UsageError(
                f"What another agent spends cannot be seen from here, so {flag} could not hold. "
                "Leave it out, and use --max-steps or --max-time."
            )
    if settings.mode is not Mode.AUTO or settings.plan:
        limit = "plan mode" if settings.plan else f"--mode {settings.mode}"
        raise UsageError(
            f"Another agent runs with your own authority, so {limit} could not hold. "
            "Pass --mode auto, or work with a --model."
        )


async def step(run: Run) -> None:
    session, command = run.session, run.session.settings.agent_command
    assert command
    if await run.overseer.step(run):
        return
    vet(session.settings)
    run.before_step()
    _announce(run, command)
    call = Call(f"run_{session.length}", OUTSIDER, json.dumps({"command": run.secrets.mask(command)}))
    origin = run.workspace.place.origin
    edits = await asyncio.to_thread(_edits, origin.root) if origin else {}
    async with effects.watched(run, None, Level.OUTSIDE) as watch:
        orders = _orders(run)
        run.append(ev.Replied(Reply(calls=(call,))), ev.EffectStarted(call.id, watch.before))
        with effects.pulse(run, beating=True):
            finished = await _execute(run, command, orders)
    run.secrets.refresh()
    output, errors = (_end_of(run.secrets.mask(text)) for text in (finished.output, finished.errors))
    code = finished.exit_code
    summary = "out of time" if code is None else f"exit {code}"
    receipt = ev.EffectEnded(
        call.id, Observation(Status.OK if code == 0 else Status.FAILED, summary, errors), watch.after
    )
    if code in _CANNOT_START:
        run.append(receipt)
        cause = one_line((errors or output).rpartition("\n")[2], 300) or "it printed nothing"
        advice = "Install it, or name another with --agent-command"
        raise Halt(Stop(Outcome.ERROR, f"`{one_line(command)}` could not start ({summary}): {cause}. {advice}."))
    strayed = await _strayed(run, origin.root, edits) if origin else ()
    # Agents print their answer, and keep standard error for their progress and for why they gave up.
    answer = output if code == 0 and output else "\n".join(filter(None, [output, _end_of(errors, _LONGEST_REMINDER)]))
    run.append(receipt, ev.Claimed(answer, code, strayed if watch.after == watch.before else ()))


def judged(session: Session, stop: Stop | None) -> Stop | None:
    """Only a proof can make up for a run that went wrong."""
    if not (stop and (claimed := session.claimed) and claimed.exit_code != 0):
        return stop
    how = "ran out of time" if claimed.exit_code is None else f"ended with exit {claimed.exit_code}"
    if stop.outcome is Outcome.UNVERIFIED:
        return Stop(Outcome.FAILED, f"The agent {how}, and no check shows that its work is done.")
    return Stop(stop.outcome, f"{stop.reason} Its last run {how}.") if stop.outcome is Outcome.FAILED else stop


def _announce(run: Run, command: str) -> None:
    """Once for all the todos of a goal."""
    if (key := (run.overseer.goal or run.session.id, command)) not in _announced:
        _announced.add(key)
        run.observer.notice(
            f"`{one_line(run.secrets.mask(command), 200)}` does the work. It runs with your own authority and keys, "
            "outside Longstride's sandbox."
        )


def _orders(run: Run) -> str:
    """Each run starts afresh, so it is told all that has been said."""
    started, place = run.session.started, run.workspace.place
    parts = [
        started.briefing or run.overseer.briefing,
        wording.outsider_setting(run.session.settings, place),
        f"# Task\n{started.task}",
    ]
    later, runs = [], set()
    for _, event in run.journal.read(
        run.session.id, ev.UserSaid, ev.RuntimeSaid, ev.Replied, ev.EffectEnded, ev.Claimed
    ):
        match event:
            case ev.UserSaid(text):
                later.append(f"## From the user\n{text}")
            case ev.RuntimeSaid(text, reason) if reason not in _FOR_A_MODEL:
                later.append(f"## From the runtime\n{text}")
            case ev.Replied(reply):
                runs |= {call.id for call in reply.calls if call.name == OUTSIDER}
            case ev.EffectEnded(id, observation) if id in runs and observation.status is Status.UNKNOWN:
                later += [wording.OUTSIDER_INTERRUPTED] * (later[-1:] != [wording.OUTSIDER_INTERRUPTED])
            case ev.Claimed(text, code, strayed):
                later.append(wording.outsider_ended(clip(text, _LONGEST_REMINDER), code, strayed))
    parts += [wording.OUTSIDER_SINCE, *later] * bool(later)
    return valid(run.secrets.mask("\n\n".join(filter(None, parts)))) + "\n"


async def _execute(run: Run, command: str, orders: str) -> Finished:
    """Nothing that it started is left afterwards, so the files hold still for the proof."""
    workspace = run.workspace
    environ = workspace.relocated(workspace.environ)
    # Other programs are run without the models' keys. This one needs them.
    keys = {name: environ[name] for name in KEY_VARIABLES if name in environ}
    programs = Programs(environ, workspace.place.cwd)
    try:
        return await programs.run(command, keys, seconds=run.overseer.longest_step, input=orders.encode())
    finally:
        await programs.close()


def _end_of(text: str, most: int = LONGEST_ANSWER) -> str:
    text = valid(text).strip()
    return text if len(text) <= most else "[… cut …]\n" + (text[-most:].partition("\n")[2] or text[-most:])


def _edits(root: Path) -> dict[str, int]:
    """When each file that git does not ignore last changed."""
    edits = {}
    with suppress(GitError, OSError):
        for name in split(git("ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=root)):
            with suppress(OSError):
                edits[name] = os.lstat(f"{root}/{name}").st_ctime_ns
    return edits


async def _strayed(run: Run, root: Path, before: dict[str, int]) -> tuple[str, ...]:
    """Nothing tells the agent's edits there from the user's own, so they are only reported."""
    after = await asyncio.to_thread(_edits, root)
    if names := sorted({valid(name) for name, _ in before.items() ^ after.items()}):
        run.observer.notice(
            f"While the agent ran, {some(names)} changed in {root}, which is not its checkout. "
            "If that was not you, look at `git status` there: no proof or undo covers it."
        )
    return tuple(names[:20])
