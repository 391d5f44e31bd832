"""Closing the effects that have an intent but no receipt, because the run was killed or cancelled."""

import errno
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import structs

from longstride.agent import wording
from longstride.agent.run import Run
from longstride.agent.session import OUTSIDER
from longstride.journal import events as ev
from longstride.journal.records import FileIntent, Observation, Status
from longstride.text import some
from longstride.tools import registry
from longstride.tools.changes import settled
from longstride.tools.registry import Reach

MACHINE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.ENOMEM)
PULSE = 0.1


async def settle(run: Run) -> None:
    """What is left pending afterwards can safely be run: it changes nothing, or provably never happened."""
    session = run.session
    for id, (at, begun) in list(session.begun.items()):
        assert isinstance(begun, ev.EffectStarted)
        call = session.call(id)
        assert call
        if file := begun.file:
            if (made := await run.workspace.with_snapshots(partial(settled, file, begun.tree))) is False:
                continue
            names = some([run.workspace.name(Path(it.path)) for it in file.files])
            done = Observation(Status.OK, f"changed {names}", seen=None if file.others else (file.path, file.after))
            observation = done if made else wording.UNKNOWN
        elif call.name == OUTSIDER:
            observation = wording.UNKNOWN
        elif registry.reach_of(call) is Reach.COMMAND:
            observation, log = wording.UNKNOWN, run.workspace.outputs / str(session.effects)
            if log.exists() and log.stat().st_size:
                observation = structs.replace(
                    observation, rest=f"`read` {run.workspace.name(log)} for what it printed."
                )
            if begun.tree:
                run.workspace.guard.recall()
                put_back_git_controls(run)
        else:
            continue
        run.append(ev.EffectEnded(id, observation, begun.tree and await _tree_after(run, begun, at)))


def forced(run: Run, intent: FileIntent | None) -> list[str]:
    """What a snapshot must take although it may be ignored: the files that a tool is about to change."""
    root, paths = run.workspace.place.root, [Path(it.path) for it in intent.files] if intent else []
    return [str(path.relative_to(root)) for path in paths if root in path.parents and ".git" not in path.parts]


def mark_alive(run: Run) -> None:
    with suppress(OSError):
        (run.workspace.folder / "pulse").touch()


def put_back_git_controls(run: Run) -> str:
    """What to tell the model, if there was anything to put back."""
    if not (names := run.workspace.guard.restore()):
        return ""
    run.append(ev.Refused(next(iter(run.session.pending), ""), f"A change to git's controls was put back: {names}."))
    run.observer.notice(f"Put back {names}. If that change was yours, make it again when no command or job runs.")
    return wording.PUT_BACK.format(names=names.partition(" (the rejected")[0])


async def _tree_after(run: Run, begun: ev.EffectStarted, at: float) -> str:
    """The files as the effect left them: as they are now, less what changed after its process had died."""
    assert begun.tree
    workspace, root = run.workspace, run.workspace.place.root
    pulse = workspace.folder / "pulse"
    died = max(at, pulse.stat().st_mtime if pulse.exists() else 0) + 2 * PULSE
    hooked = any(hook.on == "after_tool" for hook in run.extensions.hooks)
    named = {it.path for it in begun.file.files} if begun.file else set()

    def is_its_own(path: str) -> bool:
        if named and (str(root / path) in named or not hooked):
            return str(root / path) in named
        try:
            return (root / path).lstat().st_ctime <= died
        except OSError:
            return True

    now = await run.snapshot(forced(run, begun.file))
    own = {path: new for path, (_, new) in workspace.snapshots.changes(begun.tree, now).items() if is_its_own(path)}
    return workspace.snapshots.edited(begun.tree, own)
