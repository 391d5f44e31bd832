"""What the loop itself says to the model, beside the system prompt and the tools' results."""

from collections.abc import Mapping, Sequence

from longstride.journal.records import Call, Observation, Status
from longstride.models.encoding import json_object
from longstride.settings import Mode, Settings
from longstride.text import one_line, some
from longstride.tools.checklist import Item
from longstride.workspace.place import Place

ADVICE = (
    "You have now made the same call three times, with the same result and no change to the files. Repeating it will "
    "end the run. Take another approach: read the source of what fails, or reproduce the problem in a small case."
)
LEAK = "Your reply holds a tool call as text, so nothing ran. Make it as a real tool call, or give your final answer."
CUT = "The output limit cut your reply short. Go on in smaller steps: write a large file in several parts."
HANDOFF = (
    "This run is stopping: {reason} Call no tool. Write a short hand-off for whoever goes on, under three headings: "
    "Known, Ruled out, Try next."
)
GO_ON = "The user has resumed the session. Go on with the task, by another approach than those that failed."
RESTARTED = "The session was restarted. Its jobs have ended and its temporary files are gone."
NOT_DONE = "The work is not done.\n\n{problems}"
LAST_CLAIM = "\n\nIf you claim to be done again without changing anything, the run ends as failed."
ALTERED = (
    "{problems}\n\nIf the code is at fault, put those files back and fix the code. If the task really calls for the "
    "change, say why and finish again: the user will then be asked to approve it."
)
DENIED_TESTS = (
    "The user did not approve the change{reason}. Put it back, and make the checks pass without it.\n\n{problems}"
)
UNDONE = "The user has changed the files by `stride undo`, so read them again before relying on them: {names}."
FORKED = "This session is a fork, and these files differ from how you last saw them: {names}."
USER_RAN = "The user ran `{command}` themselves.\n{result}"
PLANNING = (
    "You are only planning. Explore, then answer with a plan for the user to approve: the steps, the files, and how "
    "the result will be checked."
)
PUT_BACK = "[sandbox] It denied the change to {names}, and put it back. Git's hooks and config need `outside`."

OUTSIDER_RULES = (
    "Nobody is there to answer questions, so finish the task by yourself. Never weaken, skip or special-case a test or "
    "its settings to get a pass; if a test is truly wrong, change it and say why. Do not commit, or discard changes "
    "that are not yours, unless asked. When you exit, the runtime runs the checks itself, also with the original "
    "tests, and starts you again with any failure. End by saying briefly what you changed and what is left."
)
OUTSIDER_CHECKOUT = (
    "Your current folder, {cwd}, is in a checkout made for this task. Work and run tests only there. Other copies of "
    "the project are not yours to change, and what you do in them does not count."
)
OUTSIDER_SINCE = "# Since then\nOldest first. The files are as earlier runs left them, so go on from there."
OUTSIDER_INTERRUPTED = "## An earlier run\nIt was interrupted, and may have left its work half done. Look first."

READ_TWICE = "Unchanged since you read it: that result is still above."
READ_THRICE = "Refused: this is unchanged, and still above. Use that result, or read another part."
PRUNED = "[pruned] `read` {output} for it."
PRUNED_IMAGE = "[pruned] `read` {output} for the image."
TOO_LARGE = "[cut] It is too large for the context window. `search` {output}, or `read` it with a `limit` of {lines}."
FOCUS = "\n\nThe user asks you to dwell on this: {focus}"

UNKNOWN = Observation(
    Status.UNKNOWN,
    "The run stopped during this call, so its result is unknown. It may have had all, some or none of its effect, and "
    "was not run again. Look before you repeat it.",
)
CUT_CALL = Observation(Status.NOT_RUN, CUT)
AFTER_DENIAL = Observation(Status.NOT_RUN, "The user denied an earlier call of this reply, which this one may need.")
OVERTAKEN = Observation(Status.NOT_RUN, "The user sent a new message in place of an answer.")
INTERRUPTED = Observation(Status.NOT_RUN, "The user interrupted before this ran.")
LEFT_BEHIND = Observation(Status.NOT_RUN, "The session was forked before this ran.")
NOT_WANTED = Observation(Status.NOT_RUN, "Only a hand-off was asked for.")

_MODES = {
    Mode.READ_ONLY: "The session is read-only: you cannot change files.",
    Mode.ASK: "The user approves each change and each command that does more than read.",
    Mode.AUTO: "",
}


def denied(reason: str) -> Observation:
    return Observation(
        Status.NOT_RUN, "The user denied this. Do not try it another way.", reason and f"They said: {reason}"
    )


def terms(settings: Settings) -> str:
    """What the model needs to know of the settings."""
    quick = any(check.quick for check in settings.checks)
    checks = [f"- `{it.command}`{' (only when you finish)' * (quick and not it.quick)}" for it in settings.checks]
    sandbox = [
        _MODES[settings.mode],
        PLANNING * settings.plan,
        _listed("Hosts that commands can reach", settings.allow_hosts),
        _listed("Local services that commands can reach", settings.allow_local),
        _listed("Other folders that you can use", settings.add_dirs),
        _listed("Ports that the user can open, if you serve on 127.0.0.1", list(map(str, settings.publish))),
        _listed("Variables that work as secrets in HTTPS headers to one host", settings.lend),
    ]
    lines = [
        *sandbox * (not settings.agent_command),
        _listed("Tests and settings that you may change", settings.unprotect),
        *(["These checks must pass:", *checks] if checks else []),
        "There are hidden checks too; you learn only whether they pass." * bool(settings.hidden_checks),
    ]
    return "\n".join(filter(None, lines))


def outsider_setting(settings: Settings, place: Place) -> str:
    checkout = OUTSIDER_CHECKOUT.format(cwd=place.cwd) * bool(place.origin)
    return "\n".join(filter(None, ["# Setting", OUTSIDER_RULES, checkout, terms(settings)]))


def outsider_ended(answer: str, exit_code: int | None, strayed: Sequence[str]) -> str:
    lines = [
        "## An earlier run",
        "It ran out of time, and was ended." if exit_code is None else f"It ended with exit {exit_code}.",
        _listed("It changed nothing in your checkout. These changed in the user's copy, which is not yours", strayed),
        answer and f"Its last words:\n{answer}",
    ]
    return "\n".join(filter(None, lines))


def new_terms(settings: Settings) -> str:
    return f"The user has changed the settings. The mode is {settings.mode}.\n{terms(settings)}".strip()


def decided(call: Call, observation: Observation) -> str:
    """An answer or a denial, for when the call is no longer in view."""
    if observation.status is Status.OK:
        question = (json_object(call.arguments) or {}).get("question", "")
        return f"You asked: {question}\nThe user answered: {observation.body}"
    return f"You called {call.name} {one_line(call.arguments, 300)}\n{observation.summary} {observation.body}".strip()


def summarised(output: str, settings: Settings, jobs: Mapping[int, str], checklist: Sequence[Item]) -> str:
    marks = {"done": "x", "current": ">", "open": " "}
    lines = [
        f"This is the runtime. Your summary stands for the earlier work; `search` or `read` {output} for all of it. "
        "The user's messages from that time come before it, word for word, and their orders still hold.",
        f"The mode is now {settings.mode}.",
        terms(settings),
        *(f"Job {id} is running: {command}" for id, command in jobs.items()),
        *(["Your checklist:", *(f"[{marks[item.state]}] {item.text}" for item in checklist)] if checklist else []),
        "Go on from where you stopped.",
    ]
    return "\n".join(filter(None, lines))


def _listed(label: str, values: Sequence[str]) -> str:
    return f"{label}: {some(list(values), 20)}" if values else ""
