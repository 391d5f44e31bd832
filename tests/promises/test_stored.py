"""What earlier versions stored opens whole, and the work that they left unfinished goes on."""

import json
import os
import re
from contextlib import contextmanager

import msgspec
import pytest
from click.testing import CliRunner
from crew import Crew, states
from promises.examples import EXAMPLES, event_types, events_in, move_in, restore
from promises.snapshots import fields
from promises.write_example import DOT, by_another
from served import Served

from longstride.home import Home
from longstride.journal.store import Journal
from longstride.surfaces.cli import stride
from longstride.testing import edit

each_example = pytest.mark.parametrize("example", EXAMPLES, ids=lambda it: it.name)
READS = """
sessions --all
show {workflow}
agents {parent}
inbox
grants
audit
report {session}
report {goal}
report --trend --since 36500d
goal list --all
goal status {goal} --all
goal status {waiting_goal}
goal log {goal}
workflow list
workflow show explore
workflow status {workflow}
optimize --show
eval list
eval show {evaluation} --trials
eval tasks --suite suite
adapt
memory list
memory search names
config show
config get retries
config path
journal usage
workers
serve devices
"""
"""Each is run with `--json` and without."""
WRITES = """
gc --dry-run --older-than 36500d
import --dry-run
fork {session}
journal copy local ../copy
memory add Tabs.
config set stall_seconds 200
workflow save flow.py --user
serve pair
serve token CI
"""
ROUTES = """
/me /gates /work /spend /devices /workflows
/work/{session} /work/{parent} /work/{workflow} /work/{optimizer} /work/{goal} /work/{waiting_goal}
/work/{session}/transcript /work/{parent}/diff /work/{session}/proof /work/{session}/timeline
/work/{goal}/log /work/{goal}/todo?todo=a /work/{goal}/proof?todo=a /work/{goal}/diff
"""


@contextmanager
def in_this_process(project):
    """For commands that only read, which are too many to start a process for each."""

    def run(*words):
        done = CliRunner().invoke(stride, list(map(str, words)), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            patch.delenv(name)
        for name, value in project.env.items():
            patch.setenv(name, value)
        patch.chdir(project.root)
        yield run


def within(stored, now):
    if isinstance(stored, dict):
        return isinstance(now, dict) and all(key in now and within(it, now[key]) for key, it in stored.items())
    if isinstance(stored, list):
        return isinstance(now, list) and len(stored) == len(now) and all(map(within, stored, now))
    return stored == now


def blobs_named(state):
    return re.findall(r'"(?:blob|output|value)":"(\w{64})"', "".join(body for body, _ in events_in(state)))


def test_every_event_is_read_with_no_field_lost_and_every_type_has_an_example(tmp_path):
    seen = set()
    for example in EXAMPLES:
        restore(example, tmp_path / example.name)
        for body, event in events_in(tmp_path / example.name):
            assert within(json.loads(body), json.loads(msgspec.json.encode(event))), body
            seen.add(type(event))
    assert not event_types() - seen, "No example stores these. `promises/write_example.py` writes a further one."


@each_example
def test_the_hash_chains_and_blobs_hold_as_they_were_written(project, example):
    restore(example, project.state)
    with in_this_process(project) as run:
        audit = json.loads(run("audit", "--json"))
    assert audit["intact"] and audit["decisions"] and not audit["lost_blobs"]
    with Journal(Home.find(project.env)) as journal:
        assert DOT in [journal.blobs.checked(name) for name in blobs_named(project.state)]


@each_example
def test_every_reader_reads_it_and_unfinished_work_goes_on(project, example, keeps):
    names, found = move_in(example, project), {}

    def note(command, text):
        for line in text.splitlines():
            fields(f"stride {command.partition(' {')[0]}: ", json.loads(line), found)

    with in_this_process(project) as run:
        for command in READS.strip().splitlines():
            run(*command.format(**names).split())
            note(command, run(*command.format(**names).split(), "--json"))
        for session in json.loads(run("sessions", "--json")):
            assert session["task"].splitlines()[0] in run("show", session["session"], "--full")
            note("show", run("show", session["session"], "--json"))
        assert "+kid" in run("diff", names["parent"])
        assert "+c" in run("goal", "diff", names["goal"])
        note("export atif", json.dumps(json.loads(run("export", "atif", names["session"]))))

        assert "Prefer short names." in run("memory") and "Signs are easy" in run("memory")
        assert run("config", "get", "max_time").strip() in ("3600", "3600.0", "1h", '"1h"')
        note("goal new", made := run("goal", "new", "--file", example / "goal.toml", "--json"))
        assert run("goal", "export", json.loads(made)["goal"]) == run("goal", "export", names["goal"])
        for command in WRITES.strip().splitlines():
            note(command, run(*command.format(**names).split(), "--json"))
        gates = {it["question"]: it["id"] for it in json.loads(run("inbox", "--json"))}
        run("answer", gates["Is that all?"], "It is.")

    def finished(command, *words):
        done = project.stride(*command.split(), *words, "--json")
        note(command, done.out)
        return done.result

    project.model.script(by_another(edit("calc.py", "a - b", "a + b")))
    resumed = finished("resume", names["killed"])
    [first, *_] = project.model.requests
    assert resumed["outcome"] == "verified" and "calc.py" in resumed["changed"], resumed["handoff"] or resumed["reason"]
    assert "unknown" in first.last_message and "data:image/png" in first.text and "Prefer short names." in first.text
    assert first.headers["authorization"] == "Bearer made-up-key"
    assert finished("verify", "--check", "test -f begun")["outcome"] == "verified"

    asked = len(project.model.requests)
    value = finished("workflow resume", names["workflow"])["value"]
    assert (value, len(project.model.requests)) == (["ONE is done.", "TWO is done.", "It is."], asked)
    assert project.stride("undo", names["killed"]).code == 0 and "a - b" in project.read("calc.py")

    served, answers = Served(project), {}
    assert served.send("GET", "/me", token=names["token"]).json()["name"] == "Phone"
    for route in ROUTES.split():
        response = served.send("GET", route.format(**names))
        fields(f"GET {re.sub('{.*}', '{id}', route)}: ", response.raise_for_status().json(), answers)
    for work in ("session", "goal"):
        fields("GET /work/{id}/events: ", [it for _, it in served.events(names[work])], answers)
    fields("POST /invite: ", invited := served.post("/invite"), answers)
    fields("POST /pair: ", served.post("/pair", code=invited["code"]), answers)
    fields("POST /gates/{id}/answer: ", served.post(f"/gates/{gates['Which licence?']}/answer", answer="MIT"), answers)
    fields("a refusal: ", served.send("GET", "/work/none").json(), answers)
    served.stop()

    crew = Crew(project)
    goal = finished("goal run", names["waiting_goal"])
    assert (goal["outcome"], states(goal)) == ("verified", {"g": "done", "h": "done"}) and "MIT" in crew.told("h")
    assert project.git("show", f"{goal['branch']}:h.txt") == "h\n" and project.stride("audit").code == 0

    if example == EXAMPLES[0]:
        keeps("json", found)
        keeps("answers", answers)
