"""The cost of the harness itself, beside other agents, with the sandbox, the journal and snapshots on. Linux only.

python benchmarks/speed.py [--peers FOLDER] [--repeat N] [PART ...]

The parts are `side`, `large`, `long` and `output`. peers.py fills FOLDER. Other agents would call their makers, so
with them it all runs in a network namespace that has only loopback, which needs root.
"""

import argparse
import compileall
import os
import socket
import sys
import tempfile
from pathlib import Path
from statistics import median

from peers import PEERS, STRIDE
from stopwatch import Rig

import longstride

READS = [f"echo step {n}" for n in range(300)]
WRITES = [f"echo step {n} | tee -a src/0/0/0.txt" for n in range(300)]
LAUNCHES = 5
"""For each repeat."""


def flat(runs, edge=25):
    parts = (slice(None), slice(edge), slice(-edge, None))
    return "{:.1f} ({:.1f} → {:.1f})".format(*(median(median(run.steps[part]) for run in runs) for part in parts))


def in_turns(rigs, times, commands, **how):
    """Each rig's runs. They take turns, so that a slow minute of the machine's falls on all alike."""
    return list(zip(*([rig.time(commands, **how) for rig in rigs] for _ in range(times)), strict=True))


def row(name, *cells):
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def side(new_rig, options):
    rigs = [new_rig(agent) for agent in [STRIDE, *PEERS * bool(options.peers)]]
    row("", *(rig.agent.name for rig in rigs))
    launches = in_turns(rigs, LAUNCHES * options.repeat, [])
    row("launch to first request, ms", *(f"{median(it.first for it in runs):.0f}" for runs in launches))
    row("first request, bytes", *(f"{runs[0].size:,}" for runs in launches))
    for name, commands in (("reads", READS), ("writes", WRITES)):
        timed = in_turns(rigs, options.repeat, commands)
        assert all(runs[0].last_request.count(b"step 298") > 1 for runs in timed), "a command's output is missing"
        row(f"a shell step that {name}, ms", *map(flat, timed))
    row("peak memory, MB", *(f"{rig.time(READS, memory=True).peak:.0f}" for rig in rigs))


def large(new_rig, options):
    sizes = (300, 30_000)
    rigs = [new_rig(STRIDE, files=files, warm=False) for files in sizes]
    row("files", *(f"{it:,}" for it in sizes))
    cold = [rig.time(WRITES[:1], thinking=0.5) for rig in rigs]
    row("a project's first writing step, ms", *(f"{it.steps[0]:.0f}" for it in cold))
    launches = in_turns(rigs, LAUNCHES * options.repeat, [])
    row("launch to first request, ms", *(f"{median(it.first for it in runs):.0f}" for runs in launches))
    for name, commands in (
        ("reads", READS[:20]),
        ("changes a file", WRITES[:20]),
        ("makes a file", [f"echo {n} > src/0/0/new-$RANDOM-{n}" for n in range(20)]),
        ("makes a folder", [f"mkdir src/0/new-$RANDOM-{n}" for n in range(20)]),
    ):
        timed = in_turns(rigs, options.repeat, commands, thinking=0.5)
        row(f"a step that {name}, ms", *(f"{median(median(it.steps) for it in runs):.1f}" for runs in timed))
        if commands[0] in WRITES:
            row("a session's first such step, ms", *(f"{median(it.steps[0] for it in runs):.0f}" for runs in timed))


def long(new_rig, options):
    rig = new_rig(STRIDE)
    run = rig.time([f"echo step {n}" for n in range(10_000)], memory=True)
    row("a step over 10,000, ms", flat([run], edge=1000))
    row("peak memory, MB", f"{run.peak:.0f}")
    resumes = [rig.time([], words=["resume", "--message", "Go on"]) for _ in range(LAUNCHES * options.repeat)]
    row("resume, to its first request, ms", f"{median(it.first for it in resumes):.0f}")


def output(new_rig, _):
    rig = new_rig(STRIDE)
    for megabytes in (20, 200):
        run = rig.time([f"yes 0123456789 | head -c {megabytes}000000"], memory=True)
        row(f"{megabytes} MB of output", f"{run.steps[0]:.0f} ms", f"{run.peak:.0f} MB")


def main():
    parts = {it.__name__: it for it in (side, large, long, output)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--peers", type=lambda it: Path(it).resolve())
    parser.add_argument("--repeat", type=int, default=3)
    options = parser.parse_args()
    if options.peers and [name for _, name in socket.if_nameindex()] != ["lo"]:
        os.execvp("unshare", ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *sys.orig_argv])
    compileall.compile_dir(Path(longstride.__file__).parent, quiet=2)
    # Codex will not work from a home in the temporary folder.
    with tempfile.TemporaryDirectory(dir=options.peers) as top:

        def new_rig(agent, *, files=300, warm=True):
            rig = Rig(agent, Path(tempfile.mkdtemp(dir=top)), peers=options.peers, files=files)
            if warm:  # its home is set up, as on every day but one
                rig.time(WRITES[:1])
            return rig

        for name in options.parts:
            print(f"\n{name}")
            parts[name](new_rig, options)


if __name__ == "__main__":
    main()
