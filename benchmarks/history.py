"""What it costs to look at a long history: many sessions, and one long session.

python benchmarks/history.py [--size N] [--only WORD]

Each view is computed in this process, on a generated journal of N/10 sessions and steps and on one of N. A figure is
the least CPU time of three tries, and leaves out the start of the process. Each of the many sessions has three steps
and an answered gate; the long one is that of `app.py`.
"""

import argparse
import asyncio
import os
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from app import generate
from scratch import Project

from longstride.home import Home
from longstride.journal import events as ev
from longstride.journal.records import Decision, Outcome, Reply, Usage
from longstride.journal.store import Journal, Kind, Stream, new_id
from longstride.settings import Settings
from longstride.surfaces.cli import stride
from longstride.surfaces.tui import going_back
from longstride.surfaces.tui.menu import Question
from longstride.surfaces.web import evidence, live, measures, standing
from longstride.testing import ScriptedModel

OPENING = "A line of the system prompt or of the project's rules.\n" * 60


def many(journal, root, sessions):
    for number in range(sessions):
        id, gate = new_id(), new_id()
        events = [ev.SessionStarted(root, root, f"Task {number}", OPENING, OPENING), ev.RunStarted(Settings())]
        events += [ev.Gated(gate, "call"), *[ev.Replied(Reply("Done.", usage=Usage(900, 600, 40)))] * 3]
        asked = [ev.GateOpened(id, root, "Which?"), ev.GateAnswered(Decision.TEXT, "This.")]
        journal.append(Stream(id, Kind.SESSION, root), [*events, ev.RunEnded(Outcome.VERIFIED)], after=0, synced=False)
        journal.append(Stream(gate, Kind.GATE, root), asked, after=0, synced=False)


def command(*words):
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        stride.main(words, standalone_mode=False)


async def views(project, journal, size):
    root = str(project.root)
    generate(project, size)
    [long] = journal.streams(Kind.SESSION)
    yield "N steps: stride show", lambda: command("show", long.id)
    yield "N steps: stride show --json", lambda: command("show", long.id, "--json")
    yield "N steps: the dashboard's page", lambda: standing.of(journal, long, whole=True)
    yield "N steps: its transcript", lambda: evidence.transcript(journal, long, None)
    yield "N steps: its proof", lambda: evidence.proof(journal, long, None)
    yield "N steps: its timeline", lambda: measures.timeline(journal, long, 100)
    yield "N steps: its stream of events", lambda: live.lines_after(journal, long, 0)
    many(journal, root, size)
    picker = Question("Which session?", going_back.sessions(journal, project.root, ""), narrows=True)

    def narrowed():
        picker.narrowed_by = "task" if picker.narrowed_by != "task" else "tas"
        return picker.rows(100, 14), picker.current

    yield "N sessions: stride sessions", lambda: command("sessions")
    yield "N sessions: stride inbox", lambda: command("inbox", "--json")
    yield "N sessions: stride show, of the latest", lambda: command("show")
    yield "N sessions: the app's picker", lambda: going_back.sessions(journal, project.root, "")
    yield "N sessions: a frame of it", lambda: picker.rows(100, 14)
    yield "N sessions: a letter typed in it", narrowed
    yield "N sessions: the dashboard's list", lambda: standing.listing(journal, None, None, 0)
    yield "N sessions: its inbox", lambda: standing.inbox(journal, 0)
    yield "N sessions: its spend", lambda: measures.spend(journal, 30)


def cost(view):
    began = time.process_time()
    view()
    return 1000 * (time.process_time() - began)


async def measured(size, only):
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        project = Project(Path(folder).resolve(), model)
        os.environ.update(project.env)
        os.chdir(project.root)
        with Journal(Home.find(os.environ)) as journal:
            each = views(project, journal, size)
            found = {name: min(cost(view) for _ in range(3)) async for name, view in each if only in name}
        os.chdir("/")
        return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=10_000)
    parser.add_argument("--only", default="")
    arguments = parser.parse_args()
    sizes = arguments.size // 10, arguments.size
    small, large = (asyncio.run(measured(size, arguments.only)) for size in sizes)
    print(f"| view | N = {sizes[0]:,} | N = {sizes[1]:,} |\n|---|---|---|")
    for name in large:
        print(f"| {name} | {small[name]:,.1f} ms | {large[name]:,.1f} ms |")


if __name__ == "__main__":
    main()
