"""A goal over time: gates, budgets, crashes, other runners, steering and waking."""

import json
import os
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from crew import Crew, makes, plan, states, todo, use
from scratch import eventually, processes_with
from terminal import Terminal

from longstride.testing import call, raw, say, shell


def test_a_gate_stops_only_its_own_todo_and_the_user_is_told_once(project):
    posts = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response_only(204)
            self.end_headers()

    crew, heard = Crew(project), project.folder / "heard"
    crew.script(a=[call("ask", question="Which <licence>?"), makes("a")], b=[makes("b")], c=[makes("c")])
    crew.new(todo("a"), todo("b"), todo("c", "a"), checks=["test -f c.txt"])
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        project.configure(
            f'webhook = "http://127.0.0.1:{server.server_port}"\n[[hooks]]\non = "goal"\ncommand = "cat >> {heard}"\n'
        )
        run = crew.run("--jobs", "1")
        assert (run.code, states(run.result)) == (3, {"a": "waiting", "b": "done", "c": "pending"})
        assert crew.run().code == 3 and len(project.model.requests) == 3
        assert crew.do("status").out.split("\n")[2:4] == ["Needs you", "  Which <licence>?"]
        crew.answer("MIT")
        assert crew.run().outcome == "verified" and "MIT" in crew.told("a", 1)
        server.shutdown()
    assert [it.get("outcome", it["kind"]) for it in posts] == ["gate", "waiting", "verified"]
    assert "&lt;licence" in posts[0]["text"]
    assert [json.loads(line)["id"] for line in heard.read_text().splitlines()] == [it["id"] for it in posts]
    assert [it["state"] for it in crew.do("log", "--json").json if it.get("todo") == "a"] == [
        "running",
        "waiting",
        "running",
        "done",
    ]


def test_one_budget_holds_across_agents_and_runs(project):
    crew = Crew(project)
    crew.script(**{name: [*(shell(f"echo {n}") for n in range(3)), makes(name)] for name in "ab"})
    crew.new(todo("a"), todo("b"), checks=["test -f a.txt -a -f b.txt"])
    run = crew.run("--max-steps", "5")
    assert (run.code, run.result["ending"], run.result["steps"], len(project.model.requests)) == (4, None, 5, 5)
    assert crew.run().code == 4
    capped = crew.run("--max-steps", "10", "--daily-tokens", "10")
    assert capped.outcome == "waiting" and capped.result["until"] and len(project.model.requests) == 5
    assert crew.run("--daily-tokens", "10000000").outcome == "verified" and len(project.model.requests) == 10


def test_the_time_ceiling_does_not_wait_for_a_command(project):
    crew = Crew(project)
    crew.script(a=[shell("sleep 612.25", wait=600)])
    crew.new(todo("a"))
    assert crew.run("--max-time", "2s").outcome == "out_of_budget" and not processes_with("sleep 612.25")


def test_after_a_kill_the_same_agent_goes_on_in_the_same_checkout(project, backend):
    crew = Crew(project)
    crew.script(
        a=[makes("a")],
        b=[shell("mkdir local; echo kept > local/note; sleep 613.25", wait=600), shell("cp local/note b.txt")],
    )
    crew.new(todo("a"), todo("b", "a"))
    first = crew.start()
    eventually(lambda: list(project.state.glob("projects/*/slots/*/project/local/note")))
    assert states(crew.status) == {"a": "done", "b": "running"}
    first.kill()
    first.wait()
    assert crew.run().outcome == "unverified" and "unknown" in crew.told("b", 1)
    assert (crew.read("a.txt"), crew.read("b.txt")) == ("a\n", "kept\n")


def test_two_runners_share_the_todos_and_a_stale_claim_cannot_land(project):
    crew, frozen, thawed = Crew(project), threading.Event(), threading.Event()
    crew.script(
        a=[shell("echo stale > a.txt"), lambda _: (frozen.set(), thawed.wait(60), say("Done."))[2], makes("a")],
        b=[makes("b")],
    )
    crew.new(todo("a"), todo("b"))
    first = crew.start("--jobs", "1")
    assert frozen.wait(60)
    first.send_signal(signal.SIGSTOP)
    second = crew.start()
    eventually(lambda: states(crew.status) == {"a": "running", "b": "done"})
    crew.do("redo", "a")  # as a lapsed lease does, and with no two minutes to wait
    assert project.finish(second).outcome == "unverified"
    thawed.set()
    first.send_signal(signal.SIGCONT)
    assert project.finish(first).outcome == "unverified" and crew.read("a.txt") == "a\n"
    assert project.git("rev-list", "--count", f"main..{crew.status['branch']}") == "2\n"


def test_steering_reaches_every_agent_and_a_question_none(project):
    crew = Crew(project)

    def meanwhile(request):
        assert "0 of 2 done" in project.finish(project.start("goal", "steer", "How's it going?")).out
        for words in (("steer", crew.id, "Use tabs."), ("pause",)):
            assert project.finish(project.launch("goal", *words)).code == 0
        return makes("a")

    crew.script(a=[meanwhile], b=[makes("b")], plan=[say("```toml\n```")])
    crew.new(todo("a"), todo("b", "a"))
    assert "paused" in crew.run().result["reason"] and len(project.model.requests) == 1
    assert crew.run().outcome == "unverified" and crew.asked["a"][1].text.count("Use tabs.") == 1
    assert "Use tabs." in crew.asked["b"][0].text and "Use tabs." in crew.asked["plan"][0].text
    assert not any("going?" in request.text for request in project.model.requests)


def test_a_detached_goal_wakes_on_a_time_an_outage_s_end_a_condition_and_an_answer(project):
    crew, signs = Crew(project), project.folder / "signs"
    signs.mkdir()
    project.configure("retries = 0\n")
    limited = raw({"error": {"message": "Slow down."}}, 429, {"retry-after": "1"})
    crew.script(
        a=[limited, use("sleep", until="1s"), makes("a")],
        b=[call("ask", question="Now?"), makes("b")],
        c=[shell("sleep 614.25", wait=600)],
    )
    crew.new(todo("a", at="1s"), todo("b", "a", when=f"test -f {signs}/go"), todo("c", "b"))
    pid = crew.run("--detach").result["pid"]
    try:
        assert os.getsid(pid) == pid
        eventually(lambda: states(crew.status) == {"a": "done", "b": "waiting", "c": "pending"})
        assert "awake again" in crew.told("a", 2) and "b" not in crew.asked and crew.status["steps"] == 3
        (signs / "go").touch()
        eventually(lambda: crew.status["gates"])
        crew.answer("Yes.")
        eventually(lambda: processes_with("sleep 614.25"))
    finally:
        crew.do("cancel")
        eventually(lambda: not crew.status["running"])
    assert crew.status["outcome"] == "cancelled" and not processes_with("sleep 614.25")
    assert "waiting until" in crew.do("log").out


def test_a_recurring_goal_calls_a_model_only_when_there_is_something_to_do(project):
    project.commit({"a.txt": "a\n"})
    crew = Crew(project)
    crew.script(a=[makes("a")])
    crew.new(todo("a"), checks=["test -f a.txt"], every="2s")

    def next_round():
        eventually(lambda: crew.status["outcome"] is None)
        return crew.run()

    assert "nothing to do" in crew.run().result["reason"] and not project.model.requests
    project.git("rm", "-q", "a.txt")
    assert next_round().outcome == "verified" and crew.read("a.txt") == "a\n" and len(project.model.requests) == 2
    project.commit({"later.txt": "later\n"})
    assert next_round().outcome == "verified" and len(project.model.requests) == 2
    assert (crew.read("a.txt"), crew.read("later.txt")) == ("a\n", "later\n")
    assert crew.do("apply").code == 0 and project.read("a.txt") == "a\n"


def test_at_a_terminal_the_budget_comes_first_and_gates_are_answered_in_place(project):
    project.commit({"requirements.txt": ""})
    crew = Crew(project)
    crew.script(a=[call("ask", question="Which \x1b[31mlicence?"), makes("a")])
    crew.new(todo("a"), checks=["test -f a.txt"])
    with Terminal(project, "goal", "run", size=(100, 40)) as terminal:
        for question, answer in (("download packages", "y"), ("A ceiling", "40 steps"), ("\\x1b[31mlicence?", "MIT")):
            terminal.shows(question)
            terminal.press(f"{answer}\r")
        terminal.shows("verified", "3 of 40 steps", "stride goal apply")
    assert "can reach: registries" in crew.told("a", 0)


def test_the_app_plans_starts_and_follows_a_goal_and_so_does_the_live_view(project):
    crew, go = Crew(project), threading.Event()
    crew.script(
        plan=[plan(todo("a"), title="Ship [b]it", checks=["test -f a.txt"])],
        a=[lambda _: (go.wait(60), call("ask", question="Which licence?"))[1], makes("a")],
    )
    try:
        with Terminal(project, size=(100, 50)) as app:
            app.shows("done means proved")
            app.enter("/goal Make a file")
            app.shows("check: test -f a.txt", "Start it")
            app.press("\r")
            app.shows("runs in the background")
            with Terminal(project, "goal", "watch") as live:
                live.shows("Ship [b]it", "thinking")
                go.set()
                live.shows("Which licence?")
                app.shows("a waits for your answer")
                app.enter("/goal")
                app.shows("Your answer", "enter confirms")
                app.enter("MIT")
                live.shows("verified")
            app.shows("verified")
            app.enter("/goal apply")
            app.shows("Applied 1 file")
    finally:
        crew.do("cancel")
    assert project.read("a.txt") == "a\n" and "MIT" in crew.told("a", 1)


def test_a_goal_s_sessions_are_its_own_and_gc_takes_it_only_once_it_is_over(project):
    crew = Crew(project)
    crew.script(a=[shell("echo half > a.txt"), call("ask", question="More?"), makes("a")])
    crew.new(todo("a"))
    session = crew.run().result["todos"][0]["session"]
    assert "+half" in project.stride("diff", session).out and "no session" in project.resume().err
    assert all("belongs to a goal" in project.stride(it, session).err for it in ("resume", "undo", "fork"))
    assert project.stride("gc", "--older-than", "0", "--json").json["goals"] == []
    assert not list(project.state.glob("projects/*/slots")) and crew.answer("Yes.")
    branch = crew.run().result["branch"]
    collected = project.stride("gc", "--older-than", "0", "--json").json
    assert (collected["goals"], collected["sessions"]) == ([crew.id], [session])
    assert project.git("show", f"{branch}:a.txt") == "half\na\n" and project.stride("audit").code == 0
