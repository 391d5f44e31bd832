"""When language servers hear of a call, and when the model hears of the errors that they find."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

from longstride.agent.run import Run
from longstride.journal.records import Call, FileIntent, Observation, Status
from longstride.settings import Mode
from longstride.text import valid
from longstride.tools import registry
from longstride.tools.registry import Context, Reach


@asynccontextmanager
async def around(run: Run, context: Context, intent: FileIntent | None) -> AsyncIterator[None]:
    """A tool and its hooks. The edits of a program, or of a row of calls, are waited for once, at their end."""
    paths = [Path(it.path) for it in intent.files] if intent else []
    tree, errors = run.session.tree, run.toolbox.errors_in(context, paths) if paths else None
    with errors.editing(context, paths, tree) if errors and tree else nullcontext():
        yield
    if run.toolbox.errors and not (context.for_program or _an_edit_follows(run, context.call)):
        await run.toolbox.errors.wait()


async def after_read(run: Run, observation: Observation) -> None:
    """A file that the model has read may be edited next, so its server starts now."""
    if observation.seen and run.mode is not Mode.READ_ONLY:
        context, path = run.toolbox.context(), Path(observation.seen[0])
        if errors := run.toolbox.errors_in(context, [path]):
            errors.read(context, path, (run.snapshotted and run.session.tree) or await run.workspace.snapshot())


def news(run: Run, call: Call, observation: Observation) -> str:
    """For the result of a reply's call."""
    if not run.toolbox.errors or observation.status is Status.NOT_RUN or _an_edit_follows(run, call.id):
        return ""
    return valid(run.toolbox.errors.news(run.workspace.name, run.secrets.mask))


def _an_edit_follows(run: Run, call: str) -> bool:
    """It may mend what this one broke."""
    following = next((it for it in run.session.pending.values() if it.id != call), None)
    return following is not None and registry.reach_of(following) is Reach.WRITE
