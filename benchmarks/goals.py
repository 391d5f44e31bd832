"""Goals: our own time a todo, also in a large goal; `status`; runs of identical checks; work through random kills.

python benchmarks/goals.py [todo] [scale] [status] [checks] [kills] [--sandbox NAME] [--seed 1]
"""

import argparse
import compileall
import random
import re
import resource
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from crew import Crew, todo
from scratch import Project, eventually, processes_with

import longstride
from longstride.goals.ledger import Ledger
from longstride.home import Home
from longstride.journal import goal_events as ge
from longstride.journal.records import CheckRun, Proof, Variant, Verdict
from longstride.journal.store import Journal, Kind
from longstride.testing import ScriptedModel, call, say, shell

FILES = {f"src/{n // 30}/{n}.py": f"x = {n}\n" for n in range(300)}


def name_in(request):
    return re.findall(r"TASK-(\w+)\.", request.text)[-1]


def writes(request):
    return say("Done.") if request.turn else call("write", path=f"out/{name_in(request)}.txt", content="x\n")


@contextmanager
def scratch(options, answer):
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        project = Project(Path(folder), model, FILES)
        project.configure(f'sandbox = "{options.sandbox}"\n')
        crew = Crew(project)
        model.answer(answer)
        try:
            yield crew
        finally:
            project.close()


def own_time(options):
    """From one todo's first request to the next one's: a checkout, two steps, the merge, the proof and the commit."""
    for latency in (0, 0.3):
        with scratch(options, lambda request, latency=latency: time.sleep(latency) or writes(request)) as crew:
            crew.new(*(todo(f"t{n}", check=None) for n in range(50)))
            assert crew.project.finish(crew.start("--jobs", "1")).outcome == "unverified"
            starts = [request.at for request in crew.project.model.requests if not request.turn]
            own = median(later - earlier - 2 * latency for earlier, later in pairwise(starts))
            print(f"a todo with no check, less the {latency} s that each reply takes: median {own * 1000:.0f} ms")


def scale(options):
    """The difference between a run of one todo and a run of 31. All share one check."""

    def cpu_until(crew, steps):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        assert crew.project.start("goal", "run", "--jobs", "1", "--max-steps", steps, quiet=True).wait() == 4
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    for todos, done in ((40, 1), (10_000, 1), (10_000, 9_950)):
        with scratch(options, writes) as crew:
            crew.new(*(todo(f"t{n}", *[f"t{n - 10}"] * (n >= 10), check="true") for n in range(todos)))
            cpu_until(crew, 2)
            with Journal(Home.find(crew.project.env)) as journal:
                goal = Ledger(journal, journal.streams(Kind.GOAL)[0]).goal
                if events := list(_landings(range(1, done), goal.head, goal.tally)):
                    journal.append(goal.stream, events, after=None)
            one, many = cpu_until(crew, 4), cpu_until(crew, 66)
            assert crew.status["counts"]["done"] == done + 32
            print(f"a todo among {todos:,}, of which {done:,} done: {(many - one) / 30 * 1000:.0f} ms of CPU")


def _landings(numbers, head, tally):
    """Running so many would take hours, so their events are written directly."""
    for n in numbers:
        runs = [
            CheckRun(f"test -f t{n}.txt", it, head.tree, "k" * 64, 0, 0.01, "o" * 64)
            for it in (Variant.CURRENT, Variant.BASELINE)
        ]
        proof = Proof(head.tree, Verdict.PROVEN, runs=tuple(runs))
        yield from [ge.Claimed(f"t{n}", "runner", f"s{n}"), *[tally] * 10]
        yield ge.Landed(f"t{n}", f"s{n}", head, "Write the file. " * 10, proof, n, (f"t{n}.txt",))


def status(options):
    with scratch(options, writes) as crew:
        crew.new(*(todo(f"t{n}", *[f"t{n - 10}"] * (n >= 10)) for n in range(10_000)))
        _time_status(crew, "none begun")
        with Journal(Home.find(crew.project.env)) as journal:
            head = ge.Head("1" * 40, "2" * 40, "1" * 40)
            events = [ge.Began(1, head.commit, head, head, "stride/large")]
            events += _landings(range(5000), head, ge.Tallied(ge.Spend(10_000)))
            journal.append(journal.streams(Kind.GOAL)[0], events, after=None)
        _time_status(crew, "half landed")


def _time_status(crew, what):
    for flags in ((), ("--json",)):
        times = []
        for _ in range(7):
            began = time.monotonic()
            assert crew.project.start("goal", "status", *flags, quiet=True).wait() == 0
            times.append(time.monotonic() - began)
        print(f"status {' '.join(flags):<6} of 10,000 todos, {what}: median {median(times) * 1000:.0f} ms")


def checks(options):
    with scratch(options, writes) as crew:
        (log := crew.project.folder / "log").mkdir()
        check = f"ls out 2>/dev/null | cksum >> {log}/runs"
        crew.new(*(todo(f"t{n}", check=check) for n in range(20)), checks=[check])
        assert crew.run("--jobs", "4", "--add-dir", log, "--no-trial").outcome == "verified"
        trees = Counter((log / "runs").read_text().splitlines())
        print(f"20 todos and the acceptance share a check: {trees.total()} runs on {len(trees)} trees")


def kills(options):
    """Each todo appends its name to a file of its own, so one that ran or landed twice shows."""

    def appends(request):
        name = name_in(request)
        if not request.turn:
            return shell(f"mkdir -p out; sleep 0.0137; echo {name} >> out/{name}.txt")
        if "[unknown]" in request.last_message:
            return shell(f"mkdir -p out; grep -sq {name} out/{name}.txt || echo {name} > out/{name}.txt")
        return say("Done.")

    chance, names, killed, began = random.Random(options.seed), [f"t{n}" for n in range(200)], 0, time.monotonic()
    with scratch(options, appends) as crew:
        project, todos = crew.project, []
        for n, name in enumerate(names):  # every tenth has a check of its own, which all later landings run
            check = f"test -f out/{name}.txt" if n % 10 == 0 else "test -d out"
            todos.append(todo(name, *chance.sample(names[:n], min(n, chance.randrange(3))), check=check))
        crew.new(*todos, checks=["test $(cat out/* | wc -l) = 200"])
        while killed < 50:
            seen, process = len(project.model.requests), project.start("goal", "run", "--jobs", "8", "--json")
            if chance.random() < 0.8:
                eventually(lambda: len(project.model.requests) > seen or process.poll() is not None)  # noqa: B023
            time.sleep(chance.uniform(0, 2.5))
            process.kill()
            if (run := project.finish(process)).code != -9:
                print(f"it ended by itself: {run.result['reason']}")
                break
            killed += 1
        landed_by_then = crew.status["counts"].get("done", 0)
        project.start("goal", "run", "--jobs", "8", quiet=True).wait()
        run = crew.run()
        branch = run.result["branch"]
        commits = Counter(re.findall(r"(?m)^Todo: (\w+)$", project.git("log", f"main..{branch}", "--format=%B")))
        lines = Counter(project.git("grep", "-h", "", branch, "--", "out").split())
        sessions = Counter(
            it["todo"]
            for it in {
                (it["todo"], it["session"]): it for it in crew.do("log", "--json").json if it.get("state") == "running"
            }.values()
        )
        faults = {
            "not verified": run.outcome != "verified",
            "todos lost": sum(not (commits[it] and lines[it]) for it in names),
            "todos landed or done twice": sum(commits[it] > 1 or lines[it] > 1 for it in names),
            "todos that changed session": sum(it > 1 for it in sessions.values()),
            "broken journal": project.stride("audit").code,
            "changes to the working tree": len(project.git("status", "--porcelain").splitlines()),
            "surviving processes": len(processes_with("sleep 0.0137")),
        }
        print(
            f"200 todos, 8 jobs, {killed} kills ({landed_by_then} landed by the last), {time.monotonic() - began:.0f} s"
        )
        for name, number in faults.items():
            print(f"  {name}: {number:d}")
        if any(faults.values()):
            sys.exit(run.result["reason"])


def main():
    parts = {"todo": own_time, "scale": scale, "status": status, "checks": checks, "kills": kills}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    parser.add_argument("--sandbox", default="bubblewrap")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    compileall.compile_dir(Path(longstride.__file__).parent, quiet=2)
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
