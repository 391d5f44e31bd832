"""Jest, Vitest and `node --test`. A script that NODE_OPTIONS preloads attaches to whichever one starts."""

import json
import shlex

from longstride.proof.runners.calls import Call
from longstride.proof.runners.run import Run

_PROGRAMS = {"jest": "jest", "jest.js": "jest", "vitest": "vitest", "vitest.mjs": "vitest"}
_RUNS_NO_TEST = {"-h", "--help", "-v", "--version", "--listTests", "--showConfig", "--clearCache", "--init"}
_OTHER_VITEST_COMMANDS = {"bench", "init", "list"}


def runner(call: Call, run: Run) -> str | None:
    if _RUNS_NO_TEST.intersection(call.words):
        return None
    if call.program == "node" and "--test" in call.words:
        return "node --test"
    if call.program == "react-scripts" and "test" in call.words:
        return "jest"
    name = _PROGRAMS.get((call.script or call.program).rpartition("/")[2])
    return None if name == "vitest" and _OTHER_VITEST_COMMANDS.intersection(call.words) else name


def prepare(run: Run) -> None:
    for name in ("report.cjs", "jest.cjs", "vitest.cjs", "vitest-reporter.mjs", "node-test-reporter.cjs"):
        run.install(name, "node")
    option = f"--require {json.dumps(str(run.install('preload.cjs', 'node')), ensure_ascii=False)}"
    run.environ["NODE_OPTIONS"] = f"{option} {run.environ.get('NODE_OPTIONS', '')}".strip()
    run.environ["NODE_DISABLE_COMPILE_CACHE"] = "1"
    if run.replaces("NODE_OPTIONS") or any(runner(call, run) == "node --test" for call in run.trace.calls):
        run.shim(["node"], f"preload={shlex.quote(option)}\n{run.here(run.install('node.sh', 'node')).read_text()}")
