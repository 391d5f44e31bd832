import asyncio
import json
import signal
import threading

from crew import makes, plan, states, todo
from scratch import WEAKEN, WEAKENED, eventually
from services import ON_SERVICES
from team import after, setting, together

from longstride.testing import call, say, shell

pytestmark = ON_SERVICES


def histories(fleet):
    """All that Temporal knows of the goal, with its payloads as they were sent."""
    from temporalio.client import Client

    async def read():
        client = await Client.connect(fleet.temporal)
        ours = [it async for it in client.list_workflows() if fleet.id in it.id]
        return [(await client.get_workflow_handle(it.id, run_id=it.run_id).fetch_history()).events for it in ours]

    return asyncio.run(read())


def test_workers_with_their_own_keys_clones_and_labels_do_a_goal_that_any_machine_can_follow(fleet, project):
    project.commit({".gitattributes": "*.bat text eol=crlf\n", "run.bat": "old\r\n"})
    project.write({"draft.md": "not committed\n"})
    project.configure('hidden_checks = ["test -f c.txt"]\n')
    gpu, mac, stranger = fleet.machine(), fleet.machine(), fleet.machine()
    project.git("clone", "-q", project.root, gpu.root / "clone")
    gpu.write({"clone/local/weights": "heavy\n"})
    gpu.env |= {"STRIDE_API_KEY": "sk-of-the-workers", "HAS": "gpu"}
    mac.env |= {"STRIDE_API_KEY": "sk-of-the-workers", "HAS": "mac"}
    gpu.work(fleet.temporal, "--label", "GPU", "--clone", fleet.remote, "clone")
    mac.work(fleet.temporal, "--label", "mac", "--setup", f"file://{fleet.remote}/", "mkdir -p local; touch local/sdk")
    del project.env["STRIDE_MODEL"], project.env["STRIDE_BASE_URL"]
    fleet.new(
        todo("a", labels="gpu", check="test -f a.txt -a -f local/weights"),
        todo("b", labels=["mac"], check="test -f b.txt -a -f local/sdk"),
        todo("c", "a", "b"),
        checks=["test -f draft.md"],
    )
    both = together(2, shell("echo $HAS >> run.bat; echo $HAS | tee a.txt > b.txt"))
    settle = shell("echo both > run.bat; echo both | tee a.txt > b.txt")
    fleet.script(
        a=[both, say("Done."), settle],
        b=[both, say("Done."), settle],
        c=[call("ask", question="Which SECRET-WORD?"), makes("c")],
    )
    waiting = fleet.run(*fleet.flags)
    assert waiting.code == 3 and states(waiting.result) == {"a": "done", "b": "done", "c": "waiting"}
    assert "Your uncommitted work is on the branch" in waiting.out
    assert sum("conflict markers" in fleet.asked[it][-1].text for it in "ab") == 1
    assert "a begins" in gpu.log and "b begins" in mac.log
    assert {it.headers["authorization"] for it in project.model.requests} == {"Bearer sk-of-the-workers"}

    project.root.rename(away := project.folder / "away")
    assert {it["name"]: it["labels"] for it in stranger.stride("workers", "--json").json} == {
        "w1": ["gpu"],
        "w2": ["mac"],
    }
    [gate] = stranger.stride("inbox", "--json").json
    assert gate["workspace"] == str(project.root) and stranger.stride("answer", gate["id"], "That one").code == 0
    done = stranger.stride("goal", "run", fleet.id, "--json")
    assert done.outcome == "verified" and "That one" in fleet.asked["c"][1].text
    assert stranger.stride("goal", "status", fleet.id, "--json").json["counts"] == {"done": 3}
    assert "+both" in stranger.stride("goal", "diff", fleet.id).out
    assert "+c" in stranger.stride("diff", done.result["todos"][2]["session"]).out
    assert stranger.stride("report", fleet.id, "--json").json["observations"]
    assert "test -f c.txt" in [it["command"] for it in fleet.events("judged")[-1]["proof"]["runs"]]
    assert fleet.there("for-each-ref", "--format=%(refname)").split() == [
        f"refs/heads/{done.result['branch']}",
        f"refs/stride/shared/{fleet.id}/head",
    ]

    away.rename(project.root)
    assert fleet.do("apply").code == 0 and project.read("c.txt") == "c\n" and project.read("run.bat") == "both\n"
    assert gpu.git("status", "--porcelain", cwd=gpu.root / "clone") == ""
    jobs = histories(fleet)
    assert len(jobs) > 5 and max(map(len, jobs)) <= 14
    stored = b"".join(event.SerializeToString() for job in jobs for event in job)
    assert not [it for it in ("TASK-", "SECRET-WORD", "sk-of", "test -f", "remote.git") if it.encode() in stored]


def test_one_budget_holds_and_the_work_moves_between_this_machine_and_workers_that_drain(fleet, project):
    fleet.new(todo("a"), todo("b"), todo("c"), checks=["test -f a.txt"])
    fleet.script(a=[call("write", path="a.txt", content="begun here\n")])
    assert fleet.run("--jobs", "1", "--max-steps", "1").outcome == "out_of_budget"

    first, second = fleet.worker("--jobs", "2"), fleet.worker("--jobs", "2")
    fleet.script(**{name: [shell(f"echo {n} >> {name}.txt") for n in range(9)] for name in "abc"})
    spent = fleet.run(*fleet.flags, "--jobs", "3", "--max-steps", "8")
    assert spent.code == 4 and spent.result["steps"] == len(project.model.requests) == 8

    asked, draining = threading.Event(), threading.Event()
    old_root = fleet.events("session_started")[0]["root"]
    held = setting(asked, after(draining, shell(f"echo drained >> {old_root}/a.txt")))
    fleet.script(a=[held], b=[makes("b")], c=[makes("c")])
    runner = fleet.start("--max-steps", "100")
    assert asked.wait(60)
    (leaving := fleet.last_to_say("a begins")).send(signal.SIGTERM)
    eventually(lambda: "Draining" in leaving.log)
    draining.set()
    assert leaving.process.wait(60) == 0
    done = project.finish(runner)
    assert done.outcome == "verified" and "a has landed" in (first if leaving is second else second).log
    text = fleet.read("a.txt")
    assert text.startswith("begun here\n") and text.count("drained") == 1
    assert done.result["steps"] == len(project.model.requests)

    assert fleet.do("redo", "b").code == 0
    fleet.script(b=[makes("b")])
    assert fleet.run("--local").outcome == "verified"
    assert fleet.there("rev-parse", fleet.status["branch"]).strip() == fleet.status["commit"]


def test_a_new_worker_holds_a_goal_to_the_tests_that_it_began_with_whatever_its_own_settings_say(fleet, project):
    project.configure('protect = ["tests/**"]\n')
    fleet.new(todo("a"), todo("b", "a", check=WEAKENED), checks=["test -f a.txt"])
    fleet.script(a=[WEAKEN + makes("a")], b=[call("ask", question="Shall I go on?"), makes("b")])
    first = fleet.worker()
    assert states(fleet.run(*fleet.flags).result) == {"a": "done", "b": "waiting"}
    first.send(signal.SIGKILL)

    lax, stranger = fleet.machine(), fleet.machine()
    for machine in (lax, stranger):  # the stranger has a folder at the project's path too
        machine.configure('unprotect = ["**"]\n')
    lax.work(fleet.temporal)
    [question] = stranger.stride("inbox", "--json").json
    assert stranger.stride("answer", question["id"], "Yes").code == 0
    held = stranger.stride("goal", "run", fleet.id, "--json")
    assert held.outcome == "waiting" and states(held.result) == {"a": "done", "b": "waiting"}
    [gate] = stranger.stride("inbox", "--json").json
    assert "tests/test_calc.py" in gate["question"]


def test_work_that_no_worker_has_the_labels_for_holds_up_nothing_else(fleet, project):
    project.env["TZ"] = "Pacific/Kiritimati"
    shared = "test -d tests"
    fleet.new(todo("a", labels="gpu", check=shared), todo("b", check=shared), todo("c", at="2099-01-01T05:00Z"))
    (worker := fleet.machine()).env["TZ"] = "Pacific/Pago_Pago"
    worker.work(fleet.temporal)
    assert "with the labels tpu" in fleet.run(*fleet.flags, "--label", "tpu", "--detach").out
    fleet.script(b=[makes("b")])
    fleet.machine().work(fleet.temporal, "--label", "cpu")
    runner = fleet.start("--label", "cpu", "--jobs", "1")
    eventually(lambda: [it["todo"] for it in fleet.events("landed")] == ["b"])
    seen_from_afar = worker.stride("goal", "status", fleet.id, "--json").json["todos"]
    assert [it["waits_for"] for it in seen_from_afar if it["id"] == "c"] == ["2099-01-01 19:00"]
    runner.send_signal(signal.SIGINT)
    assert project.finish(runner).code == 130
    eventually(lambda: not fleet.status["running"])


def test_a_recurring_goal_follows_the_remote_and_a_worker_with_no_key_leaves_it_to_the_others(fleet, project):
    keyless = fleet.machine()
    keyless.env["STRIDE_MODEL"] = "anthropic/scripted"
    keyless.work(fleet.temporal)
    project.git("push", "-q", fleet.remote, "main")
    fleet.new(todo("a"), checks=["test -f a.txt -a ! -f bad"], every="2s")
    failed = fleet.run(*fleet.flags)
    assert failed.code == 5 and failed.result["reason"].startswith("On the worker w1: anthropic/ needs a key")

    fleet.worker()
    fleet.script(a=[makes("a"), say("Done."), shell("rm bad")])
    eventually(lambda: len(project.stride("workers", "--json").json) == 2)
    runner = fleet.start("--watch")
    eventually(lambda: fleet.events("landed"))
    project.commit({"bad": "news\n"})
    project.git("push", "-q", fleet.remote, "main")
    eventually(lambda: [it["changed"] for it in fleet.events("landed")] == [["a.txt"], ["bad"]])
    runner.send_signal(signal.SIGINT)
    assert project.finish(runner).code == 130
    eventually(lambda: not fleet.status["running"])


def test_a_planned_goal_says_what_it_lacks_and_goes_on_without_the_command_that_began_it(fleet, project):
    fleet.new(text="Make a.txt", checks=["test -f a.txt"])
    for flags, said in {
        fleet.flags[:2]: "need both",
        ("--temporal", "http://key@host", "--remote", "x"): "HOST:PORT",
        (*fleet.flags[:3], "https://me:hunter2@example.invalid/x.git"): "holds a login",
        (*fleet.flags[:3], "ext::sh -c true"): "no git address",
        (*fleet.flags, "--label", "a/b"): "is no label",
        (*fleet.flags, "--pr"): "--local --pr",
    }.items():
        refused = fleet.run(*flags)
        assert refused.code == 2 and said in refused.err and "hunter2" not in refused.err
    nowhere = fleet.run(*fleet.flags[:3], project.folder / "missing.git")
    assert nowhere.code == 5 and "missing.git" in nowhere.result["reason"]
    (line := fleet.services.relay(f"tcp://{fleet.temporal}")).close()
    down = fleet.run("--temporal", address := line.url.removeprefix("tcp://"), *fleet.flags[2:])
    assert down.code == 5 and f"Cannot use Temporal at {address}" in down.result["reason"]

    fleet.script(plan=[plan(todo("a"))], a=[makes("a")])
    detached = fleet.run(*fleet.flags, "--detach")
    assert detached.code == 0 and "No worker is running" in detached.out
    fleet.worker()
    eventually(lambda: fleet.events("ended"))
    assert fleet.status["outcome"] == "verified" and "+a" in fleet.do("diff").out
    assert json.dumps(fleet.events("placed")).count("w1/state") == 2


def test_the_longest_id_and_labels_fit_temporal_s_names(fleet):
    labels = [f"{n}{'机' * 39}" for n in range(10)]
    fleet.worker(*(f"--label={it}" for it in labels))
    fleet.new(todo("a", id="务" * 100, labels=labels))
    fleet.script(a=[makes("a")])
    assert fleet.run(*fleet.flags).result["counts"] == {"done": 1}
