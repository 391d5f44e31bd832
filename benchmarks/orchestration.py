"""What programs save, and what a workflow of many agents costs, against an instant scripted model.

python benchmarks/orchestration.py [programs] [workflow] [--agents N]
"""

import argparse
import json
import random
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from scratch import Project
from stopwatch import tree_megabytes

from longstride.testing import ScriptedModel, call, say

CALLS_A_REPLY = 8
"""The single calls are given the benefit of a model that puts this many in each reply."""


def files():
    dice = random.Random(1)
    made = {}
    for n in range(120):
        body = "".join(
            f"def f{n}_{k}(x):\n    return x * {dice.randrange(99)}\n\n\n" for k in range(dice.randrange(5, 60))
        )
        made[f"src/m{n}.py"] = f"import m{dice.randrange(120)}\n\n\n{body}"
    for n in range(60):
        rows = "".join(f"{dice.choice('abcde')},{dice.randrange(1000)}\n" for _ in range(200))
        made[f"data/day{n}.csv"] = f"shop,amount\n{rows}"
    for n in range(12):
        made[f"chain/{n}.json"] = json.dumps({"next": n + 1 if n < 11 else None, "notes": "x " * 600})
    return made


def in_replies(calls):
    return [sum(calls[at : at + CALLS_A_REPLY], say("")) for at in range(0, len(calls), CALLS_A_REPLY)]


SUMS = """
totals = {}
for hit in search(glob="*.csv"):
    for row in read(hit["path"]).split()[1:]:
        shop, amount = row.split(",")
        totals[shop] = totals.get(shop, 0) + int(amount)
print(totals)
"""
RANKS = """
print(sorted([(read(hit["path"]).count("def "), hit["path"]) for hit in search(glob="*.py")])[-5:])
"""
CHAIN = """
import json
at = 0
while (to := json.loads(read(f"chain/{at}.json"))["next"]) is not None:
    at = to
print(at)
"""


def reads(pattern, count):
    return [call("read", path=pattern.format(n)) for n in range(count)]


TASKS = {
    "sum a column over 60 files": ([call("search", glob="*.csv"), *in_replies(reads("data/day{}.csv", 60))], SUMS),
    "rank 120 modules by size": ([call("search", glob="*.py"), *in_replies(reads("src/m{}.py", 120))], RANKS),
    "follow a chain of 12 files": (reads("chain/{}.json", 12), CHAIN),
}


def programs():
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        project = Project(Path(folder), model, files())
        project.configure("compact = false\n")

        def cost(steps):
            before, began = len(model.requests), time.monotonic()
            result = project.run(*steps).result
            told = [it.last_message for it in model.requests[before + 1 :]]
            assert result["outcome"] == "unverified" and not any("[failed]" in it for it in told)
            return result["steps"], sum(len(it.encode()) for it in told), time.monotonic() - began

        for name, (singly, code) in TASKS.items():
            (steps, size, _), (fewer, smaller, seconds) = cost(singly), cost([call("program", code=code)])
            print(f"{name}: {steps} steps to {fewer} ({steps / fewer:.1f}x), ", end="")
            print(f"{size:,} result bytes to {smaller} ({size / smaller:,.0f}x), in {seconds:.1f} s")


def workflow(agents):
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        project = Project(Path(folder), model)
        script = Path(folder, "many.py")
        script.write_text(f"(await pipeline(range({agents}), lambda n: agent(f'Item {{n}}'))).count('Done.')\n")
        for name, args in (("run", ("run", script, "--max-agents", agents)), ("replay", ("resume",))):
            began, peak = time.monotonic(), 0.0
            process = project.start("workflow", *args, quiet=True)
            while process.poll() is None:
                peak = max(peak, tree_megabytes(process.pid))
                time.sleep(0.05)
            print(f"{agents:,} agents, {name}: {time.monotonic() - began:.1f} s, {peak:.0f} MB")
            assert project.stride("workflow", "status", "--json").json["value"] == len(model.requests) == agents


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["programs", "workflow"])
    parser.add_argument("--agents", type=int, default=1000)
    options = parser.parse_args()
    if "programs" in options.parts:
        programs()
    if "workflow" in options.parts:
        workflow(options.agents)
