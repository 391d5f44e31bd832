from longstride.journal.records import Observation, Status
from longstride.text import count
from longstride.tools.registry import Context, Reach, Tool, register


@register(Reach.RUNTIME)
class Check(Tool):
    """Run the declared checks, as the runtime will when you finish. A pass is not run again on unchanged files."""

    async def run(self, context: Context) -> Observation:
        proof = await context.run_checks()
        if proof.problems:
            return Observation(Status.FAILED, "the checks fail", "\n\n".join(proof.problems))
        if not proof.runs:
            return Observation(Status.OK, "there is no check to run; test your work through the shell")
        lines = [
            f"`{run.command}` {'passes' if run.passed else 'has only failures that it had before'}"
            for run in proof.runs
        ]
        return Observation(Status.OK, f"ran {count(len(lines), 'check')}", "\n".join(lines))
