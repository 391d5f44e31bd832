"""Writes `stored/VERSION/` by using this version of `stride` against a scripted model. It changes no other example.

    PYTHONPATH=tests .venv/bin/python -m promises.write_example [NAME]

It needs what `scripts/install-test-tools` installs. For a new event type, make one of the scenes below store it.
"""

import base64
import getpass
import json
import os
import shutil
import signal
import sys
import tarfile
from contextlib import closing
from pathlib import Path

from crew import Crew, makes, plan, todo, use
from promises.examples import FOLDER, STORED, event_types, events_in
from scratch import FIX, SUMS, WEAKEN, WEAKENED, Project, eventually
from served import Served
from services import Services
from team import Team, agent, together

from longstride.home import project_id
from longstride.models import keystore
from longstride.release import VERSION
from longstride.testing import ScriptedModel, call, raw, say, shell
from longstride.testing.streams import STREAMS

REPOSITORY = Path(__file__).parents[2]
SETTINGS = """\
retries = 1
images = true
effort = "low"
max_time = "1h"
protect = ["tests/**"]
checks = [{ command = "test -f calc.py", name = "present", timeout = "2m" }]
hooks = [{ on = "goal", command = "true" }, { on = "before_tool", tools = "search", command = "exit 2" }]

[mcp_servers.spare]
command = "false"
disabled = true
"""
WORKFLOW = """\
phase("look")
found = await pipeline(["ONE", "TWO"], lambda it: agent(it, role="explore"))
await check("test -f calc.py")
[*found, await ask("Is that all?")]
"""
GH = """#!/bin/sh
case "$1 $2" in
"pr create") echo https://forge.example/me/calc/pull/7 ;;
"pr view") echo '{"state": "OPEN", "headRefOid": "", "reviews": [],
    "comments": [{"id": "c1", "body": "Say it twice.", "authorAssociation": "OWNER"}]}' ;;
"pr list") echo '[]' ;;
esac
"""
DOT = base64.b64decode("iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==")
SLOW_DOWN = raw({"error": {"message": "Slow down."}}, 429, {"retry-after": "1"})


def by_another(step):
    return lambda it: raw("".join(STREAMS[it.path](step, it)).replace('"scripted"', '"cheaper"'))


def ok(finished, code=0):
    assert finished.code == code, finished.out[-2000:] + finished.err
    return finished


def files(project):
    """What a person can edit."""
    project.configure(SETTINGS)
    project.commit({".stride/config.toml": 'allow_hosts = ["docs.example"]\n', "flow.py": WORKFLOW, "cost": "9\n"})
    project.commit({"dot.png": DOT})
    ok(project.stride("trust", "--yes"))
    keystore.save("compatible", "made-up-key", project.env)
    ok(project.stride("memory", "add", "Prefer short names.", "--scope", "user"))
    ok(project.stride("memory", "add", "The sums are in one file.", "--file", "calc.py"))
    return {}


def sessions(project):
    steps = say("It is right already."), by_another(FIX), use("remember", text="Signs are easy to mix up.")
    proved = ok(project.prove(*steps, check=SUMS)).result["session"]
    ok(project.stride("undo"))
    ok(project.stride("fork", "--at", "2"))

    ok(project.prove(WEAKEN, check=WEAKENED), 3)
    ok(project.answer("allow"))
    ok(project.stride("undo"))

    fetch = shell(f"curl -s --noproxy '' {project.model.origin}")
    ok(project.run(shell("touch a"), shell("touch b"), fetch, flags=("--mode", "ask")), 3)
    ok(project.answer("always"), 3)
    ok(project.answer("mode auto"))
    grant = next(it for it in project.stride("grants", "--json").json if "touch" in json.dumps(it))
    ok(project.stride("grants", "--revoke", grant["id"]))
    ok(project.stride("undo"))
    ok(project.run(call("search", pattern="add")))

    ok(project.stride("run", "Mend it", "--agent-command", "sed -i s/-/+/ calc.py", "--check", SUMS))
    ok(project.stride("verify", "--check", SUMS))
    ok(project.stride("undo"))
    return {"session": proved}


def long_session(project):
    too_long = raw({"error": {"message": "This model's maximum context length is 6000 tokens."}}, 400)
    project.write({"local/page": "Nothing here matters, but it does take up room.\n" * 120})
    musing = "Nor does this matter. " * 300
    steps = iter([call("read", path="local/page"), *(say(musing) + shell(f"echo {n}") for n in range(3))])

    def answer(request):
        if not request.tools or request.body.get("tool_choice") == "none":
            return say("So far, so good.")
        return too_long if request.size > 20_000 else next(steps, say("Done."))

    project.model.answer(answer)
    ok(project.stride("run", "Read the page", "--no-check"))
    shutil.rmtree(project.root / "local")
    return {}


def agents(project):
    program = call("program", code="print(len(read(path='calc.py')))")
    team = Team(project, TOP=[program, agent("KID"), agent("AIDE", background=True)], KID=[shell("echo kid > kid.txt")])
    parent = ok(team.run()).result["session"]
    project.commit({})
    project.model.script(shell("echo 7 > cost"), say("Spend less."), shell("echo 8 > cost"))
    terms = ("--metric", "cat cost", "--rounds", 2, "--repeats", 1, "--check", "test -f calc.py", "--json")
    return {"parent": parent, "optimizer": ok(project.stride("optimize", "Cost less", *terms)).result["run"]}


def goals(project):
    crew = Crew(project)
    crew.new(text="Make three files", checks=["test -f c.txt"])
    crew.script(
        plan=[plan(todo("a"), todo("b"), todo("c", "a", when="test -f a.txt")), plan()],
        a=[SLOW_DOWN, SLOW_DOWN, use("also", todo="b"), makes("a") + makes("b")],
        c=[use("retire", todo="b", reason="It is outdated."), makes("c"), say("Done."), makes("c")],
    )
    timer = ("--profile", "periodic", "--report-every", "1s")
    watching = crew.start("--watch", "--jobs", 1, "--max-steps", 50, *timer)
    eventually(lambda: project.stride("inbox", "--json").json)
    watching.send_signal(signal.SIGINT)
    project.finish(watching)
    crew.answer("allow")
    ok(crew.do("steer", crew.id, "Use tabs."))
    ok(crew.do("pause"))
    ok(crew.run())
    ok(crew.do("redo", "c"))
    ok(crew.run())
    ok(crew.do("apply"))
    (FOLDER / "kept.toml").write_text(ok(crew.do("export")).out)
    done = crew.id

    project.write({"gh": GH}, under=FOLDER / "bin")
    (FOLDER / "bin/gh").chmod(0o755)
    project.git("clone", "-q", "--bare", ".", FOLDER / "remote.git")
    project.git("remote", "add", "origin", FOLDER / "remote.git")
    project.git("fetch", "-q")
    crew.new(todo("d"), checks=["test -f d.txt"])
    crew.script(d=[makes("d")], feedback=[makes("d")])
    ok(crew.run("--pr"), 3)
    crew.answer("allow")
    ok(crew.run())
    ok(crew.run("--pr-feedback"))
    project.commit({})
    return {"goal": done}


def workers(project):
    services, crew = Services(), Crew(project)
    try:
        temporal = services.temporal()
        worker = project.start("worker", "--temporal", temporal, "--name", "w1", "--label", "gpu", quiet=True)
        crew.new(todo("e", labels="gpu"), todo("f"))
        clash = together(2, shell("echo $RANDOM$RANDOM | tee e.txt > f.txt"))
        crew.script(**{name: [clash, say("Done."), shell("echo both | tee e.txt > f.txt")] for name in "ef"})
        ok(crew.run("--temporal", temporal, "--remote", FOLDER / "remote.git"))
        worker.terminate()
        worker.wait()
    finally:
        services.close()
    return {}


def evaluation(project):
    task = 'id = "{}"\nwork_class = "change"\ntask = "Answer"\nhidden_checks = ["grep -q right $STRIDE_EVAL_ANSWER"]'
    project.commit({f"suite/{id}.toml": task.format(id) for id in "abc"})
    first = iter([SLOW_DOWN])
    project.model.answer(lambda request: next(first, say("wrong" if "program" in request.tools else "right")))
    made = ok(project.stride("eval", "--suite", "suite", "--stage", "B", "--json")).result["evaluation"]
    ok(project.stride("adapt", "promote"))
    ok(project.stride("adapt", "rollback"))
    ok(project.stride("eval", "clean", made))
    return {"evaluation": made}


def dashboard(project):
    served = Served(project)
    token = served.post("/pair", code=served.post("/invite", read_only=True)["code"], name="Phone")["token"]
    ok(project.stride("serve", "token", "Lost"))
    ok(project.stride("serve", "revoke", "Lost"))
    project.model.script(shell("sleep 600"))
    asked = len(project.model.requests)
    hosted = served.post("/work", key="once", workspace=str(project.root), task="Wait")["id"]
    eventually(lambda: project.model.requests[asked:])
    served.post(f"/work/{hosted}/cancel")
    served.settled(hosted)
    served.stop()
    return {"token": token, "hosted": hosted}


def unfinished(project):
    """For a later version to go on with."""
    Team(project)
    ok(project.stride("workflow", "run", "flow.py"), 3)
    [gate] = project.stride("inbox", "--json").json
    ok(project.stride("answer", gate["id"], "Yes."))
    ok(project.stride("workflow", "resume"))
    workflow = ok(project.stride("workflow", "run", "flow.py", "--json"), 3).result["run"]
    crew = Crew(project)
    crew.new(todo("g"), todo("h", "g"), checks=["test -f g.txt -a -f h.txt"])
    crew.script(g=[makes("g")], h=[makes("h"), call("ask", question="Which licence?")])
    ok(crew.run(), 3)
    project.model.script(call("read", path="calc.py") + call("read", path="dot.png"), shell("touch begun; sleep 600"))
    run = project.start("run", "Make add add", "--check", SUMS, "--json")
    killed = json.loads(run.stdout.readline())["session"]
    eventually(lambda: project.has("begun"))
    run.send_signal(signal.SIGKILL)
    run.wait()
    return {"workflow": workflow, "waiting_goal": crew.id, "killed": killed}


def nobody_s(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def keep(project, names, example):
    state = project.state
    if missing := event_types() - {type(event) for _, event in events_in(state)}:
        sys.exit(f"No scene stored {', '.join(sorted(f'{it.__module__}.{it.__name__}' for it in missing))}.")
    repositories = [project.root, state / "projects" / project_id(project.root) / "git"]
    for repository in repositories:
        for sample in repository.glob("**/hooks/*.sample"):
            sample.unlink()

    (draft := FOLDER / "example").mkdir()
    (draft / "names.json").write_text(json.dumps(names, indent=2) + "\n")
    shutil.copy(FOLDER / "kept.toml", draft / "goal.toml")
    for name in ("journal", "blobs", "keys", "memory"):
        shutil.copytree(state / name, draft / "state" / name)
    shutil.copy(state / "config.toml", draft / "state")
    with tarfile.open(draft / "repositories.tar.xz", "w:xz") as archive:
        for path in repositories:
            archive.add(path, path.relative_to(FOLDER), filter=nobody_s)

    private = [str(REPOSITORY), sys.prefix, f"{Path.home()}/", f"{getpass.getuser()}@"]
    for path in (it for folder in (draft, *repositories) for it in folder.rglob("*") if it.is_file()):
        if found := [it for it in private if it.encode() in path.read_bytes()]:
            sys.exit(f"{path} names {found[0]}, which is this machine's own.")
    shutil.copytree(draft, example)


def main(name=VERSION):
    if (example := STORED / name).exists():
        sys.exit(f"{example} is there already, and an example is never rewritten. Give a new NAME.")
    os.environ["PATH"] += f"{os.pathsep}{REPOSITORY}/.tools/bin"
    os.environ["PYTHON_KEYRING_BACKEND"] = "keyring.backends.null.Keyring"
    FOLDER.mkdir()
    try:
        with ScriptedModel() as model, closing(Project(FOLDER, model)) as project:
            project.env |= {
                "PATH": f"{FOLDER}/bin:/usr/bin:/bin",
            }
            names = {}
            for scene in (files, sessions, long_session, agents, goals, workers, evaluation, dashboard, unfinished):
                print(scene.__name__, flush=True)
                names |= scene(project)
            keep(project, names, example)
    finally:
        shutil.rmtree(FOLDER)
    print(f"Wrote {example}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
