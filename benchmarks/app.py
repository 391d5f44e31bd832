"""How fast the terminal app opens and scrolls a long session, in a real pseudo-terminal of 100 by 30.

python benchmarks/app.py [--steps N] [--repeat N]

The session is generated: a third each of reads, commands and edits, a line of Markdown on every third step, and a
message with a longer answer on every fiftieth. A time runs from the launch or the key until the bytes that show the
result have been read, so it leaves out only the terminal's own drawing.
"""

import argparse
import compileall
import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from scratch import Project
from terminal import CTRL_END, CTRL_HOME, PAGE_UP, Terminal

import longstride
from longstride.home import Home
from longstride.journal import events as ev
from longstride.journal.records import Call, Observation, Outcome, Reply, Status, Usage
from longstride.journal.store import Journal, Kind, Stream, new_id
from longstride.settings import Settings
from longstride.testing import ScriptedModel

ANSWER = (
    "It is **done**:\n\n- `parse` takes a path\n- the cache is gone\n\n```python\nrows = parse(path)\n```\n\nEnd{}."
)
OUTPUT = "\n".join(f"{n}\t    value_{n} = compute(items[{n}], limit=10)" for n in range(40))
WHEEL_UP = "\x1b[<64;10;10M"
FRAME_END = b"H"


def generate(project, steps):
    root, settings = str(project.root), Settings(model="compatible/scripted", base_url=project.model.base_url)
    events = [ev.SessionStarted(root, root, "Begin", "system", "preface"), ev.RunStarted(settings)]
    for step in range(1, steps + 1):
        usage = Usage(40_000, 38_000, 200)
        if step % 50 == 0 or step == steps:
            events += [ev.Replied(Reply(ANSWER.format(step), usage=usage)), ev.RunEnded(Outcome.UNVERIFIED, "Done")]
            events += [ev.RunStarted(settings), ev.UserSaid(f"Now part {step}")] * (step < steps)
            continue
        name, arguments = [
            ("read", {"path": f"src/file_{step}.py"}),
            ("shell", {"command": f"pytest -q tests/test_{step}.py"}),
            ("edit", {"path": f"src/file_{step}.py", "old": "limit=10", "new": "limit=20"}),
        ][step % 3]
        call, text = Call(f"call_{step}", name, json.dumps(arguments)), f"Now `file_{step}.py`, **closely**."
        result = Observation(Status.OK, "done", OUTPUT * (name != "edit"))
        events += [ev.Replied(Reply(text * (step % 3 == 0), (call,), usage))]
        events += [ev.EffectStarted(call.id), ev.EffectEnded(call.id, result)]
    with Journal(Home.find(project.env)) as journal:
        journal.append(Stream(new_id(), Kind.SESSION, root), events, after=0)


def until(app, word):
    """On the raw bytes, since emulating the screen costs more than drawing it."""
    seen = b""
    while word not in seen:
        seen += app.process.read_nonblocking(2**16, 60)
    return time.perf_counter()


def rest(app, seconds=0.05):
    while app.read(seconds):
        pass


def key_times(app, keys):
    times = []
    for key in keys:
        rest(app)
        start = time.perf_counter()
        app.press(key)
        times.append(1000 * (until(app, FRAME_END) - start))
    return f"median {median(times):.0f} ms, 95th percentile {quantiles(times, n=20)[-1]:.0f} ms"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--repeat", type=int, default=7)
    arguments = parser.parse_args()
    compileall.compile_dir(Path(longstride.__file__).parent, quiet=2)
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        project = Project(Path(folder).resolve(), model)
        project.env["PYTHONUTF8"] = "1"  # for this the terminal starts a new interpreter, and forks no warm one
        generate(project, arguments.steps)
        end, empty, resumed, opened = f"End{arguments.steps}.".encode(), [], [], []
        for _ in range(arguments.repeat):
            start = time.perf_counter()
            with Terminal(project, size=(100, 30)) as app:
                empty.append(until(app, b"sandbox") - start)
                rest(app, 0.3)
                app.enter("/resume")
                until(app, b"Which session?")
                start = time.perf_counter()
                app.press("\r")
                resumed.append(until(app, end) - start)
            start = time.perf_counter()
            with Terminal(project, "-c", size=(100, 30)) as app:
                opened.append(until(app, end) - start)
        print(f"launch to the first screen of a new session: {median(empty):.2f} s")
        print(f"launch to the end of {arguments.steps:,} steps (stride -c): {median(opened):.2f} s")
        print(f"/resume of that session in the open app: {median(resumed):.2f} s")
        with Terminal(project, "-c", size=(100, 30)) as app:
            until(app, end)
            rest(app, 1)
            print("a page up, to rows not laid out before:", key_times(app, [PAGE_UP] * 100))
            print("a notch of the wheel:", key_times(app, [WHEEL_UP] * 100))
            print("to the start or the end:", key_times(app, [CTRL_HOME, CTRL_END] * 10))
            print("a typed letter:", key_times(app, "a" * 50))


if __name__ == "__main__":
    main()
