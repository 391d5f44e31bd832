"""What Enter does with the editor's text, and the one table of commands."""

import os
import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from longstride.agent.session import Reason
from longstride.agent.sitting import checked
from longstride.conventions import prompts
from longstride.errors import UsageError
from longstride.journal import events as ev
from longstride.journal.records import Outcome
from longstride.journal.records import Verdict as Finding
from longstride.policy.gates import load_gate
from longstride.settings import nearest
from longstride.surfaces import summary, talk
from longstride.surfaces.tui import approvals, bars, connecting, going_back
from longstride.surfaces.tui.blocks import Drawn, Verdict
from longstride.surfaces.tui.menu import Option, Question
from longstride.surfaces.tui.paint import ACCENT, BLANK, Piece
from longstride.surfaces.tui.story import USER_RAN
from longstride.text import one_line

if TYPE_CHECKING:
    from longstride.surfaces.tui.desk import Desk

_CALL = re.compile(r"(?s)/([\w:.-]+)(?:\s+(.*))?")
_ALSO = {"clear": "new", "exit": "quit", "rewind": "fork", "cost": "status", "context": "status"}
_KEYS = {
    "enter": "send; during work, steer the next step",
    "ctrl+j": "a new line; so is \\ and then enter",
    "esc": "interrupt; twice, branch off from an earlier message",
    "↑ ↓  ctrl+r": "earlier messages; search them",
    "@  !": "name a file or an image; run a command yourself",
    "ctrl+v  ctrl+g": "paste an image; write in your own editor",
    "shift+tab": "the next mode",
    "ctrl+o": "open or close every call",
    "shift+↑ ↓": "pick one call, and enter opens it; so does a click",
    "pgup  pgdn": "scroll; dragging the mouse copies",
    "ctrl+t": "the whole checklist",
    "ctrl+c  ctrl+d": "clear the editor; quit",
}


class Command(NamedTuple):
    run: Callable[["Desk", str], Awaitable[None]]
    takes: str
    meaning: str
    doing: str = ""
    """If it needs the session to itself, what the status line says meanwhile."""
    steerable: bool = False


def named(desk: "Desk", text: str) -> tuple[Command, str] | None:
    if not (found := _CALL.fullmatch(text.strip())):
        return None
    name = found[1].lower()
    command = COMMANDS.get(name) or _own(desk).get(name) or COMMANDS.get(_ALSO.get(name, ""))
    return command and (command, (found[2] or "").strip())


def described(desk: "Desk") -> dict[str, str]:
    return {name: it.meaning for name, it in (COMMANDS | _own(desk) | COMMANDS).items()}


def submit(desk: "Desk", text: str, *, may_go_on: bool = True) -> bool:
    """Whether the text was taken. It raises, and so leaves the text in the editor, if it cannot be."""
    begun = bool(desk.sitting.session.length)
    if not (text := text.strip()):
        if may_go_on and not desk.work and desk.can_go_on:
            desk.send(None)
        elif may_go_on and desk.plan:
            desk.review(desk.plan)
        return False
    if found := named(desk, text):
        command, arguments = found
        checked(text, "command")

        async def run() -> None:
            await command.run(desk, arguments)

        if command.doing:
            desk.must_be_idle(text.split()[0])
            desk.begin(run(), command.doing, steerable=command.steerable and begun)
        else:
            desk.spawn(run())
    elif (call := _CALL.fullmatch(text)) and not os.path.lexists(f"/{call[1]}"):
        raise UsageError(
            f"There is no command /{call[1]}{nearest(call[1].lower(), described(desk))}. /help lists them."
        )
    elif text.startswith("!") and text[1:].strip():
        desk.must_be_idle("A command of your own")
        desk.begin(desk.command(text[1:].strip()), text, steerable=begun)
    else:
        desk.send(text)
    return True


def said_before(desk: "Desk") -> list[str]:
    """The editor's history, which is what the journal holds of the user's words."""
    said = []
    for event in desk.recent(ev.SessionStarted, ev.UserSaid, ev.RuntimeSaid):
        match event:
            case ev.SessionStarted(task=text, goal=None) | ev.UserSaid(text) if not approvals.is_approval(text):
                said.append(text)
            case ev.RuntimeSaid(text, Reason.COMMAND) if ran := USER_RAN.fullmatch(text):
                said.append(f"!{ran[1]}")
    return list(dict.fromkeys(said))


async def search_history(desk: "Desk") -> None:
    options = [Option(text, one_line(text, 300)) for text in desk.app.editor.past]
    if options and (picked := await desk.app.ask(Question("Earlier messages", options, narrows=True))):
        desk.app.editor.put_away()
        desk.app.editor.put(picked)


async def on_opening(desk: "Desk") -> None:
    """Take up what was waiting for the user when they left."""
    desk.count_proposals()
    session = desk.sitting.session
    gates = (load_gate(desk.journal, id) for id in session.gates.values())
    if (
        not desk.work
        and session.ended
        and session.ended.outcome is Outcome.WAITING
        and any(it and not it.answer for it in gates)
    ):
        desk.send(None)
    elif desk.plan:
        desk.review(desk.plan)


def _own(desk: "Desk") -> dict[str, Command]:
    """The user's prompt files, read afresh so that a new one needs no restart."""

    def command(prompt: prompts.PromptFile) -> Command:
        async def run(desk: "Desk", arguments: str) -> None:
            desk.send(prompt.expanded(arguments))

        return Command(run, prompt.hint, prompt.description)

    found = prompts.find(desk.sitting.place, desk.journal.home, os.environ, desk.note_once)
    return {name: command(prompt) for name, prompt in found.items()}


async def _help(desk: "Desk", arguments: str) -> None:
    listed: dict[str, list[Piece]] = {
        f"/{name} {it.takes}".strip(): [it.meaning] for name, it in (COMMANDS | _own(desk) | COMMANDS).items()
    }
    keys: dict[str, list[Piece]] = {key: [meaning] for key, meaning in _KEYS.items()}
    desk.add(
        block := Drawn(lambda width: [*bars.table(width, listed, ACCENT), BLANK, *bars.table(width, keys, ACCENT)])
    )
    desk.app.feed.reveal(block)


async def _status(desk: "Desk", arguments: str) -> None:
    told = talk.status(desk.sitting, desk.window).items()
    facts: dict[str, list[Piece]] = {name: [it, *[(f"  {more}", "dim")] * bool(more)] for name, (it, more) in told}
    desk.add(Drawn(lambda width: bars.table(width, facts)))


async def _mode(desk: "Desk", name: str) -> None:
    options = [Option(mode, mode, meaning) for mode, meaning in talk.MODES.items()]
    index = list(talk.MODES).index(talk.mode_of(desk.sitting.settings))
    if not (
        name := name.lower() or await desk.app.ask(Question("Which mode?", options, narrows=True, index=index)) or ""
    ):
        return
    if name not in talk.MODES:
        raise UsageError(
            f"There is no mode {name!r}{nearest(name, talk.MODES)}. The modes are {', '.join(talk.MODES)}."
        )
    desk.set_mode(name)
    desk.note(f"Mode {name}: the agent {talk.MODES[name]}.")


async def _plan(desk: "Desk", task: str) -> None:
    leaves = desk.sitting.settings.plan and not task
    await _mode(desk, (desk.mode_before_plan or "ask") if leaves else "plan")
    if task:
        desk.send(task)


async def _effort(desk: "Desk", level: str) -> None:
    from longstride.models.quirks import EFFORTS

    options = [Option(it, it) for it in EFFORTS]
    if level := level or await desk.app.ask(Question("How hard should the model think?", options, narrows=True)) or "":
        desk.configure({"effort": level})
        desk.note(f"The next turn's effort is {level.lower()}.")


async def _check(desk: "Desk", command: str) -> None:
    sitting = desk.sitting
    if command:
        others = [it for it in sitting.settings.checks if it.command != command]
        desk.configure({"checks": [*msgspec.to_builtins(others), command], "no_check": False})
        desk.note(f"From now on the work is done only when `{command}` passes. /check runs it.")
    elif sitting.session.length:
        proof = await sitting.check()
        meaning = {
            Finding.PROVEN: "every check passes on the files as they stand",
            Finding.UNPROVEN: "nothing fails, but no check shows that the task is done; /check CMD declares one",
        }.get(proof.verdict, "")
        problems = "\n".join(it.partition("\nIts output")[0] for it in proof.problems)
        desk.add(Verdict(proof.verdict, meaning, proof, [], problems))
    else:
        result = await talk.verify(sitting)
        first, *more = summary.lines(result)
        desk.add(Verdict(result.outcome, first.partition(": ")[2], None, [], "\n".join(more)))


async def _compact(desk: "Desk", focus: str) -> None:
    await desk.sitting.compact(focus)


async def _resume(desk: "Desk", name: str) -> None:
    sitting = desk.sitting
    await going_back.resume(desk, name)
    if desk.sitting is not sitting:
        desk.afterwards(on_opening(desk))


async def _memory(desk: "Desk", note: str) -> None:
    from longstride.surfaces.tui import remembering

    await remembering.review(desk, note)


async def _goal(desk: "Desk", arguments: str) -> None:
    from longstride.surfaces.tui import goals

    await goals.command(desk, arguments)


async def _agents(desk: "Desk", arguments: str) -> None:
    from longstride.surfaces.tui import agents

    await agents.agents(desk, arguments)


async def _workflow(desk: "Desk", arguments: str) -> None:
    from longstride.surfaces.tui import agents

    await agents.workflow(desk, arguments)


async def _jobs(desk: "Desk", arguments: str) -> None:
    jobs = {str(job.id): job for job in desk.sitting.jobs}
    if not jobs:
        return desk.note("No job is running.")
    options = [Option(id, one_line(job.command, 300), f"job {id}") for id, job in jobs.items()]
    if picked := await desk.app.ask(Question("Stop which job?", options, narrows=True)):
        await jobs[picked].kill()
        desk.note(f"Stopped job {picked}.")
    return None


async def _init(desk: "Desk", arguments: str) -> None:
    desk.send(f"{talk.INIT} {arguments}")


async def _copy(desk: "Desk", arguments: str) -> None:
    if not desk.story.answer:
        raise UsageError("The agent has said nothing yet.")
    desk.app.copy_to_clipboard(desk.story.answer)


async def _quit(desk: "Desk", arguments: str) -> None:
    desk.app.exit()


COMMANDS = {
    "help": Command(_help, "", "the commands and the keys"),
    "plan": Command(_plan, "[TASK]", "explore first, and approve a plan"),
    "goal": Command(_goal, "[TEXT|ACTION]", "hand over a larger piece of work; alone, how it stands"),
    "workflow": Command(_workflow, "[NAME [K=V…]]", "run a workflow; alone, list them", "running the workflow"),
    "mode": Command(_mode, "[MODE]", "what the agent may do without asking"),
    "model": Command(connecting.switch, "[MODEL [URL]]", "go on with another model, of any provider"),
    "effort": Command(_effort, "[LEVEL]", "how hard the model thinks"),
    "check": Command(_check, "[CMD]", "run the checks, or declare one", "checking", steerable=True),
    "diff": Command(going_back.diff, "", "what this session has changed"),
    "undo": Command(going_back.undo, "[STEP|all|redo]", "take back changes to the files", "undoing"),
    "fork": Command(going_back.fork, "[STEP]", "branch off into a new session", "forking"),
    "compact": Command(_compact, "[FOCUS]", "summarise the conversation, to make room", "summarising", steerable=True),
    "new": Command(going_back.new, "", "start a new session", "opening"),
    "sessions": Command(_resume, "", "this workspace's sessions, to pick from", "opening"),
    "resume": Command(_resume, "[SESSION]", "go on with another session", "opening"),
    "status": Command(_status, "", "the settings in force, and what was spent"),
    "memory": Command(_memory, "[NOTE]", "review the notes and proposals, or add a note"),
    "agents": Command(_agents, "[[cancel] NAME]", "the agent's own agents, to read or to cancel one"),
    "jobs": Command(_jobs, "", "what the agent has left running, to stop it"),
    "init": Command(_init, "", "have the agent write the project's AGENTS.md"),
    "export": Command(going_back.export, "[FILE]", "write the transcript as Markdown"),
    "copy": Command(_copy, "", "copy the last answer"),
    "login": Command(connecting.login, "[PROVIDER]", "set up a provider and its key", "setting up"),
    "logout": Command(connecting.logout, "[PROVIDER]", "forget a stored key"),
    "quit": Command(_quit, "", "leave; `stride -c` comes back"),
}
