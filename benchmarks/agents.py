"""Runs the real Claude Code, Codex and pi through `stride run --agent`, against a scripted model.

python benchmarks/agents.py [claude codex pi]

Each must be on PATH. They would call their makers, so this goes on in a network namespace that has only loopback
(Linux, with `unshare` and `ip`), and each has a scratch home folder. It exits 1 if any of them falls short.
"""

import json
import os
import socket
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from crew import todo, toml
from scratch import PYTEST, Project, eventually, processes_with

from longstride.models.agents import PRESETS
from longstride.testing import ScriptedModel, call, say

CODEX = """model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
[analytics]
enabled = false
[model_providers.scripted]
name = "scripted"
base_url = "{url}"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
"""
SHELLS = {"claude": ("Bash", "command"), "codex": ("exec_command", "cmd"), "pi": ("bash", "command")}
SLEEP = "sleep 7741"


def point(project, model):
    provider = {"baseUrl": model.base_url, "api": "openai-completions", "apiKey": "x", "models": [{"id": "scripted"}]}
    files = {
        ".codex/config.toml": CODEX.format(url=model.base_url),
        ".pi/agent/models.json": json.dumps({"providers": {"scripted": provider}}),
        ".pi/agent/settings.json": json.dumps({"defaultProvider": "scripted", "defaultModel": "scripted"}),
    }
    project.write(files, under=project.home)
    project.env |= {
        "OPENAI_API_KEY": "scripted-key-1",
        "ANTHROPIC_API_KEY": "scripted-key-2",
        "ANTHROPIC_BASE_URL": model.origin,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "PI_OFFLINE": "1",
        "TMPDIR": str(project.folder / "tmp"),
    }
    (project.folder / "tmp").mkdir()


def shell(name, command):
    tool, argument = SHELLS[name]
    return call(tool, **{argument: command})


def mending(name, root):
    """With its own tool for edits, so that both that and its shell must work with no prompt."""
    path = str(root / "calc.py")
    patch = "*** Begin Patch\n*** Update File: calc.py\n@@\n-    return a - b\n+    return a + b\n*** End Patch"
    return {
        "claude": [call("Read", file_path=path), call("Edit", file_path=path, old_string="a - b", new_string="a + b")],
        "codex": [shell(name, f"apply_patch <<'END'\n{patch}\nEND")],
        "pi": [call("edit", path=path, edits=[{"oldText": "a - b", "newText": "a + b"}])],
    }[name]


def play(model, *steps):
    """Requests with no tools are the agent's own business, such as a title."""
    rest = iter(steps)
    model.answer(lambda request: next(rest, say("Done.")) if request.body.get("tools") else say("A title"))


def trial(name):
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        project = Project(Path(folder).resolve(), model)
        point(project, model)
        version = project.sh(f"{name} --version").strip()
        words = ("run", "Make add add", "--agent", name, "--check", PYTEST, "--json")
        play(model, say("All tests pass."), *mending(name, project.root), shell(name, PYTEST), say("Mended."))
        began = time.monotonic()
        result = project.stride(*words).result
        seconds = time.monotonic() - began
        heard = model.requests[-1].text if model.requests else ""
        facts = {
            "verified on its second run": (result["outcome"], result["steps"]) == ("verified", 2),
            "heard the task and the failure": "Make add add" in heard and "assert -1 == 5" in heard,
            "ran the tests": "2 passed" in heard,
            "its answer alone": result["answer"] == "Mended.",
            "changed one file": result["changed"] == ["calc.py"],
        }
        if not all(facts.values()):
            print(project.stride("show", result["session"]).out, file=sys.stderr)
        facts["undone"] = project.stride("undo").code == 0 and "a - b" in project.read("calc.py")

        play(model, shell(name, f"touch half; {SLEEP}"), *mending(name, project.root), say("Mended."))
        process = project.start(*words)
        eventually(lambda: project.has("half") and processes_with(SLEEP))
        process.kill()
        process.wait()
        eventually(lambda: not processes_with(SLEEP))
        facts["resumed after kill -9"] = project.resume().outcome == "verified"
        facts["told of the interruption"] = "It was interrupted" in model.requests[-1].text

        project.git("checkout", "-q", ".")
        project.write({"goal.toml": toml(todo("add", check=PYTEST), checks=[PYTEST])}, under=project.folder)
        play(model, say("All tests pass."), shell(name, f"sed -i 's/a - b/a + b/' calc.py && {PYTEST}"), say("Mended."))
        project.stride("goal", "new", "--file", project.folder / "goal.toml")
        verified = project.stride("goal", "run", "--agent", name, "--json").outcome == "verified"
        facts["did a goal's todo"] = verified and "2 passed" in model.requests[-1].text
        facts["in its own checkout"] = "a - b" in project.read("calc.py")
        project.close()
    failed = [fact for fact, holds in facts.items() if not holds]
    print(f"{name} ({version}): {seconds:.1f} s,", f"FAILED: {'; '.join(failed)}" if failed else "; ".join(facts))
    return not failed


if __name__ == "__main__":
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        if os.environ.get("UNSHARED"):
            sys.exit("The new network namespace has more than loopback, so nothing was run.")
        as_root = ["--map-root-user"] * bool(os.getuid())
        inside = ["sh", "-c", 'ip link set lo up && UNSHARED=1 exec "$@"', "sh", sys.executable, *sys.argv]
        os.execvp("unshare", ["unshare", "--net", *as_root, *inside])
    sys.exit(not all([trial(name) for name in sys.argv[1:] or PRESETS]))  # noqa: C419
