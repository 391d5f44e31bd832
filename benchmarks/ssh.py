"""What does it cost to run commands on another machine?

    python benchmarks/ssh.py [--files 10000] [--megabytes 500]

The machine is the tests' sshd on loopback, so the figures leave out the network: add three round trips a command.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from remote.sshd import ADDRESS, Far
from scratch import Project

from longstride.testing import ScriptedModel, say, shell

STEPS = 30


def steps(project: Project, flags: list[str], *commands: str) -> list[float]:
    """Seconds to the first request, and from each request to the next."""
    times = [time.monotonic()]

    def timed(step):
        return lambda request: times.append(time.monotonic()) or step

    project.model.script(*(timed(it) for it in [*map(shell, commands), say("Done.")]))
    done = project.finish(project.start("run", "Work", "--no-check", "--json", *flags))
    assert done.code == 0, done.err
    return [after - before for before, after in pairwise(times)]


def peak_megabytes(marker: bytes) -> float:
    peaks = [0]
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if marker in (process / "environ").read_bytes() and b"python" in (process / "comm").read_bytes():
                peaks.append(int((process / "status").read_text().partition("VmHWM:")[2].split()[0]))
        except (OSError, IndexError):
            continue
    return max(peaks) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--megabytes", type=int, default=500)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs, ScriptedModel() as model:
        files = {f"src/{n // 100}/{n}.txt": os.urandom(1000).hex() for n in range(given.files)}
        project = Project(Path(ours).resolve(), model, files)
        far, there = Far(project, Path(theirs).resolve()), ["--sandbox", ADDRESS]
        try:
            commands = [f"echo {n} > out.txt" for n in range(STEPS)]
            for name, flags in (("here", []), ("here again", []), ("there", there), ("there again", there)):
                start, first, *rest = steps(project, flags, *commands)
                later = statistics.median(rest) * 1000
                print(f"{name}: first request {start:.2f} s, first command {first:.2f} s, later ones {later:.0f} ms")

            def measure(request):
                for side, marker in (("here", f"STRIDE_HOME={project.state}"), ("there", f"HOME={far.home}")):
                    print(f"peak memory {side}: {peak_megabytes(marker.encode()):.0f} MB")
                return say("Done.")

            project.sh(f"head -c {given.megabytes}M /dev/urandom > large.bin")
            began = time.monotonic()
            model.script(shell("cp large.bin back.bin", wait=600), measure)
            project.finish(project.start("run", "Work", "--no-check", *there))
            project.sh("cmp large.bin back.bin")
            print(f"{given.megabytes} MB there and back: {time.monotonic() - began:.1f} s")
        finally:
            far.close()


if __name__ == "__main__":
    main()
