"""A job's news, as the result of `shell` or `job`."""

from longstride.journal.records import Observation, Status
from longstride.settings import Backend
from longstride.text import some
from longstride.tools.registry import Context
from longstride.workspace.denials import Denial, denial
from longstride.workspace.jobs import Job
from longstride.workspace.workspace import OUTPUT, Level

MOST_BYTES = 12_000
LONGEST_WAIT = 3600
_ASK_OUTSIDE = "run it again with `outside` to ask the user."
_ADVICE = {
    Denial.NETWORK: "The sandbox denies the network. To ask the user, run it again with `hosts`.",
    Denial.LOOPBACK: "The sandbox denies services that were started outside it. If you need one, " + _ASK_OUTSIDE,
    Denial.FILES: "The sandbox may have denied this. It hides credentials and the machine's services, and lets you "
    "write only to the workspace (not git's hooks or config) and $TMPDIR. If the task needs more, " + _ASK_OUTSIDE,
}


def observe(context: Context, job: Job) -> Observation:
    context.secrets.refresh()
    body, whole = job.news(MOST_BYTES)
    body, code = body.rstrip("\n"), job.exit_code
    rest = None if whole else f"`read` or `search` {OUTPUT}{job.id} for the rest."
    if context.denied_hosts:
        denied = some(list(dict.fromkeys(context.denied_hosts)))
        body += f"\n[sandbox] It denied {denied}. To ask the user, run it again with `hosts`."
        context.denied_hosts.clear()
    elif (kind := denial(body)) and _confined(context) and (code or denial(body[-400:])):
        body += f"\n[sandbox] {_ADVICE[kind]}"
    if code is None:
        return Observation(Status.OK, f"still running as job {job.id}", body, rest, waiting=True)
    return Observation(Status.FAILED if code else Status.OK, f"exit {code}", body, rest)


def _confined(context: Context) -> bool:
    return context.level is not Level.OUTSIDE and context.workspace.backend is not Backend.NONE
