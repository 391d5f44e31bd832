"""A scripted model that plays an agent and its subagents, each by the word in capitals that its task starts with."""

import re
import sqlite3
import threading
from collections import defaultdict
from contextlib import closing

from longstride.testing import call, say

_WHO = re.compile(r"# Task\\n([A-Z][A-Z0-9]*)")


def agent(task, **more):
    return call("agent", task=task, **more)


def manage(action, **more):
    return call("use", name="agents", arguments={"action": action, **more})


def events(project, kind):
    with closing(sqlite3.connect(project.state / "journal/journal.db")) as db:
        return db.execute("SELECT count(*) FROM events WHERE type = ?", (kind,)).fetchone()[0]


def after(event, step):
    """A reply that is held back until then."""

    def held(request):
        assert event.wait(60), "it never happened"
        return step

    return held


def setting(event, step):
    def told(request):
        event.set()
        return step

    return told


def together(count, step):
    """A reply that nobody gets until so many have asked."""
    barrier = threading.Barrier(count)

    def met(request):
        barrier.wait(60)
        return step

    return met


class Team:
    def __init__(self, project, **scripts):
        self.project, self.asked = project, defaultdict(list)
        self._scripts = {}
        self.script(**scripts)
        project.model.answer(self._answer)

    def script(self, **scripts):
        self._scripts |= {who: iter(steps) for who, steps in scripts.items()}

    def run(self, *flags):
        return self.project.stride("run", "TOP", "--json", *["--no-check"] * ("--check" not in flags), *flags)

    def start(self, *flags):
        return self.project.launch("run", "TOP", "--json", "--no-check", *flags)

    def told(self, who, request=-1):
        return self.asked[who][request].last_message

    def _answer(self, request):
        who = _WHO.findall(request.text)[-1]
        self.asked[who].append(request)
        return next(self._scripts.get(who, iter(())), say(f"{who} is done."))
