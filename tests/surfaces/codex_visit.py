"""Drives Codex, with `stride mcp` as its server, by a scripted model. It prints what each of the calls gave."""

import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

from longstride.testing import ScriptedModel, call, raw, say

CONFIG = """model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
sandbox_workspace_write.exclude_slash_tmp = true  # all of a test's folders are in there

[model_providers.scripted]
name = "scripted"
base_url = "{url}"
env_key = "OPENAI_API_KEY"
wire_api = "responses"

[mcp_servers.stride]
command = "stride"
args = ["mcp"]
env_vars = ["STRIDE_HOME"]
default_tools_approval_mode = "approve"
required = true
startup_timeout_sec = 120
tool_timeout_sec = 1800
"""


def ours(tool, **arguments):
    """Codex has a server's tools in a namespace."""
    item = {"type": "function_call", "call_id": os.urandom(4).hex(), "namespace": "mcp__stride", "name": tool}
    events = [
        {"type": "response.output_item.done", "item": item | {"arguments": json.dumps(arguments)}},
        {"type": "response.completed", "response": {"id": "scripted"}},
    ]
    return raw("".join(f"event: {it['type']}\ndata: {json.dumps(it)}\n\n" for it in events))


def claimed(request, field):
    return re.search(rf'\\"{field}\\":\\"(.*?)\\"', request.text)[1]


def mend(request):
    command = "sed -i 's/a - b/a + b/' calc.py; touch $STRIDE_HOME/open || echo our state is closed"
    return call("exec_command", cmd=command, workdir=claimed(request, "checkout"), yield_time_ms=30_000)


def submit(request):
    return ours("goal_submit", token=claimed(request, "token"), message="Make add add its arguments")


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with ScriptedModel() as model:
        model.script(ours("verify", checks=["false"]), ours("goal_claim"), submit, mend, submit, say("Done."))
        (Path.home() / ".codex").mkdir()
        (Path.home() / ".codex/config.toml").write_text(CONFIG.format(url=model.base_url))
        words = [sys.argv[1], "exec", "--sandbox", "workspace-write", "Work on the goal"]
        subprocess.run(words, stdin=subprocess.DEVNULL, stdout=sys.stderr, check=True)
    print(json.dumps([request.last_message for request in model.requests[1:]]))
