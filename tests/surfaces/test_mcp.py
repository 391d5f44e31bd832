"""`stride mcp`, through the official SDK's client, and through real Codex. A server is slow to start, so few do."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from crew import Crew, states, todo
from scratch import SUMS, WEAKENED, eventually, processes_with

CODEX = Path(__file__).parents[2] / ".tools/peers/node_modules/.bin/codex"
ALIKE = f": a long start, such as a runner with its path would have; {SUMS}"


class Agent:
    def __init__(self, client):
        self.client, self.heard = client, []

    async def raw(self, tool, **arguments):
        async def progress(number, total, message):
            self.heard.append(message)

        result = await self.client.call_tool(tool, arguments, progress_callback=progress)
        self.heard.append(result.model_dump_json())
        return result

    async def __call__(self, tool, **arguments):
        result = await self.raw(tool, **arguments)
        assert not result.is_error, result.content[0].text
        assert json.loads(result.content[0].text) == result.structured_content
        return result.structured_content

    async def refused(self, tool, **arguments):
        result = await self.raw(tool, **arguments)
        assert result.is_error
        return result.content[0].text

    async def cancelled(self, marker, tool, **arguments):
        """Once a process with that marker runs. It must then end."""
        calling = asyncio.create_task(self.raw(tool, **arguments))
        await asyncio.to_thread(eventually, lambda: processes_with(marker) or calling.done())
        assert calling.cancel(), calling.result()
        await asyncio.to_thread(eventually, lambda: not processes_with(marker))


@asynccontextmanager
async def served(project, *flags, mode="auto"):
    from mcp import Client, StdioServerParameters, stdio_client

    (project.folder / "tmp").mkdir(exist_ok=True)
    env = {name: it for name, it in project.env.items() if name not in ("STRIDE_MODEL", "STRIDE_BASE_URL")}
    words = ["-c", 'echo $$ > ../pid; exec "$@"', "sh", sys.executable, "-P", "-m", "longstride", "mcp", *flags]
    env["TMPDIR"] = str(project.folder / "tmp")
    server = StdioServerParameters(command="sh", args=words, env=env, cwd=project.root)
    with open(project.folder / "errors", "w+") as errors:
        async with Client(stdio_client(server, errors), mode=mode) as client:
            yield Agent(client)
        assert (errors.seek(0) or errors.read()) == ""
    assert not project.model.requests


def write(claim, name, text="work\n"):
    Path(claim["checkout"], name).write_text(text)


async def verify_is_a_proof_that_no_argument_can_soften(agent, project):
    tools = (await agent.client.list_tools()).tools
    assert not any("answer" in tool.name or "$ref" in tool.model_dump_json() for tool in tools)
    failing = await agent("verify", checks=[ALIKE])
    assert failing["outcome"] == "failed" and ALIKE in failing["problems"][0]
    assert f"checking {ALIKE}" in agent.heard

    project.sh("sed -i 's/a - b/a + b/' calc.py && sed -i 's/== 5/== -1/' tests/test_calc.py")
    weakened = await agent("verify", checks=[WEAKENED])
    assert (weakened["outcome"], weakened["altered"]) == ("failed", ["tests/test_calc.py"])
    for name in ("unprotect", "sandbox", "allow_hosts", "base"):
        assert "takes: checks" in await agent.refused("verify", checks=[WEAKENED], **{name: "*"})
    assert "length <= 20" in await agent.refused("verify", checks=["true"] * 21)

    project.git("checkout", "-q", "tests")
    proved = await agent("verify", checks=f"touch {project.home}/escaped; {SUMS}")
    assert (proved["outcome"], proved["changed"]) == ("verified", ["calc.py"])
    assert not (project.home / "escaped").exists()
    project.write({"SESAME.txt": ""})
    hidden = await agent("verify", checks=[SUMS])
    assert hidden["outcome"] == "failed" and [it["passed"] for it in hidden["checks"]] == [True, False]

    await agent.cancelled(f"sleep 81{os.getpid()}", "verify", checks=[f"sleep 81{os.getpid()}"])
    assert "! -e" not in str(agent.heard)
    project.sh("git checkout -q . && git clean -qf")


def test_a_client_s_work_counts_only_on_proof_and_its_claims_outlast_it(project):
    crew, slow = Crew(project), f"sleep 82{os.getpid()}"
    first = todo("one", check=f"if [ -e slow ]; then {slow}; fi; test -f one.txt")
    crew.new(first, todo("two"), todo("tests", "one", "two", check=WEAKENED), checks=["test -f two.txt"])

    async def until_it_dies():
        async with served(project, "--hidden-check", f"{ALIKE} && test ! -e SESAME.txt", mode="legacy") as agent:
            await verify_is_a_proof_that_no_argument_can_soften(agent, project)
            project.configure('hidden_checks = ["test -f one.txt # SESAME"]\n')
            assert [it["id"] for it in (await agent("goal_next"))["todos"]] == ["one", "two"]
            one, two = await agent("goal_claim"), await agent("goal_claim", todo="TWO")
            assert (one["state"], one["task"], two["todo"]) == ("claimed", "TASK-one.", "two")
            assert Path(one["checkout"]).parent == project.folder / "tmp" and first["check"] in one["briefing"]
            assert states(crew.status) == {"one": "running", "two": "running", "tests": "pending"}
            assert (await agent("goal_claim", todo="tests"))["state"] == "none"

            boast = await agent("goal_submit", token=one["token"], message="All tests pass.")
            assert boast["state"] == "sent_back" and "test -f one.txt` fails" in boast["messages"][0]
            write(one, "one.txt"), write(one, "slow")
            await agent.cancelled(slow, "goal_submit", token=one["token"], message="Make it slowly")

            waiting = await agent("goal_ask", token=two["token"], question="Which colour?")
            assert [it["question"] for it in waiting["goal"]["gates"]] == ["Which colour?"]
            assert "no claim" in await agent.refused("goal_submit", token=two["token"], message="Early")
            crew.answer("Green")
            two = await agent("goal_claim", todo="two", wait=60)
            assert "The user answered: Green" in two["messages"][0]
            write(two, "two.txt", "green\n")
            os.kill(int((project.folder / "pid").read_text()), signal.SIGKILL)
            return one, two

    async def with_the_next(old_one, old_two):
        async with served(project) as agent:
            assert "no claim" in await agent.refused("goal_submit", token=old_two["token"], message="Late")
            one, two = await agent("goal_claim", todo="one"), await agent("goal_claim")
            assert (two["checkout"], two["token"] == old_two["token"]) == (old_two["checkout"], False)
            assert one["state"] == "claimed" and one["checkout"] != old_one["checkout"]
            Path(one["checkout"], "slow").unlink()
            landed = await agent("goal_submit", token=one["token"], message="Make the first of them")
            assert (landed["state"], landed["proven"], landed["changed"]) == ("landed", True, ["one.txt"])
            crew.do("steer", "Mind the gap")
            steered = await agent("goal_submit", token=two["token"], message="Make the second")
            assert steered["state"] == "sent_back" and "Mind the gap" in steered["messages"][0]
            assert (await agent("goal_submit", token=two["token"], message="Make the second"))["state"] == "landed"

            last = await agent("goal_claim")
            write(last, "tests/test_calc.py", project.read("tests/test_calc.py").replace("== 5", "== -1"))
            for state in ("sent_back", "waiting"):
                assert (await agent("goal_submit", token=last["token"], message="It was wrong"))["state"] == state
            assert (await agent("goal_claim"))["goal"]["outcome"] == "waiting"
            assert "tests/test_calc.py" in crew.answer("allow")["question"]
            done = await agent("goal_claim")
            assert (done["state"], done["goal"]["outcome"]) == ("landed", "verified")
            assert "SESAME" not in str(agent.heard)

    old_one, old_two = asyncio.run(until_it_dies())
    assert states(crew.status) == {"one": "pending", "two": "pending", "tests": "pending"}
    shutil.rmtree(old_one["checkout"])  # as a restart of the machine would
    asyncio.run(with_the_next(old_one, old_two))
    status = crew.status
    assert (status["outcome"], status["running"], project.git("status", "--short")) == ("verified", False, "")
    assert project.git("show", f"{status['branch']}:two.txt") == "green\n"
    assert "Make the first of them" in project.git("log", status["branch"])
    assert "+green" in project.stride("diff", status["todos"][1]["session"]).out


@pytest.mark.real
def test_codex_does_a_todo_from_inside_its_own_sandbox(project):
    if not CODEX.exists():
        pytest.skip("Codex is not installed")
    crew = Crew(project)
    crew.new(todo("add", check=SUMS), checks=[SUMS])
    (project.folder / "tmp").mkdir()
    # Codex would try to reach its makers.
    apart = ["unshare", "--net", *["--map-root-user"] * bool(os.getuid()), "sh", "-c", 'ip link set lo up && exec "$@"']
    command = [*apart, "sh", sys.executable, Path(__file__).with_name("codex_visit.py"), CODEX]
    env = project.env | {"TMPDIR": str(project.folder / "tmp"), "OPENAI_API_KEY": "scripted-key"}
    done = subprocess.run(command, cwd=project.root, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    verified, _, boast, edit, landed = json.loads(done.stdout)
    assert '"outcome":"failed"' in verified and '"state":"sent_back"' in boast
    assert "our state is closed" in edit and '"outcome":"verified"' in landed
    assert "a + b" in crew.read("calc.py") and "a - b" in project.read("calc.py")
