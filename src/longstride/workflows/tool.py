"""The model's way to run a workflow, once the user has approved that exact script."""

import json
from typing import Any

from longstride.agent import tools
from longstride.agent.roster import Member
from longstride.errors import UsageError
from longstride.journal.blobs import digest
from longstride.journal.records import Brief, Observation, Script
from longstride.policy.permissions import Action, Conducting
from longstride.text import one_line, some, valid
from longstride.tools.registry import Context, Reach, Tool, ToolError, register


@register(Reach.AGENT, rare=True)
class Workflow(Tool):
    """Run many subagents from a Python `script` that the user approves first, or a `saved` one (review, build,
    explore, sweep), with `args`. The script has top-level await, and no files or shell. `await agent(task, schema=None,
    role=None, checks=None, isolated=False)` gives the answer (parsed, with a JSON schema) or raises; writers side by
    side need `isolated`. `await pipeline(items, fn)` runs async `fn` on each at once, giving None for a failure. Also
    `await check(cmd)` ({passed, output}), `await ask(question)` and `phase(name)`. Its last expression is the result.
    To mend a run and reuse its finished calls, pass its id as `resume`."""

    script: str = ""
    saved: str = ""
    args: dict[str, Any] = {}  # noqa: RUF012
    resume: str = ""

    @classmethod
    def fits(cls, context: Context) -> bool:
        return not context.caller.depth

    def action(self, context: Context) -> Action:
        if context.caller.session.roster.asked_by(context.call):  # it was approved, and has begun
            return None
        if not self.fits(context):
            raise ToolError("Only the top agent can run a workflow.")
        script = self._script(context)
        arguments = f"# args = {json.dumps(script.args, ensure_ascii=False)}\n" * bool(script.args)
        return Conducting(script.name, digest((shown := arguments + script.text).encode()), shown)

    async def run(self, context: Context) -> Observation:
        run = context.caller
        if not run.session.roster.asked_by(context.call):
            script = self._script(context)
            tools.start(run, context.call, script.name, Brief("workflow"), self._earlier(context), script)
        return await tools.outcome_of(context)

    def _earlier(self, context: Context) -> Member | None:
        member = tools.named(context.caller, self.resume) if self.resume else None
        if member and (not member.script or member.dismissed):
            raise ToolError(f"{member.name} is no workflow, or the user has cancelled it. Leave out `resume`.")
        return member

    def _script(self, context: Context) -> Script:
        from longstride.workflows import library

        earlier, workspace = self._earlier(context), context.workspace
        args = self.args or (earlier.script.args if earlier and earlier.script else {})
        if earlier and earlier.script and not (self.script or self.saved):
            return Script("workflow", earlier.script.name, earlier.script.text, args)
        if bool(self.script) == bool(self.saved):
            raise ToolError("Give either `script` or `saved`.")
        known = library.saved(workspace.place, workspace.home)
        if self.saved and not (found := known.get(self.saved.strip().lower())):
            raise ToolError(f"There is no saved workflow `{one_line(self.saved, 60)}`. There are: {some(list(known))}.")
        try:
            if self.script:
                return library.vetted(Script("workflow", "that it wrote", valid(self.script), args))
            assert found
            return library.read(found.path, args, found.inside)
        except UsageError as error:
            raise ToolError(str(error)) from error
