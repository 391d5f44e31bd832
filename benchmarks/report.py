"""How long `stride report` takes, from launch to exit, as the journal grows. The events are synthetic.

python benchmarks/report.py [--events N ...] [--repeat N]
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import longstride
from longstride.home import Home
from longstride.journal import events as ev
from longstride.journal import goal_events as ge
from longstride.journal.records import (
    Call,
    CheckRun,
    FileIntent,
    Observation,
    Outcome,
    Proof,
    Reply,
    Status,
    Usage,
    Variant,
    Verdict,
)
from longstride.journal.store import Journal, Kind, Stream, new_id
from longstride.settings import Settings

BODY = "    return the_line_of(a_file)\n" * 60
HEAD = ge.Head("0" * 40, "0" * 40, "0" * 40)
PROOF = Proof("0" * 40, Verdict.PROVEN, runs=(CheckRun("pytest", Variant.CURRENT, "0" * 40, "key", 0, 1, "0" * 64),))


def effect(call, number, value=None):
    if call.name == "edit":
        path = f"/project/{number % 50}.py"
        yield ev.EffectStarted(call.id, f"{number:040}", FileIntent(path, "0" * 64, "1" * 64))
        yield ev.EffectEnded(call.id, Observation(Status.OK, "changed", seen=(path, "1" * 64)), f"{number + 1:040}")
    else:
        status = Status.FAILED if call.name == "shell" and number % 8 == 3 else Status.OK
        yield ev.EffectStarted(call.id)
        yield ev.EffectEnded(call.id, Observation(status, "60 lines", "" if value else BODY, value=value))


def steps(many, values=()):
    for number in range(many):
        call = Call(f"call_{number}", "program" if values else ("read", "read", "edit", "shell")[number % 4], "x" * 200)
        yield ev.Replied(Reply("Next.", (call,), Usage(20_000, 19_000, 200, 0.01)))
        if values:
            yield ev.EffectStarted(call.id)
            for n in range(10):
                yield ev.Called(inner := Call(f"{call.id}.{n}", "read", "x" * 40), call.id)
                yield from effect(inner, n, values[(number * 10 + n) % len(values)])
            yield ev.EffectEnded(call.id, Observation(Status.OK, "ran", "done"))
        else:
            yield from effect(call, number)


def add_session(journal, events, id=None, **owner):
    """Each event is stored alone, so that it has a time of its own."""
    stream = Stream(id or new_id(), Kind.SESSION, "/work")
    opening = ev.SessionStarted("/work", "/work", "Task", "s" * 3000, "p" * 3000, **owner), ev.RunStarted(Settings())
    for event in (*opening, *events, ev.Replied(Reply("Done.")), ev.Proved(PROOF), ev.RunEnded(Outcome.VERIFIED)):
        journal.append(stream, [event], after=None)
    return stream.id


def one_session(journal, events):
    return [add_session(journal, steps(events // 3))]


def programs(journal, events):
    values = [journal.blobs.put(f"{n}{BODY}".encode()) for n in range(events // 30)]
    return [add_session(journal, steps(events // 33, values))]


def one_goal(journal, events):
    todos = tuple(ge.Todo(f"t{n}", "Task", after=(f"t{n - 1}",)[:n]) for n in range(events // 100))
    goal = Stream(new_id(), Kind.GOAL, "/work")
    created = ge.GoalCreated("/work", "/work", "branch", ge.Terms(), todos=todos)
    journal.append(goal, [created, ge.Began(1, None, HEAD, HEAD, "branch")], after=None)
    for todo in todos:
        journal.append(goal, [ge.Claimed(todo.id, "runner", id := new_id())], after=None)
        add_session(journal, steps(31), id, goal=goal.id, todo=todo.id)
        journal.append(goal, [ge.Landed(todo.id, id, HEAD, "Done.", PROOF)], after=None)
    return [goal.id]


def period(journal, events):
    for _ in range(events // 50):
        add_session(journal, steps(15))
    return ["--since", "1d", "--all"]


def seconds(arguments, environ, repeat):
    times = []
    for _ in range(repeat):
        began = time.monotonic()
        command = [sys.executable, "-m", "longstride", "report", *arguments]
        subprocess.run(command, env=environ, stdout=subprocess.DEVNULL, check=True)
        times.append(time.monotonic() - began)
    return median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[25_000, 100_000, 200_000])
    parser.add_argument("--repeat", type=int, default=5)
    arguments = parser.parse_args()
    compileall.compile_dir(Path(longstride.__file__).parent, quiet=2)
    print("| journal | events | page | --json | --trend |\n|---|---|---|---|---|")
    for shape in (one_session, programs, one_goal, period):
        for events in arguments.events:
            with tempfile.TemporaryDirectory() as folder:
                environ = {"PATH": os.environ["PATH"], "HOME": folder, "STRIDE_HOME": folder}
                with Journal(Home.find(environ)) as journal:
                    journal._db.execute("PRAGMA synchronous = OFF")
                    subject = shape(journal, events)
                    [(stored,)] = journal._db.execute("SELECT count(*) FROM events")
                times = [
                    seconds([*subject, *view], environ, arguments.repeat) for view in ([], ["--json"], ["--trend"])
                ]
                cells = [shape.__name__.replace("_", " "), f"{stored:,}", *(f"{it:.2f} s" for it in times)]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
