"""Output within bounds: a job's news, as the result of `shell` or `job`, or any other text."""

import re

from longstride.journal.records import Observation, Status
from longstride.text import clip, some, valid
from longstride.tools.registry import Context
from longstride.workspace.denials import Denial, denial
from longstride.workspace.jobs import Job
from longstride.workspace.workspace import OUTPUT, Level

MOST_BYTES = 12_000
MOST_FOR_A_PROGRAM = 4_000_000
LONGEST_WAIT = 3600
_ASK_OUTSIDE = "run it again with `outside` to ask the user."
_ADVICE = {
    Denial.NETWORK: "The sandbox denies the network. To ask the user, run it again with `hosts`.",
    Denial.LOOPBACK: "The sandbox denies services that were started outside it. If you need one, " + _ASK_OUTSIDE,
    Denial.FILES: "The sandbox may have denied this. It hides credentials and the machine's services, and lets you "
    "write only to the workspace (not git's hooks or config) and $TMPDIR. If the task needs more, " + _ASK_OUTSIDE,
}
_GIT_WRITE = re.compile(r"longstride-remote/[\w-]+/git/")
_GIT_IS_HERE = "That machine has a read-only copy of one commit. Run git with no other program in the command."


def observe(context: Context, job: Job) -> Observation:
    context.secrets.refresh()
    body, whole = job.news(MOST_FOR_A_PROGRAM if context.for_program else MOST_BYTES)
    printed, body, code = body, body.rstrip("\n"), job.exit_code
    rest = None if whole else f"`read` or `search` {OUTPUT}{job.id} for the rest."
    if context.denied_hosts:
        denied = some(list(dict.fromkeys(context.denied_hosts)))
        body += f"\n[sandbox] It denied {denied}. To ask the user, run it again with `hosts`."
        context.denied_hosts.clear()
    elif context.workspace.remote and _GIT_WRITE.search(body[-2000:]):
        body += f"\n[remote] {_GIT_IS_HERE}"
    elif (kind := denial(body)) and _confined(context) and (code or denial(body[-400:])):
        body += f"\n[sandbox] {_ADVICE[kind]}"
    if remote := context.workspace.remote:
        body += "".join(f"\n[remote] {note}" for note in [*remote.notes, job.unknown] if note)
        remote.notes.clear()
    value = None
    if context.for_program:
        fields = {"exit_code": code, "output": valid(context.secrets.mask(printed))}
        value = context.keep(fields | ({"job": job.id} if code is None else {}))
        body = body[len(printed.rstrip("\n")) :].lstrip("\n")
    if job.unknown:
        return Observation(Status.UNKNOWN, "result unknown", body, rest, value=value)
    if code is None:
        return Observation(Status.OK, f"still running as job {job.id}", body, rest, waiting=True, value=value)
    return Observation(Status.FAILED if code else Status.OK, f"exit {code}", body, rest, value=value)


def within_bounds(context: Context, text: str) -> Observation:
    """The start and the end of it. If there is more, all of it is kept as this effect's output."""
    text = valid(context.secrets.mask(text))
    if (size := len(text.encode())) <= MOST_BYTES:
        return Observation(Status.OK, "", text)
    (context.workspace.outputs / str(context.number)).write_text(text, "utf-8")
    rest = f"`read` or `search` {OUTPUT}{context.number} for the rest."
    return Observation(Status.OK, "", clip(text, MOST_BYTES * len(text) // size), rest)


def _confined(context: Context) -> bool:
    return context.level is not Level.OUTSIDE and context.workspace.confines
