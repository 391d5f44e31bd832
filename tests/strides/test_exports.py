"""Other people's formats, each judged by its owner's code where that can run here."""

import json
import os
import signal
import subprocess
import threading
from http.server import BaseHTTPRequestHandler
from importlib.metadata import version
from pathlib import Path
from socketserver import ThreadingTCPServer

import pytest
from agent.test_context import PROSE, play, png
from crew import Crew, makes, todo
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from scratch import FIX, SUMS, eventually, processes_with

from longstride.testing import call, raw, say, shell

CHECKOUT = Path(__file__).parents[2]
SECRET = "hunter2-0f9e8d7c6b5a"


@pytest.fixture
def harbor():
    python = CHECKOUT / ".tools/harbor/bin/python"
    return python if python.exists() else pytest.skip("Harbor is not in .tools")


@pytest.fixture
def collector(project):
    """Receives OTLP over HTTP. `spans` are dicts of their attributes, with their own fields beside those."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            allowed = (self.path, self.headers["X-Team"]) == ("/v1/traces", "blue")
            for group in ExportTraceServiceRequest.FromString(body).resource_spans if allowed else ():
                for span in group.scope_spans[0].spans:
                    pairs = [*group.resource.attributes, *span.attributes]
                    fields = {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in pairs}
                    fields |= {"name": span.name, "id": span.span_id, "parent": span.parent_span_id}
                    fields |= {"trace": span.trace_id.hex(), "failed": span.status.code == 2}
                    server.spans.append(fields | {"times": (span.start_time_unix_nano, span.end_time_unix_nano)})
            server.bytes += body
            self.send_response_only(200 if allowed else 403)
            self.end_headers()

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.spans, server.bytes = [], b""
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        project.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{server.server_address[1]}"
        project.env["OTEL_EXPORTER_OTLP_HEADERS"] = "x-team=blue"
        yield server
        server.shutdown()


def paths(spans):
    """Each span's name, after those of all its ancestors."""
    by_id = {span["id"]: span for span in spans}
    assert len(by_id) == len(spans) and len({span["trace"] for span in spans}) == 1

    def path(span):
        return f"{path(by_id[span['parent']])} > {span['name']}" if span["parent"] else span["name"]

    return sorted(map(path, spans))


def exported(project, harbor, *ids):
    """Their trajectories, once Harbor's validator has passed each."""
    files = [project.folder / "out" / f"{id}.json" for id in ids]
    for id, file in zip(ids, files, strict=True):
        done = project.stride("export", "atif", id[:7], "-o", file)
        assert done.code == 0, done.err
    code = "import sys, harbor.utils.trajectory_validator as v; it = v.TrajectoryValidator()\n"
    code += "for file in sys.argv[1:]: assert it.validate(v.Path(file)), it.errors"
    subprocess.run([harbor, "-c", code, *files], check=True)
    return [json.loads(file.read_text()) for file in files]


def results(trajectory):
    return [it for step in trajectory["steps"] for it in step.get("observation", {}).get("results", ())]


@pytest.mark.real
def test_a_session_and_its_fork_are_valid_trajectories_that_count_each_token_once(project, harbor):
    project.write({"dot.png": png()})
    thinking = {"reasoning_content": "Let me look.", "content": f"It is {SECRET}."}
    thought = raw({"choices": [{"message": thinking, "finish_reason": "stop"}], "usage": {"prompt_tokens": 900}})
    musings = [say(PROSE * 50) + shell(f"echo {n}") for n in range(7)]
    play(project, call("read", path="dot.png") + call("edit", "{broken"), thought, *musings, FIX)
    hidden = ("--hidden-check", "true hush")
    result = project.stride("run", "Fix add", "--json", "--context-window", 8000, "--check", SUMS, *hidden).result
    fork = project.stride("fork", "--at", 1, "--json").json["session"]
    project.env["DEPLOY_TOKEN"] = SECRET
    whole, forked = exported(project, harbor, result["session"], fork)

    steps, text = whole["steps"], json.dumps(whole)
    assert [step["source"] for step in steps[:5]] == ["system", "user", "agent", "agent", "system"]
    assert SECRET not in text and "hush" not in json.dumps([step.get("extra") for step in steps])
    assert (steps[3]["message"], steps[3]["reasoning_content"]) == ("It is [secret:DEPLOY_TOKEN].", "Let me look.")
    image, broken = steps[2]["observation"]["results"]
    assert (project.folder / "out" / image["content"][1]["source"]["path"]).read_bytes() == png()
    assert (steps[2]["tool_calls"][1]["arguments"], broken["extra"]) == ({"unparsed": "{broken"}, {"status": "failed"})
    assert whole["final_metrics"]["total_prompt_tokens"] == result["usage"]["input_tokens"]
    assert sum(step.get("llm_call_count", 0) for step in steps) == result["steps"]
    assert (whole["extra"]["outcome"], steps[-1]["extra"]["proofs"][0]["verdict"]) == ("verified", "proven")
    boundary = {"context_management": {"type": "compaction", "boundary": "replace"}}
    kept = next(step for step in steps if step.get("extra") == boundary)["observation"]["results"]
    after = next(it for it in project.model.requests if "So far, so good." in it.text)
    assert [it["content"] for it in kept[:3]] == [it["content"] for it in after.messages[:3]]
    assert all(step["is_copied_context"] for step in forked["steps"][:3])
    assert "total_prompt_tokens" not in forked["final_metrics"]
    assert "image/png left out" in project.stride("export", "atif", fork).out
    assert "There is no session" in project.stride("export", "atif", "nonesuch").err


@pytest.mark.real
def test_goals_and_workflows_are_trees_of_sessions_and_can_be_followed(project, harbor, collector):
    crew = Crew(project)

    def once_followed(request):
        eventually(lambda: any(span["name"] == "execute_tool shell" for span in collector.spans))
        return say("Made.")

    crew.script(a=[makes("a"), once_followed], review=[say("APPROVE")])
    crew.new(todo("a"))
    follower = project.start("export", "otel", crew.id, "--follow", "--json")
    result = crew.run("--review").result
    assert project.finish(follower).json == {"trace": collector.spans[0]["trace"], "spans": len(collector.spans)}
    agent = "invoke_workflow goal > invoke_agent longstride"
    assert [it for it in paths(collector.spans) if "check" not in it] == [
        *("invoke_workflow goal", agent, agent),
        *[f"{agent} > chat scripted"] * 3,
        f"{agent} > execute_tool shell",
    ]
    assert collector.spans[-1]["longstride.outcome"] == result["outcome"] == "unverified"

    project.write({"flow.py": "found = await agent('Look.')\nawait check('true')\nfound"}, under=project.folder)
    project.model.script(call("program", code="print(len(read(path='calc.py')))"), call("agent", task="Me.", fork=True))
    ran = project.stride("workflow", "run", project.folder / "flow.py", "--json").result
    collector.spans.clear()
    assert project.stride("export", "otel", ran["session"]).code == 0
    assert not any(span["failed"] for span in collector.spans)
    assert {it.replace("invoke_agent longstride", "@") for it in paths(collector.spans)} >= {
        "invoke_workflow flow > check",
        "invoke_workflow flow > @ > execute_tool program > execute_tool read",
        "invoke_workflow flow > @ > execute_tool agent > @ > chat scripted",
    }
    assert sum(it.get("gen_ai.usage.input_tokens", 0) for it in collector.spans) == ran["usage"]["input_tokens"]

    goal, flow = exported(project, harbor, crew.id, ran["session"])
    assert flow["final_metrics"]["total_prompt_tokens"] == ran["usage"]["input_tokens"]
    assert (results(flow)[0]["content"], flow["steps"][-1]["message"]) == ("Done.", '"Done."')
    [looker] = flow["subagent_trajectories"]
    program, delegation = results(looker)
    assert [(it["function_name"], it["extra"]["status"]) for it in program["extra"]["calls"]] == [("read", "ok")]
    [fork] = looker["subagent_trajectories"]
    assert delegation["subagent_trajectory_ref"][0]["trajectory_id"] == fork["trajectory_id"]
    children = [it["trajectory_id"] for it in goal["subagent_trajectories"]]
    assert [it["subagent_trajectory_ref"][0]["trajectory_id"] for it in results(goal)] == children and len(
        children
    ) == 2
    assert goal["final_metrics"]["total_prompt_tokens"] == result["usage"]["input_tokens"]
    prediction = project.stride("export", "predictions", f"a__a-1={crew.id}").json
    assert "+++ b/a.txt" in prediction.pop("model_patch")
    assert prediction == {"instance_id": "a__a-1", "model_name_or_path": "longstride/compatible/scripted"}


def test_spans_hold_no_content_unless_asked_and_a_refusal_is_an_error(project, collector):
    result = project.prove(shell(f"echo {SECRET}; false"), FIX, say("All mended."), check=SUMS).result
    project.env |= {"DEPLOY_TOKEN": SECRET, "OTEL_SERVICE_NAME": "ours"}
    assert project.stride("export", "otel").code == 0
    spans, run = list(collector.spans), "invoke_agent longstride"
    below = {"chat scripted", "check", *(f"execute_tool {it}" for it in ("shell", "read", "edit"))}
    assert set(paths(spans)) == {run, *(f"{run} > {it}" for it in below)}
    assert [it for it in (b"calc.py", b"Do the task", b"mended", b"echo", b"project") if it in collector.bytes] == []
    assert sum(it.get("gen_ai.usage.input_tokens", 0) for it in spans) == result["usage"]["input_tokens"]
    assert [(it["name"], it["error.type"]) for it in spans if it["failed"]] == [("execute_tool shell", "failed")]
    assert {(it["service.name"], it["gen_ai.conversation.id"]) for it in spans} == {("ours", result["session"])}
    began, ended = spans[-1]["times"]
    assert all(began <= it["times"][0] <= it["times"][1] <= ended for it in spans)

    assert project.stride("export", "otel", "--content").code == 0
    again = collector.spans[len(spans) :]
    assert [it["id"] for it in again] == [it["id"] for it in spans] and SECRET.encode() not in collector.bytes
    assert "[secret:DEPLOY_TOKEN]" in again[1]["gen_ai.tool.call.result"]
    assert json.loads(again[0]["gen_ai.input.messages"])[0]["parts"] == [{"type": "text", "content": "Do the task"}]
    [asked] = json.loads(again[0]["gen_ai.output.messages"])[0]["parts"]
    assert asked["arguments"] == json.loads(again[1]["gen_ai.tool.call.arguments"])
    assert asked["arguments"] == {"command": "echo [secret:DEPLOY_TOKEN]; false"}

    del project.env["OTEL_EXPORTER_OTLP_HEADERS"]
    refused = project.stride("export", "otel")
    assert refused.code == 5 and "403" in refused.err
    project.env["OTEL_EXPORTER_OTLP_PROTOCOL"] = "grpc"
    assert "http/protobuf" in project.stride("export", "otel").err


def test_instances_become_predictions_and_no_step_is_paid_for_twice(project):
    base = project.git("rev-parse", "HEAD").strip()
    project.commit({"later.txt": "The real fix."})
    project.configure("retries = 0")
    rows = [
        {"instance_id": name, "repo": repo, "base_commit": base, "problem_statement": f"Issue {name}.", "patch": "GOLD"}
        for name, repo in (("one", "us/project"), ("lost", "us/nonesuch"), ("two", "us/project"))
    ]
    project.write({"set.jsonl": "".join(json.dumps(row) + "\n" for row in rows)}, under=project.folder)
    output = project.folder / "predictions.jsonl"

    def solve(*flags):
        return project.stride("swebench", "set.jsonl", "--repos", ".", "--json", *flags, cwd=project.folder)

    history = shell(r"git log --all --oneline | wc -l; ls; printf 'caf\351' > latin.txt")
    project.model.script(history, call("ask", question="How?"), FIX, say("Done."), shell("touch new"), raw("Down", 500))
    first = solve()
    assert (first.code, first.result["left"]) == (5, ["lost", "two"]) and "no clone of us/nonesuch" in first.out
    assert "\n1\n" in project.told(1) and "later.txt" not in project.told(1) and "Nobody is here" in project.told(2)
    assert "latin.txt" in first.err and "holds the solutions" in first.err
    assert not any("GOLD" in it.text for it in project.model.requests)

    assert "holds the work of longstride/compatible/scripted" in solve("--only", "two", "--name", "other").err
    output.write_text(output.read_text() + '{"instance_id": "tw')
    assert solve("--only", "one", "--only", "two", "--jobs", 2).code == 0
    assert len(project.model.requests) == 7 and "touch new" in project.model.requests[-1].text
    with open(output) as file:  # as SWE-bench's harness reads and applies them
        for prediction in map(json.loads, file):
            assert list(prediction) == ["instance_id", "model_name_or_path", "model_patch"]
            subprocess.run(["git", "apply"], input=prediction["model_patch"], text=True, cwd=project.root, check=True)
    assert project.git("status", "--short") == " M calc.py\n?? new\n"
    assert not (project.folder / "predictions.checkouts").exists()

    for row, complaint in ((rows[0] | {"instance_id": "../up"}, "instance_id"), ({}, "missing required field")):
        project.write({"set.jsonl": json.dumps([rows[2], row])}, under=project.folder)
        assert (bad := solve()).code == 2 and "instance 2 of" in bad.err and complaint in bad.err


@pytest.mark.real
def test_harbor_installs_and_runs_the_agent(project, harbor):
    box, model, outside = project.folder / "box", project.model, project.folder / "outside.txt"
    machine = {name: it for name, it in os.environ.items() if name.startswith(("UV_", "SSL_CERT"))}
    machine["UV_CACHE_DIR"] = subprocess.check_output(["uv", "cache", "dir"], text=True).strip()
    machine["TMPDIR"] = str(project.folder)
    environ = machine | {name: project.env[name] for name in ("PATH", "HOME", "PYENV_ROOT", "OLLAMA_HOST")}
    project.write({"environ.json": json.dumps(environ), "skills/knit/SKILL.md": "---\ndescription: Wool.\n---\n"}, box)
    keys = {"ANTHROPIC_API_KEY": SECRET, "ANTHROPIC_BASE_URL": model.origin, "OTHER_TOKEN": "of-the-host"}
    env = {"PYTHONPATH": str(CHECKOUT / "src"), "BOX": str(box), "HOME": str(project.home), **keys}
    script = [harbor, Path(__file__).with_name("harbor_trials.py")]

    def trial(name, workdir, *steps, until=None, **options):
        model.script(*steps)
        options.setdefault("skip_install", name != "first")
        order = {"name": name, "workdir": str(workdir), "options": options, "until": until and str(until)}
        print(json.dumps(order), file=host.stdin, flush=True)
        return json.loads(host.stdout.readline())

    with subprocess.Popen(script, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as host:
        # The home folder cannot be a workspace, a write beyond that opens a gate, and a server must outlive the run.
        write = call("write", path=str(outside), content="x")
        serve = shell(f"env; exec -a {box}/server sleep 300 &")
        first = trial("first", project.home, write + serve, source=str(CHECKOUT), skills_dir=str(box / "skills"))
        servers = processes_with(f"{box}/server")
        os.kill(first["pid"], signal.SIGTERM)
        assert (first["error"], first["valid"], first["version"]) == (None, True, version("longstride"))
        assert len(servers) == 1 and outside.exists() and "of-the-host" not in project.told()
        opening = model.requests[0]
        assert all(it in opening.text for it in ("it's `$HOME`.", f"folder is {project.home}", "Wool."))
        assert opening.headers["x-api-key"] == SECRET
        tokens = sum(request.size // 4 for request in model.requests)
        assert first["n_input_tokens"] == first["model_usage"]["anthropic/m"]["n_input_tokens"] == tokens

        outside.unlink()
        servers = [{"name": "our docs", "transport": "stdio", "command": "false"}]
        spent = trial("spent", project.root, write, gates="deny", flags="--max-steps 1", mcp_servers=servers)
        assert (spent["error"], spent["metadata"]["outcome"], outside.exists()) == (None, "out_of_budget", False)
        assert "our docs" in model.requests[-1].text

        late = trial("late", project.root, shell("touch begun; sleep 300"), until=project.root / "begun")
        assert (late["valid"], late["metadata"]["outcome"]) == (True, "cancelled") and late["n_output_tokens"]

        refused = trial("refused", project.root, raw({"error": {"message": "Invalid API key"}}, 401))
        assert refused["error"].startswith("AgentAuthenticationError") and SECRET not in refused["error"]
