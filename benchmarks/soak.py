"""One `stride goal run` works for an hour against a slow scripted model. What it holds must stay flat. Linux only.

python benchmarks/soak.py [--minutes 60] [--todos N] [--sandbox NAME]

The default of eight todos a minute takes about a tenth of one core. Many more find a leak sooner.
"""

import argparse
import compileall
import ctypes
import itertools
import os
import re
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from crew import Crew, todo
from scratch import Project

import longstride
from longstride.testing import ScriptedModel, call, say, shell

FILES = {f"src/{n // 30}/{n}.py": f"x = {n}\n" for n in range(300)}
CHECK = "test -d out && ! grep -rq BROKEN out"
SLACK = {
    "runner MB": 5,
    "tree MB": 15,
    "descriptors": 12,
    "threads": 4,
    "processes": 3,
    "zombies": 0,
    "inotify instances": 1,
    "inotify watches": 30,
}
"""How far a median may rise. Sandboxes come and go, so two windows never hold quite the same moments."""
PR_SET_CHILD_SUBREAPER = 36


def steps_of(number):
    """Every third todo leaves a job running, and every fifth fails its check once."""
    path, fails = f"out/{number // 50}/{number}.txt", number % 5 == 0
    return [
        call("write", path=path, content="BROKEN\n" if fails else "good\n"),
        shell(f"seq 2000; echo {number} >> {path}"),
        *[shell("sleep 600", wait=0)] * (number % 3 == 0),
        *[say("Done."), shell(f"sed -i s/BROKEN/good/ {path}")] * fails,
        say(f"Write the file of todo {number}"),
    ]


class SlowModel:
    """Spreads all the replies evenly over the time."""

    def __init__(self, server, todos, seconds):
        self._server, self._replies, self._began = server, itertools.count(1), time.monotonic()
        self._pause = seconds / sum(len(steps_of(number)) for number in range(todos))
        self.todos_begun = 0

    def __call__(self, request):
        self._server.requests.clear()
        time.sleep(max(self._began + next(self._replies) * self._pause - time.monotonic(), 0))
        self.todos_begun += not request.turn
        steps = steps_of(int(re.findall(r"TASK-t(\d+)\.", request.text)[-1]))
        return steps[min(request.turn, len(steps) - 1)]


def stat_of(pid):
    """The fields of /proc/PID/stat from the state on."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def is_alive(pid):
    with suppress(OSError):
        return stat_of(pid)[0] != "Z"
    return False


def descendants(pid):
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in map(int, children.read_text().split()):
                yield child
                yield from descendants(child)


def held_by(pid):
    stat = stat_of(pid)
    if stat[0] == "Z":
        return Counter(processes=1, zombies=1)
    held = Counter({"processes": 1, "threads": int(stat[17])})
    held["tree MB"] = int(stat[21]) * os.sysconf("SC_PAGE_SIZE") / 1e6
    with suppress(PermissionError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            held["descriptors"] += 1
            with suppress(OSError):
                if os.readlink(f"/proc/{pid}/fd/{name}") == "anon_inode:inotify":
                    held["inotify instances"] += 1
                    held["inotify watches"] += Path(f"/proc/{pid}/fdinfo/{name}").read_text().count("inotify wd:")
    return held


def sample(runner, ours):
    """Orphans come to this process, so one that lives on is counted. One that has ended is reaped, as init would."""
    total = Counter()
    for pid in set(descendants(os.getpid())) - ours:
        with suppress(OSError):
            if pid != runner and int(stat_of(pid)[1]) == os.getpid() and os.waitpid(pid, os.WNOHANG)[0]:
                continue
            total.update(held := held_by(pid))
            total["runner MB"] += held["tree MB"] * (pid == runner)
    total["CPU s"] = sum(map(int, stat_of(runner)[11:15])) / os.sysconf("SC_CLK_TCK")
    return total


def megabytes_in(folder):
    total = 0
    for above, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.lstat(f"{above}/{name}").st_blocks * 512
    return total / 1e6


def medians(samples):
    return {name: median(it[name] for it in samples) for name in SLACK}


def watch(process, ours, model, state, seconds):
    """Samples until the runner ends, and prints the medians of each twelfth of the time."""
    samples, told, began = [], 0, time.monotonic()
    print("minute", "todos", *SLACK, "state MB", "CPU s", sep=" | ")
    while process.poll() is None:
        samples.append(sample(process.pid, ours))
        samples[-1].update(minute=(time.monotonic() - began) / 60, todos=model.todos_begun)
        if (last := samples[-1])["minute"] - samples[told]["minute"] >= seconds / 60 / 12:
            figures = [*medians(samples[told:]).values(), megabytes_in(state), last["CPU s"]]
            print(f"{last['minute']:.1f}", last["todos"], *(f"{it:.0f}" for it in figures), sep=" | ", flush=True)
            told = len(samples) - 1
        time.sleep(min(seconds / 600, 1))
    return samples


def compare(samples):
    """The second fifth of the run with the last: the first holds the imports. Gives what has grown."""
    fifth = len(samples) // 5
    windows = samples[fifth : 2 * fifth], samples[-fifth:]
    early, late = map(medians, windows)
    for name in SLACK:
        print(f"{name}: {early[name]:.1f} early, {late[name]:.1f} late, at most {max(it[name] for it in samples):.0f}")
    cpu = [(it[-1]["CPU s"] - it[0]["CPU s"]) / max(it[-1]["todos"] - it[0]["todos"], 1) for it in windows]
    print("CPU s a todo: {:.2f} early, {:.2f} late".format(*cpu))
    return [f"{name} grew" for name, slack in SLACK.items() if late[name] > early[name] + slack]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--todos", type=int)
    parser.add_argument("--sandbox", default="bubblewrap")
    options = parser.parse_args()
    seconds, todos = options.minutes * 60, options.todos or round(options.minutes * 8)
    compileall.compile_dir(Path(longstride.__file__).parent, quiet=2)
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as server:
        project = Project(Path(folder), server, FILES)
        project.configure(f'sandbox = "{options.sandbox}"\n')
        crew = Crew(project)
        graph = (todo(f"t{n}", *[f"t{n - 4}"] * (n >= 4), check=CHECK) for n in range(todos))
        try:
            crew.new(*graph, checks=[f"test $(cat out/*/* | grep -c good) = {todos}"])
            server.answer(model := SlowModel(server, todos, seconds))
            ours = set(descendants(os.getpid()))  # which the scratch project keeps for its own commands
            process = project.start("goal", "run", "--jobs", "2", "--json", quiet=True)
            samples = watch(process, ours, model, project.state, seconds)
            time.sleep(1)
            left = [it for it in set(descendants(os.getpid())) - ours if is_alive(it)]
            faults, status = compare(samples), crew.status
        finally:
            project.close()
        print(f"{status['outcome']} after {samples[-1]['minute']:.1f} minutes: {status['counts']}")
        print(f"{status['steps']} steps, {megabytes_in(project.state):.0f} MB of state, {len(left)} processes left")
        faults += ["processes outlived the runner"] * bool(left)
        faults += [f"exit code {process.returncode}: {status['reason']}"] * (status["outcome"] != "verified")
    print(f"FAILED: {'; '.join(faults)}" if faults else "All stayed flat.")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
