"""The cost of the harness itself, against an instant scripted model, with sandbox, journal and snapshots on.

python benchmarks/speed.py [--sandbox NAME] [--repeat N]
"""

import argparse
import compileall
import sys
import tempfile
import time
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from scratch import Project

import longstride
from longstride.testing import ScriptedModel, shell

STEPS = 300


def tree_megabytes(pid):
    """Resident memory of a process and all below it. A fork that has not yet run a program shares its parent's."""
    total = 0.0
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        supervised = Path(f"/proc/{pid}/cmdline").read_bytes().count(b"inside.launch")
        total += int(fields[21]) / 256 * (bool(supervised) or not int(fields[6]) & 0x40)
        for task in Path(f"/proc/{pid}/task").iterdir():
            total += sum(map(tree_megabytes, (task / "children").read_text().split()))
    return total


def measure(commands, sandbox, *, memory=False):
    """Sampling memory costs time, so one run measures one or the other."""
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        project = Project(Path(folder), model, {f"src/{n // 30}/{n}.py": f"x = {n}\n" for n in range(300)})
        project.run(shell("touch warm"), flags=("--sandbox", sandbox))  # the journal exists, as on every day but one
        before = len(model.requests)
        model.script(*(shell(command, wait=120) for command in commands))
        launched, peak = time.monotonic(), 0.0
        process = project.start("run", "Do the task", "--no-check", "--sandbox", sandbox, quiet=True)
        while memory and process.poll() is None:
            peak = max(peak, tree_megabytes(process.pid))
            time.sleep(0.02)
        assert process.wait() == 0
        requests = model.requests[before:]
        assert len(requests) == len(commands) + 1
        gaps = [(later.at - earlier.at) * 1000 for earlier, later in pairwise(requests)]
        return {"first": (requests[0].at - launched) * 1000, "bytes": requests[0].size, "gaps": gaps, "peak": peak}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sandbox", default="bubblewrap")
    parser.add_argument("--repeat", type=int, default=5)
    options = parser.parse_args()
    compileall.compile_dir(Path(longstride.__file__).parent, quiet=2)

    def runs(commands, **how):
        return [measure(commands, options.sandbox, **how) for _ in range(options.repeat)]

    def steps(measured):
        parts = (slice(None), slice(25), slice(-25, None))
        whole, first, last = (median(median(run["gaps"][part]) for run in measured) for part in parts)
        return f"{whole:.1f} ms (first 25: {first:.1f}, last 25: {last:.1f})"

    reading = [f"echo step {n}" for n in range(STEPS)]
    timed = runs(reading)
    print(f"launch to first request     {median(run['first'] for run in timed):.0f} ms")
    print(f"first request               {timed[0]['bytes']:,} bytes")
    print(f"a shell step that reads     {steps(timed)}")
    print(f"a shell step that may write {steps(runs([f'echo {n} > /dev/null; /bin/true {n}' for n in range(STEPS)]))}")
    print(f"a shell step that writes    {steps(runs([f'echo {n} >> log' for n in range(STEPS)]))}")
    for name, commands in (("over 300 steps", reading), ("200 MB output", ["yes 0123456789 | head -c 200000000"])):
        print(f"peak memory, {name:<15}{median(run['peak'] for run in runs(commands, memory=True)):.0f} MB")


if __name__ == "__main__":
    main()
