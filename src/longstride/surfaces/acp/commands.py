"""The slash commands. What an editor does better by itself, such as new sessions and copying, is left to it."""

import os
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import msgspec
from acp import schema as acp

from longstride.agent import rewind
from longstride.agent.result import Result
from longstride.agent.session import Session
from longstride.conventions import prompts
from longstride.errors import UsageError
from longstride.journal import events as ev
from longstride.journal.records import Outcome
from longstride.models.choice import choose
from longstride.settings import nearest
from longstride.surfaces import summary, talk
from longstride.surfaces.acp.prompts import Prompt
from longstride.surfaces.acp.thread import Thread
from longstride.surfaces.transcript import masked
from longstride.text import clip, code, count, fenced, inert, some

_CALL = re.compile(r"(?s)/([\w:.-]+)(?:\s+(.*))?")
_LONGEST_PATCH = 200_000
Run = Callable[[Thread, Prompt], Awaitable[Result | None]]


class Command(NamedTuple):
    run: Run
    takes: str
    meaning: str


def announce(thread: Thread) -> None:
    listed = [
        acp.AvailableCommand(
            name=name,
            description=it.meaning,
            input=acp.AvailableCommandInput(acp.UnstructuredCommandInput(hint=it.takes)) if it.takes else None,
        )
        for name, it in _all(thread).items()
    ]
    thread.editor.tell(thread.id, acp.AvailableCommandsUpdate(available_commands=listed))


def named(thread: Thread, prompt: Prompt) -> tuple[Command, Prompt] | None:
    """With the rest of the prompt. A path from the top of the disk is no command."""
    if not (found := _CALL.fullmatch(prompt.words)):
        return None
    if command := (known := _all(thread)).get(name := found[1].lower()):
        return command, replace(prompt, words=(found[2] or "").strip())
    if os.path.lexists(f"/{found[1]}"):
        return None
    raise UsageError(f"There is no command /{found[1][:60]}{nearest(name, known)}. They are: {some(list(known), 30)}.")


async def carry_out(thread: Thread, prompt: Prompt) -> Result | None:
    if found := named(thread, prompt):
        return await found[0].run(thread, found[1])
    return await thread.send(prompt.text, prompt.images)


def _all(thread: Thread) -> dict[str, Command]:
    """With the user's prompt files, read afresh so that a new one needs no restart."""

    async def run(file: prompts.PromptFile, thread: Thread, prompt: Prompt) -> Result:
        return await thread.send(replace(prompt, words=file.expanded(prompt.words)).text, prompt.images)

    files = prompts.find(thread.sitting.place, thread.sitting.journal.home, os.environ)
    own = {name: Command(partial(run, it), it.hint, it.description) for name, it in files.items()}
    return _COMMANDS | own | _COMMANDS


async def _continue(thread: Thread, prompt: Prompt) -> Result:
    ended = _begun(thread).ended
    if ended and ended.outcome in (Outcome.VERIFIED, Outcome.UNVERIFIED) and not (prompt.text or thread.sitting.unread):
        raise UsageError("The last turn came to its end. Say what the agent should do next.")
    return await thread.send(prompt.text or None, prompt.images)


async def _plan(thread: Thread, prompt: Prompt) -> Result | None:
    thread.set_mode("plan")
    if prompt.text:
        return await thread.send(prompt.text, prompt.images)
    thread.telling.note(f"The agent now {talk.MODES['plan']}.")
    return None


async def _check(thread: Thread, prompt: Prompt) -> None:
    sitting = thread.sitting
    if command := prompt.words:
        others = [it for it in sitting.settings.checks if it.command != command]
        sitting.configure({"checks": [*msgspec.to_builtins(others), command], "no_check": False})
        thread.telling.say(f"From now on the work is done only when {code(command)} passes. /check runs it.")
    elif sitting.session.length:
        if not (await sitting.check()).runs:
            thread.telling.note("There is nothing to run. /check CMD declares a check.")
    else:
        thread.telling.say(summary.markdown(await talk.verify(sitting)))


async def _diff(thread: Thread, prompt: Prompt) -> None:
    _begun(thread)
    patch = await thread.in_thread(lambda journal, stream: masked(stream, rewind.patch(journal, stream, binary=False)))
    if not patch:
        return thread.telling.note("This session has changed no file.")
    thread.telling.say(fenced(inert(clip(patch, _LONGEST_PATCH)).rstrip("\n")).replace("text", "diff", 1))
    if len(patch) > _LONGEST_PATCH:
        thread.telling.note(f"`stride diff {thread.id}` gives all of it.")
    return None


async def _undo(thread: Thread, prompt: Prompt) -> None:
    session, which = _begun(thread), prompt.words.lower()
    if not (which.isdecimal() or which in ("", "all", "redo")):
        raise UsageError(f"/undo takes a step's number, `all` or `redo`, not {prompt.words[:60]!r}.")
    step = int(which[:9]) if which.isdecimal() else 0 if which else _before_the_last_change(thread, session)
    done = await thread.let_go_for(partial(rewind.take_back, step=step, redo=which == "redo"))
    if done.conflicts:
        raise UsageError(
            f"Nothing was changed, since that would destroy later edits to {some(done.conflicts, 20)}. "
            "Move those edits aside and try again, or take what you need from /diff."
        )
    restored = f"Restored {count(len(done.restored), 'file')}: {some(done.restored)}."
    lines = [
        restored + " /undo redo takes this back." * (which != "redo") if done.restored else "There is nothing to undo.",
        *[f"Brought back {some(done.refs)}."] * bool(done.refs),
        *(f"Note: {it}." for it in done.caveats),
    ]
    thread.telling.note("\n".join(lines))


def _before_the_last_change(thread: Thread, session: Session) -> int:
    """The last step before the message that led to it."""
    so_far, steps, found = Session(session.stream), 0, 0
    for entry in thread.sitting.journal.read(session.id):
        spans = len(so_far.spans)
        so_far.apply(entry)
        if isinstance(entry.event, ev.UserSaid | ev.Forked):
            steps = so_far.steps
        elif len(so_far.spans) > spans and not isinstance(entry.event, ev.Undone):
            found = steps
    return found


async def _compact(thread: Thread, prompt: Prompt) -> None:
    await thread.sitting.compact(prompt.words)


async def _model(thread: Thread, prompt: Prompt) -> None:
    settings, (model, _, url) = thread.sitting.settings, prompt.words.partition(" ")
    if model:
        same = (settings.model or "").startswith(model.lower().partition("/")[0] + "/")
        address = url.strip() or (settings.base_url if same else None) or os.environ.get("STRIDE_BASE_URL")
        choice = await choose(model, address, os.environ)
        thread.sitting.configure({"model": choice.model, "base_url": choice.base_url})
    try:
        name = (await thread.sitting.model()).name
    except UsageError:
        thread.sitting.settings = settings
        raise
    thread.telling.say(f"The next turn uses {code(name)}.")


async def _status(thread: Thread, prompt: Prompt) -> None:
    facts = talk.status(thread.sitting, await thread.sitting.window() if thread.sitting.session.length else None)
    lines = (f"{name:<12} {'  '.join(filter(None, it))}".replace("\n", "\n" + " " * 13) for name, it in facts.items())
    thread.telling.say(fenced("\n".join(lines)))


async def _init(thread: Thread, prompt: Prompt) -> Result:
    return await thread.send(f"{talk.INIT} {prompt.text}", prompt.images)


def _begun(thread: Thread) -> Session:
    if not thread.sitting.session.length:
        raise UsageError("This session has not begun. Say what the agent should do.")
    return thread.sitting.session


_COMMANDS = {
    "continue": Command(_continue, "", "Go on from where the work stopped, and ask any open question again"),
    "plan": Command(_plan, "a task", "Explore first, and approve a plan"),
    "check": Command(_check, "a command that must pass", "Run the checks, or declare one"),
    "diff": Command(_diff, "", "What this session has changed"),
    "undo": Command(_undo, "a step, all or redo", "Take back the last turn's changes to the files"),
    "compact": Command(_compact, "what to dwell on", "Summarise the conversation, to make room"),
    "model": Command(_model, "PROVIDER/NAME [URL]", "Go on with another model"),
    "status": Command(_status, "", "The settings in force, and what was spent"),
    "init": Command(_init, "", "Have the agent write the project's AGENTS.md"),
}
