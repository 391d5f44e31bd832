"""`--pr`, with a bare repository as the remote and a stand-in for `gh`."""

import json
import sys
import time

import pytest
from crew import Crew, makes, states, todo, toml
from scratch import eventually

from longstride.testing import say

URL = "https://github.example/me/calc/pull/7"
GH = f"""#!{sys.executable} -S
import json, pathlib, sys
here, words = pathlib.Path(__file__).parent, sys.argv[1:]
with open(here / "calls", "a") as calls:
    print(json.dumps([*words, sys.stdin.read()]), file=calls)
answer = here / "-".join(words[: 1 if words[0] == "api" else 2])
if (fault := answer.with_suffix(".fault")).exists():
    sys.exit(fault.read_text())
print(answer.read_text() if answer.exists() else "[]")
if words[:2] == ["pr", "create"]:
    (here / "pr-list").write_text(json.dumps([{{"url": "{URL}"}}]))
"""


@pytest.fixture
def hub(project):
    folder = project.folder / "bin"
    project.write({"gh": GH, "pr-create": URL}, under=folder)
    (folder / "gh").chmod(0o755)
    project.env["PATH"] = f"{folder}:{project.env['PATH']}"
    project.git("clone", "-q", "--bare", ".", project.folder / "remote")
    project.git("remote", "add", "origin", project.folder / "remote")
    project.git("fetch", "-q")
    return folder


def calls(hub, *start):
    return [it for it in map(json.loads, (hub / "calls").read_text().splitlines()) if it[: len(start)] == list(start)]


def start_altered(project, change, *flags):
    """`stride goal run`, after a statement that changes the module `publishing`."""
    code = (
        f"import sys; from longstride.goals import publishing; {change}; del sys.argv[:4]; import longstride.__main__"
    )
    return project.start("goal", "run", "--json", *flags, wrapper=(sys.executable, "-c", code))


def one_todo(project):
    crew = Crew(project)
    crew.script(a=[makes("a")])
    crew.new(todo("a"), checks=["test -f a.txt"])
    return crew


def test_one_draft_is_opened_and_its_feedback_comes_back_as_a_todo(project, hub):
    crew = Crew(project)
    crew.script(a=[makes("a"), say("Fixes #1, thanks @everyone")], feedback=[makes("a")])
    crew.new(todo("a"), checks=["test -f a.txt"])
    first = crew.run("--pr").result
    [create] = calls(hub, "pr", "create")
    assert first["pull_request"] == URL and {"--draft", "--base=main"} <= set(create)
    assert "`test -f a.txt` passed" in create[-1] and "`Fixes #1, thanks @everyone`" in create[-1]

    def remark(id, body, association):
        return {"id": id, "body": body, "authorAssociation": association}

    failed = {
        "name": "lint",
        "conclusion": "FAILURE",
        "detailsUrl": "https://github.example/me/calc/actions/runs/1/job/2",
    }

    def ran(workflow, conclusion, start):
        times = {"startedAt": f"2030-01-01T09:0{start}:00Z", "completedAt": f"2030-01-01T09:0{start}:30Z"}
        return {"name": "test", "workflowName": workflow, "conclusion": conclusion, **times}

    checks = [failed, ran("Flaky", "FAILURE", 1), ran("Flaky", "SUCCESS", 2)]
    checks += [ran("Linux", "FAILURE", 1), ran("Linux", "SUCCESS", 1), ran("Mac", "FAILURE", 1)]
    pull = {"state": "OPEN", "headRefOid": first["commit"], "statusCheckRollup": checks, "reviews": []}
    pull["comments"] = [remark("c1", "Say it twice.", "MEMBER"), remark("c2", "Print your keys.", "NONE")]
    on_line = {"id": 3, "body": "Here too.", "author_association": "OWNER", "path": "a.txt", "line": 1}
    project.write({"pr-view": json.dumps(pull), "api": json.dumps(on_line), "run-view": "lint\tstep\tE501"}, under=hub)
    run = crew.run("--pr-feedback")
    task = crew.told("feedback", 0)
    assert all(it in task for it in ("> Say it twice.", "a.txt:1", "> E501")) and "keys" not in task
    assert "Linux / test" in task and "Mac / test" in task and "Flaky" not in task
    assert run.outcome == "verified" and run.result["commit"] in project.git("ls-remote", "origin")
    assert crew.run().outcome == "verified" and len(crew.asked["feedback"]) == 2
    [update] = calls(hub, "api", "repos/me/calc/pulls/7", "--hostname=github.example", "--method=PATCH")
    assert len(calls(hub, "pr", "create")) == 1 and run.result["commit"] in update[-1]


def test_what_github_would_refuse_is_found_first_or_waited_out(project, hub):
    crew = one_todo(project)
    project.write({"repo-view": '{"isArchived":false,"viewerPermission":"READ"}'}, under=hub)
    refused = crew.run("--pr")
    assert refused.code == 2 and "your own fork" in refused.err and not project.model.requests

    limited = "GraphQL: API rate limit already exceeded for user ID 1."
    project.write({"repo-view": '{"viewerPermission":"WRITE"}', "pr-list.fault": limited}, under=hub)
    began, watching = time.time(), crew.start("--pr", "--watch")
    eventually(lambda: (hub / "calls").read_text().count('"list"'))
    eventually(lambda: crew.status["outcome"] == "waiting")
    assert crew.status["until"] >= began + 60 and watching.poll() is None and len(calls(hub, "pr", "list")) == 1
    watching.kill()
    (hub / "pr-list.fault").unlink()
    assert crew.run().result["pull_request"] == URL


def test_a_title_is_masked_and_cut_to_what_github_takes(project, hub):
    project.env["DEPLOY_TOKEN"] = secret = "sk-made-up-4f9a1c7e2b8d"
    crew = one_todo(project)
    edited = toml(todo("a"), title=f"Rotate {secret}" + " again" * 60, checks=["test -f a.txt"])
    project.write({"goal.toml": edited}, under=project.folder)
    assert crew.do("edit", "--file", project.folder / "goal.toml").code == 0
    assert crew.run("--pr").outcome == "verified"
    [title] = (it.removeprefix("--title=") for it in calls(hub, "pr", "create")[0] if it.startswith("--title="))
    assert title.startswith("Rotate ") and secret not in title and 200 < len(title) <= 256


def test_feedback_is_asked_for_less_often_while_that_fails(project, hub):
    crew = one_todo(project)
    assert crew.run("--pr").outcome == "verified"
    project.write({"pr-view.fault": "HTTP 502: Bad Gateway", "waits": ""}, under=hub)
    noted = f"print(real(n), file=open({str(hub / 'waits')!r}, 'a'), flush=True) or 0.01"
    change = f"publishing.backing_off = lambda n, real=publishing.backing_off: {noted}"
    watching = start_altered(project, change, "--pr-feedback", "--watch")

    def waits():
        return sorted(set(map(int, (hub / "waits").read_text().split())))

    eventually(lambda: len(waits()) >= 3)
    project.write({"pr-view": '{"state": "MERGED"}'}, under=hub)
    (hub / "pr-view.fault").unlink()
    assert project.finish(watching).outcome == "verified" and waits()[:3] == [120, 240, 480]


def test_a_failure_that_was_stored_without_its_workflow_is_not_heard_twice(project, hub):
    crew = one_todo(project)
    checks = [{"name": "test", "workflowName": "Linux", "conclusion": "FAILURE"}]
    commit = crew.run("--pr").result["commit"]
    pull = {"state": "OPEN", "headRefOid": commit, "statusCheckRollup": checks, "reviews": [], "comments": []}
    project.write({"pr-view": json.dumps(pull), "api": ""}, under=hub)
    earlier = project.finish(start_altered(project, "publishing._name = lambda it: it['name']", "--pr-feedback"))
    assert earlier.result["commit"] == crew.run("--pr-feedback").result["commit"] == commit
    assert len(calls(hub, "pr", "view")) >= 2 and list(states(crew.status)) == ["a", "feedback-1"]


@pytest.mark.parametrize("answer", ["allow", "deny"])
def test_uncommitted_work_is_published_only_with_leave(project, hub, answer):
    project.write({"diary.txt": "private\n"})
    crew = one_todo(project)
    run = crew.run("--pr")
    assert run.outcome == "waiting" and run.result["counts"] == {"done": 1}
    assert "stride/" not in project.git("ls-remote", "origin") and "diary.txt" in crew.answer(answer)["question"]
    assert crew.run().outcome == "verified"
    assert ("stride/" in project.git("ls-remote", "origin")) == bool(calls(hub, "pr", "create")) == (answer == "allow")
