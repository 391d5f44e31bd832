"""Workers: how a goal scales with their number, what a step and a todo cost, and a goal through every fault.

python benchmarks/cluster.py [scale] [costs] [faults] [--todos 300] [--workers 1 2 4 8] [--reply 1] [--s3]

It starts PostgreSQL, Temporal and SeaweedFS with `scripts/services`, so their programs must be on the PATH.
"""

import argparse
import compileall
import os
import re
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import psycopg
from crew import todo
from fleet import FAULTS, Fleet, Ordeal
from scratch import Project, eventually
from services import Services

import longstride
from longstride.testing import ScriptedModel, call, say

FILES = {f"src/{n // 30}/{n}.py": f"x = {n}\n" for n in range(300)}
_TICKS = os.sysconf("SC_CLK_TCK")


@contextmanager
def scratch(services, *, s3):
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        fleet = Fleet(Project(Path(folder), model, FILES), services, s3=s3)
        try:
            yield fleet
        finally:
            for machine in [*fleet.machines, fleet.project]:
                machine.close()
            services.restore()


def cpu_seconds(fleet):
    """Of each kind of process that we started, with the children that it has waited for."""
    stats = {}
    for path in Path("/proc").glob("[0-9]*"):
        try:
            fields, folder = (path / "stat").read_text().rpartition(")")[2].split(), (path / "cwd").readlink()
        except OSError:
            continue
        stats[int(path.name)] = int(fields[1]), sum(map(int, fields[11:15])) / _TICKS, folder
    kinds = {it.process.pid: "workers" for it in fleet.machines}
    for pid, (_, _, folder) in stats.items():
        if folder.is_relative_to(fleet.services.folder):
            kinds[pid] = folder.relative_to(fleet.services.folder).parts[0]
    total = Counter()
    for pid, (_, seconds, _) in stats.items():
        while pid in stats and pid not in kinds:
            pid = stats[pid][0]
        total[kinds.get(pid)] += seconds
    del total[None]
    return total


def busy_seconds():
    ticks = list(map(int, Path("/proc/stat").read_text().split()[1:9]))
    return (sum(ticks) - ticks[3] - ticks[4]) / _TICKS


def timed(fleet, *, workers, todos, steps, reply):
    """Each todo writes `steps` files and then says that it is done. All share one check."""

    def answer(request):
        time.sleep(reply)
        name = re.findall(r"TASK-(\w+)\.", request.text)[-1]
        return (
            call("write", path=f"out/{name}-{request.turn}.txt", content=f"{name} {request.turn}\n")
            if request.turn < steps
            else say("Done.")
        )

    fleet.project.model.answer(answer)
    fleet.new(*(todo(f"t{n}", check="test -d out") for n in range(todos)), checks=["test -d out"])
    for _ in range(workers):
        fleet.worker("--jobs", "1")
    eventually(lambda: len(fleet.project.stride("workers", "--json").json) == workers)
    before, busy, started = cpu_seconds(fleet), busy_seconds(), time.time()
    runner = fleet.project.start("goal", "run", *fleet.flags, "--jobs", str(2 * workers), quiet=True)
    assert runner.wait() == 0
    seconds, cpu, busy = time.time() - started, cpu_seconds(fleet) - before, busy_seconds() - busy
    with psycopg.connect(fleet.project.env["STRIDE_JOURNAL"]) as db:
        rows = db.execute(
            "SELECT stream, at, type, body::json, length(body) FROM longstride.events ORDER BY at"
        ).fetchall()
    landed = {body["todo"]: at for _, at, kind, body, _ in rows if kind == "landed"}
    offered = {body["todos"][0]: at for _, at, kind, body, _ in rows if kind == "offered"}
    first = min(at for _, at, kind, _, _ in rows if kind == "claimed")
    assert len(landed) == todos
    return {
        "rate": todos / (max(landed.values()) - first),
        "landing": median(landed[id] - at for id, at in offered.items()),
        "batch": todos / len(set(landed.values())),
        "busy": busy / seconds / os.cpu_count(),
        **{f"{kind} ms": 1000 * it / todos for kind, it in cpu.items()},
        "appends": len({(stream, at) for stream, at, *_ in rows}) / todos,
        "goal appends": len({at for stream, at, *_ in rows if stream == fleet.id}) / todos,
        "journal bytes": sum(row[-1] for row in rows) / todos,
        "blobs": sum((kind == "packed" and "blob" in body) or kind == "offered" for _, _, kind, body, _ in rows)
        / todos,
        "worker MB": median(_resident(it.process.pid) for it in fleet.machines),
    }


def _resident(pid):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def scale(options, services):
    alone = None
    for workers in options.workers:
        with scratch(services, s3=options.s3) as fleet:
            it = timed(fleet, workers=workers, todos=options.todos, steps=1, reply=options.reply)
        alone = alone or it["rate"] / workers
        print(
            f"{workers} workers: {it['rate']:.2f} todos a second, {it['rate'] / workers / alone:.0%} of linear; cores "
            f"{it['busy']:.0%} busy; a landing waits {it['landing']:.2f} s, {it['batch']:.1f} together; CPU a todo: "
            + ", ".join(f"{key} {value:.0f}" for key, value in it.items() if key.endswith(" ms")),
            flush=True,
        )


def costs(options, services):
    """Todos of 2 and of 12 steps. The difference is ten steps, and what is left is the todo's own."""
    found = []
    for steps in (1, 11):
        with scratch(services, s3=True) as fleet:
            found.append(timed(fleet, workers=1, todos=30, steps=steps, reply=0))
    short, long = found
    for key in [it for it in short if it not in ("rate", "landing", "batch", "busy", "worker MB")]:
        step = (long[key] - short[key]) / 10
        print(f"{key}: {step:.1f} a step, {short[key] - 2 * step:.1f} a todo")
    print(f"a worker's memory: {long['worker MB']:.0f} MB")


def faults(options, services):
    names = [f"t{n}" for n in range(20)]
    names[2::3] = FAULTS
    with scratch(services, s3=True) as fleet:
        started, result = time.time(), Ordeal(fleet, names).run(lost_after="20s")
    print(f"20 dependent todos through {', '.join(FAULTS)}: {result['outcome']} in {time.time() - started:.0f} s")


def main():
    parts = {"scale": scale, "costs": costs, "faults": faults}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--todos", type=int, default=300)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 4, 8])
    parser.add_argument("--reply", type=float, default=1, help="seconds")
    parser.add_argument("--s3", action="store_true", help="blobs in SeaweedFS, and not in a folder")
    options, services = parser.parse_args(), Services()
    compileall.compile_dir(Path(longstride.__file__).parent, quiet=2)
    try:
        for name in options.parts:
            parts[name](options, services)
    finally:
        services.close()


if __name__ == "__main__":
    main()
