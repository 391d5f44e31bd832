"""Kills `stride` with SIGKILL at random moments, resumes it, and looks for a repeated effect or a lost session.

python benchmarks/kills.py [--kills 1000] [--seed 1]
"""

import argparse
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from scratch import Project, eventually, processes_with

from longstride.testing import ScriptedModel, call, edit, say, shell

STEPS = 45
KINDS = ("command", "edit", "batch")


def step(request):
    turn = request.turn
    if turn >= STEPS:
        return say("Done.")
    command, change = shell(f"echo {turn} >> commands; sleep 0.0131"), edit("edits", "end", f"{turn} end")
    return {"command": command, "edit": change, "batch": call("read", path="edits") + change + command}[KINDS[turn % 3]]


def session(chance, sandbox, tally):
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        project = Project(Path(folder), model, {"edits": "end"})
        model.answer(step)
        while True:
            begun = project.stride("sessions", "--json").json if not model.requests else True
            words = ("resume",) if begun else ("run", "Count", "--check", "grep -q 44 edits", "--sandbox", sandbox)
            seen, process = len(model.requests), project.start(*words, "--json")
            # Most kills fall among the steps; the rest anywhere from the launch on, so in recovery and proofs too.
            if chance.random() < 0.7:
                eventually(lambda: len(model.requests) > seen or process.poll() is not None)  # noqa: B023
                time.sleep(chance.uniform(0, 0.25))
            else:
                time.sleep(chance.uniform(0, 1.2))
            process.kill()
            run = project.finish(process)
            if run.code != -9:
                break
            tally["kills"] += 1
        commands, last = project.read("commands").split(), model.requests[-1]
        wanted = {str(turn) for turn in range(STEPS) if KINDS[turn % 3] != "edit"}
        unknown = last.text.count("[unknown]")
        edits = [str(turn) for turn in range(STEPS) if KINDS[turn % 3] != "command"]
        whole = run.outcome == "verified" and last.turn == STEPS and project.stride("audit").code == 0
        tally["sessions"] += 1
        tally["commands reported as unknown"] += unknown
        tally["FAULT: repeated commands"] += len(commands) - len(set(commands))
        tally["FAULT: commands lost without a word"] += max(0, len(wanted - set(commands)) - unknown)
        tally["FAULT: sessions with a repeated or lost edit"] += project.read("edits").split() != [*edits, "end"]
        tally["FAULT: sessions lost"] += not whole
        tally["FAULT: stray files"] += len(
            set(project.git("status", "--porcelain").split()) - {"M", "??", "edits", "commands"}
        )
        tally["FAULT: surviving processes"] += len(processes_with("sleep 0.0131"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    chance, tally = random.Random(options.seed), Counter()
    while tally["kills"] < options.kills:
        session(chance, ("bubblewrap", "landlock")[tally["sessions"] % 2], tally)
    for name, number in tally.items():
        print(f"{name:<46}{number:>6,}")
    sys.exit(any(number for name, number in tally.items() if name.startswith("FAULT")))


if __name__ == "__main__":
    main()
