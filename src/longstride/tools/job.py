from typing import Annotated, Literal

import msgspec

from longstride.journal.records import Observation, Status
from longstride.policy.permissions import Action, Feeding
from longstride.tools.output import LONGEST_WAIT, observe
from longstride.tools.registry import Context, Reach, Tool, ToolError, register
from longstride.tools.shell import USUAL_WAIT
from longstride.workspace.jobs import Job as Running
from longstride.workspace.workspace import OUTPUT


@register(Reach.COMMAND)
class Job(Tool):
    """Wait for a job (up to `wait` seconds), type the line `text` into it (none ends its input), or kill it. Gives
    its new output."""

    id: int
    verb: Literal["wait", "input", "kill"] = msgspec.field(name="action")
    text: str = ""
    wait: Annotated[float, msgspec.Meta(ge=0)] | None = None

    def action(self, context: Context) -> Action:
        job = self._job(context)
        return Feeding(job.command, self.text) if self.verb == "input" and self.text else None

    async def run(self, context: Context) -> Observation:
        job = self._job(context)
        if self.verb == "kill":
            await job.kill()
            return msgspec.structs.replace(observe(context, job), status=Status.OK, summary=f"killed job {job.id}")
        if self.verb == "input":
            try:
                job.feed(self.text)
            except (ValueError, OSError) as error:
                why = error if job.exit_code is None else "it has ended"
                raise ToolError(f"Job {job.id} did not take the input: {why}.") from error
        usual = USUAL_WAIT if self.verb == "wait" else 1
        await job.wait(min(usual if self.wait is None else self.wait, LONGEST_WAIT))
        return observe(context, job)

    def _job(self, context: Context) -> Running:
        jobs = context.workspace.jobs
        if self.id in jobs:
            return jobs[self.id]
        if (context.workspace.outputs / str(self.id)).exists():
            raise ToolError(f"Job {self.id} is over. `read` {OUTPUT}{self.id} for what it printed.")
        running = ", ".join(str(id) for id, job in jobs.items() if job.exit_code is None)
        raise ToolError(f"There is no job {self.id}. Running: {running or 'none'}.")
