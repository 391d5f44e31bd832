"""The user's own commands at set moments. Each reads JSON, and can object by exiting with 2. None grants anything."""

import json
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from longstride.journal.records import Permission
from longstride.journal.store import Journal
from longstride.policy import config, scripts
from longstride.policy.grants import Grants
from longstride.policy.permissions import Action, Reading, Writing
from longstride.settings import Hook, Mode, Moment, nearest
from longstride.text import clip, one_line, some, valid
from longstride.tools import registry
from longstride.tools.registry import Tool
from longstride.workspace.place import Place
from longstride.workspace.programs import Finished, Programs
from longstride.workspace.workspace import Workspace

if TYPE_CHECKING:
    from longstride.agent.run import Run

BLOCKS = 2
MOST_BLOCKS = 5
LONGEST_REASON = 4000

BLOCKED = "The user's hook blocked this."
OBJECTS = "[hook] The call was made, but the user's hook objects:\n{reason}"
CHANGED = "[hook] It then changed:\n{diff}"
CHANGED_MUCH = "[hook] It then changed {names}. Read a file again before you edit it."
NOT_DONE = "The user's hook says that the work is not done:\n{reason}"


class Hooks(Struct, frozen=True):
    all: Sequence[Hook]
    place: Place
    programs: Programs
    granted: Callable[[], list[Permission]]
    notice: Callable[[str], None]
    run: "Run | None" = None

    def matching(self, moment: Moment, tool: str = "") -> list[Hook]:
        of_then = [hook for hook in self.all if hook.on == moment]
        return [hook for hook in of_then if any(fnmatchcase(tool.lower(), it) for it in _patterns(hook))]

    def watch(self, tool: str) -> bool:
        return bool(self.matching("before_tool", tool) or self.matching("after_tool", tool))

    def unvouched(self, hooks: Sequence[Hook]) -> list[Permission]:
        return unvouched(hooks, self.place, self.granted())

    async def fire(self, hooks: Sequence[Hook], fields: Mapping[str, Any], *, vouched: bool = False) -> str | None:
        """One after another. Returns the reasons of those that object, if any does."""
        reasons = []
        for hook in hooks:
            name = f"The {hook.on} hook `{one_line(hook.command, 60)}`"
            if not vouched and (changed := self.unvouched([hook])):
                names = some(list(map(scripts.name_in, changed)))
                self.notice(f"{name} was not run: {names} is not as you trusted it. `stride trust` allows it.")
                continue
            done = await self._one(hook, fields)
            said = valid(self.run.secrets.mask(done.errors) if self.run else done.errors).strip()
            if done.exit_code == BLOCKS:
                reasons.append(clip(said, LONGEST_REASON) or "It gave no reason.")
            elif done.exit_code is None:
                self.notice(f"{name} was ended after {hook.timeout:g} s. Mend it, or raise its `timeout`.")
            elif done.exit_code:
                last = one_line(said.rpartition("\n")[2], 200) or "no message"
                self.notice(f"{name} failed with exit {done.exit_code} ({last}). Only exit 2 blocks.")
        return "\n".join(reasons) or None

    async def _one(self, hook: Hook, fields: Mapping[str, Any]) -> Finished:
        root = str(self.place.root)
        whose = {"session_id": self.run.session.id, "goal": self.run.overseer.goal} if self.run else {}
        payload = json.dumps({"event": hook.on, "cwd": root, **whose, **fields}).encode() + b"\n"
        variables = dict.fromkeys(scripts.ROOT_VARIABLES, root) | {"STRIDE_FILE": fields.get("file_path", "")}
        if self.run:
            self.run.observer.busy(f"running the hook {one_line(hook.command, 60)}")
        if not hook.sandboxed:
            return await self.programs.run(hook.command, variables, seconds=hook.timeout, input=payload)
        if self.run:
            return await _sandboxed(self.run.workspace, hook, variables, payload)
        return Finished(1, "", "it is `sandboxed`, and there is no session here whose sandbox it could use")


async def notify(
    moment: Moment, fields: Mapping[str, Any], *, journal: Journal, place: Place, environ: Mapping[str, str]
) -> list[str]:
    """Tell the hooks of something outside any session, such as a goal's gate or its end. They can block nothing.

    `fields` is added to their JSON. Returns what the user should be told of hooks that failed.
    """
    notices: list[str] = []
    programs, grants = Programs(environ, place.root), Grants(journal, place.project)
    declared = config.extensions(journal, place.project, environ).hooks
    hooks = Hooks(declared, place, programs, lambda: grants.held_by(None), notices.append)
    try:
        await hooks.fire(hooks.matching(moment), fields)
    finally:
        await programs.close()
    return notices


def unvouched(hooks: Sequence[Hook], place: Place, grants: Sequence[Permission]) -> list[Permission]:
    return [
        need for hook in hooks if scripts.is_pinned(hook) for need in scripts.unvouched(hook.command, place, grants)
    ]


def misnamed(hook: Hook) -> list[str]:
    """A guard that waits for another program's name of a tool would silently never run."""
    known = [*registry.offered(Mode.AUTO), *registry.rare(Mode.AUTO)]
    return [
        f"no tool is called `{it}`{nearest(it, known)}; the tools are {', '.join(known)}"
        for it in _patterns(hook)
        if "." not in it[1:] and not any(fnmatchcase(name, it) for name in known) and not it.startswith("*")
    ]


def _patterns(hook: Hook) -> list[str]:
    return re.split(r"\s*[|,]\s*", (hook.tools or "*").strip().lower())


def of_call(tool: Tool, action: Action) -> dict[str, Any]:
    """Under the names that Claude Code uses, so that a script written for it finds what it looks for."""
    name, arguments = tool.as_called()
    file = {"file_path": str(action.path)} if isinstance(action, Reading | Writing) else {}
    return {"tool_name": name, "tool_input": arguments | file, **file}


async def _sandboxed(workspace: Workspace, hook: Hook, variables: Mapping[str, str], payload: bytes) -> Finished:
    input, log = workspace.outputs / "hook-input", workspace.outputs / "hook-errors"
    input.write_bytes(payload)
    exports = shlex.join(f"{name}={value}" for name, value in variables.items())
    command = f"exec <{shlex.quote(str(input))} >/dev/null; export {exports}\n{hook.command}"
    job = (await workspace.shell()).start(0, command, workspace.place.root, log)
    try:
        await job.wait(hook.timeout)
        return Finished(job.exit_code, "", job.news(2 * LONGEST_REASON)[0])
    finally:
        if job.exit_code is None:
            await job.kill()
        workspace.forget(job, keep_log=False)
        input.unlink(missing_ok=True)
