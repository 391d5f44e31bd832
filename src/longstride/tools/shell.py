from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, structs

from longstride.journal.records import Observation
from longstride.policy import hosts
from longstride.policy.permissions import Action, Running
from longstride.tools.output import LONGEST_WAIT, observe
from longstride.tools.registry import Context, Reach, Tool, ToolError, register
from longstride.workspace.jobs import Job
from longstride.workspace.workspace import Level, Workspace

if TYPE_CHECKING:
    from longstride.policy.shell import Reading

LONGEST_COMMAND = 100_000
MOST_JOBS = 32
USUAL_WAIT = 60
WAIT_IN_A_PROGRAM = 600
INTERACTIVE_WAIT = 5
_BESIDE_GIT = {"cat", "cd", "cut", "echo", "grep", "head", "printf", "sort", "tail", "true", "uniq", "wc"}


@register(Reach.COMMAND)
class Shell(Tool):
    """Run a bash command in the starting folder. After `wait` seconds (default 60) it goes on as a job; with a `wait`
    of 5 or less it can take input. Two arguments ask the user first: `hosts` to reach ("registries" to install
    packages), and `outside`, a reason to run it outside the sandbox."""

    command: str
    wait: Annotated[float, Meta(ge=0)] | None = None
    hosts: tuple[str, ...] = ()
    outside: str = ""

    def action(self, context: Context) -> Action:
        if not self.command.strip() or "\0" in self.command:
            raise ToolError("The command is empty, or holds a NUL character.")
        if len(self.command.encode()) > LONGEST_COMMAND:
            raise ToolError(f"A command can have {LONGEST_COMMAND:,} bytes. Use `write` for long content.")
        workspace = context.workspace
        if sum(job.exit_code is None for job in workspace.jobs.values()) >= MOST_JOBS:
            raise ToolError(f"{MOST_JOBS} jobs are running. Wait for one, or kill one.")
        try:
            wanted = list(dict.fromkeys(map(hosts.tidy, self.hosts)))
        except ValueError as error:
            raise ToolError(f"{error}.") from error
        return Running(self.command, self._reading(workspace), self.outside.strip() or None, wanted)

    def _reading(self, workspace: Workspace) -> "Reading":
        from longstride.policy.shell import read_command

        meant = workspace.move.command(self.command) if workspace.move else self.command
        return read_command(meant, cwd=workspace.place.cwd, roots=workspace.roots)

    async def _start(self, context: Context, *, takes_input: bool) -> Job:
        workspace, id = context.workspace, context.number
        if workspace.remote and context.level is not Level.OUTSIDE:
            reading = self._reading(workspace)
            if workspace.unguarded or not _is_for_git(reading):
                looks = reading.read_only and workspace.idle
                return await workspace.remote.start(workspace, id, self.command, takes_input=takes_input, looks=looks)
        return await workspace.start(id, self.command, context.level, takes_input=takes_input)

    async def run(self, context: Context) -> Observation:
        workspace = context.workspace
        # Input to a command outside would be a second command that nobody approved.
        takes_input = self.wait is not None and self.wait <= INTERACTIVE_WAIT and context.level is Level.CONFINED
        job = await self._start(context, takes_input=takes_input)
        usual = WAIT_IN_A_PROGRAM if context.for_program else USUAL_WAIT
        await job.wait(min(usual if self.wait is None else self.wait, LONGEST_WAIT))
        observation = observe(context, job)
        if job.exit_code is None:
            return structs.replace(observation, waiting=False)
        if job.silent:
            workspace.forget(job, keep_log=bool(observation.rest))
        elif not workspace.idle:
            return structs.replace(observation, summary=f"{observation.summary}; what it left running is job {job.id}")
        others = any(other.exit_code is None for other in workspace.jobs.values())
        return structs.replace(observation, waiting=others and self.command.split()[0] == "sleep")


def _is_for_git(reading: "Reading") -> bool:
    """The repository is on this machine, so that is where such a command runs."""
    return {words[0] for words in reading.commands if words} - _BESIDE_GIT == {"git"}
