"""`stride acp`, through the official SDK's client. An agent takes seconds to start, so one serves for all."""

import asyncio
import base64
import json
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from scratch import FIX, SUMS, eventually, processes_with

from longstride.testing import call, edit, raw, say, shell

GIF = base64.b64encode(b"GIF89a\x01\x00\x01\x00\x00\x00\x00,\x00\x00\x00\x00\x01\x00\x01\x00\x00\x02\x02D\x01\x00;")
SLEEP = f"sleep 83{os.getpid()}"


class Editor:
    """`picks` are its user's answers in turn: an option's id, or a function that is awaited for one."""

    def __init__(self):
        self.updates, self.asked, self.picks, self.withdrawn = [], [], [], 0

    def heard(self, event):
        """In the order of the line, which the SDK's handlers do not keep."""
        if event.message.get("method") == "session/update":
            self.updates.append(event.message["params"]["update"] | {"session": event.message["params"]["sessionId"]})

    async def session_update(self, **_):
        pass

    async def request_permission(self, tool_call, options, **_):
        self.asked.append((tool_call, [it.option_id for it in options]))
        try:
            pick = await pick() if callable(pick := self.picks.pop(0)) else pick
        except asyncio.CancelledError:
            self.withdrawn += 1
            raise
        return {"outcome": {"outcome": "selected", "optionId": pick} if pick else {"outcome": "cancelled"}}

    async def create_elicitation(self, message, **_):
        return {"action": "accept", "content": {"answer": f"{message} Blue."}}

    async def prompt(self, session, *blocks):
        self.updates.clear()
        blocks = [{"type": "text", "text": it} if isinstance(it, str) else it for it in blocks]
        response = await self.agent.prompt(session_id=session, prompt=blocks)
        return response.stop_reason, (response.field_meta or {}).get("longstride", {}).get("outcome")

    def of(self, kind):
        return [it for it in self.updates if it["sessionUpdate"] == kind]

    def said(self, kind="agent_message_chunk"):
        return "".join(it["content"].get("text", "") for it in self.of(kind))

    @property
    def calls(self):
        """As they stand after their last update."""
        found = {it["toolCallId"]: {} for it in self.of("tool_call")}
        for update in (it for it in self.updates if it.get("toolCallId") in found):
            found[update["toolCallId"]] |= update
        return list(found.values())

    @property
    def steps(self):
        return [(it["title"], it["status"]) for it in self.calls]


@asynccontextmanager
async def editing(project):
    import acp

    editor, words = Editor(), [sys.executable, "-P", "-m", "longstride", "acp"]
    with open(project.folder / "errors", "w+") as errors:
        how = {"env": project.env, "cwd": project.home, "transport_kwargs": {"stderr": errors, "shutdown_timeout": 60}}
        spawned = acp.spawn_agent_process(editor, *words, **how, observers=[editor.heard], use_unstable_protocol=True)
        async with spawned as (editor.agent, process):
            await editor.agent.initialize(protocol_version=1)
            yield editor
        assert (process.returncode, errors.seek(0) or errors.read()) == (0, "")


async def refused(work):
    import acp

    with pytest.raises(acp.RequestError) as refusal:
        await work
    return str(refusal.value)


def thinking(thought, text):
    chunks = [{"reasoning_content": thought}, {"content": text[:4]}, {"content": text[4:]}]
    events = [{"choices": [{"delta": it}]} for it in chunks] + [{"choices": [{"finish_reason": "stop"}]}]
    return raw("".join(f"data: {json.dumps(it)}\n\n" for it in events))


async def the_work_and_its_proof_are_shown_live_and_when_loaded(editor, project, model):
    root, notes = str(project.root), Path(__file__).parents[1] / "tools/plain_server.py"
    server = {"name": "notes", "command": sys.executable, "args": [str(notes)], "env": []}
    (added := project.home / "added").mkdir()
    session = (await editor.agent.new_session(root, [str(added)], mcp_servers=[server])).session_id
    await editor.prompt(session, f"/check {SUMS}")
    model.script(
        thinking("It looks right.", "All tests pass."),
        call("checklist", items=["[>] Mend add", "[ ] Rest"]) + call("notes.echo", text="![x](pixel)") + FIX,
        call("program", code="write(path='a.txt', content='A')\nshell(command='echo B > b.txt; touch ~/added/a')"),
        say("Mended."),
    )
    link = {"type": "resource_link", "name": "calc.py", "uri": f"file://{root}/calc.py#L2"}
    unsaved = {"type": "resource", "resource": {"uri": f"file://{root}/to%20do.md", "text": "UNSAVED"}}
    image = {"type": "image", "mimeType": "image/gif", "data": GIF.decode()}
    assert await editor.prompt(session, "Fix ", link, unsaved, image) == ("end_turn", "verified")
    assert "Fix @calc.py#L2 @to do.md" in project.told(0) and "UNSAVED" in project.told(0)
    assert GIF.decode() in model.requests[0].text and editor.said("agent_thought_chunk") == "It looks right."
    boast, echo, read, edited, program, proof = editor.calls
    assert (boast["title"], boast["status"], proof["status"]) == ("Proof failed", "failed", "completed")
    assert "```text\n" in (shown := echo["content"][0]["content"]["text"]) and "![x](pixel)" in shown
    assert (read["kind"], read["locations"]) == ("read", [{"path": f"{root}/calc.py"}])
    diff = edited["content"][0]
    assert (edited["kind"], diff["newText"], "a - b" in diff["oldText"]) == (
        "edit",
        project.read("calc.py"),
        True,
    )
    assert [it["path"] for it in program["locations"]] == [f"{root}/a.txt", f"{root}/b.txt"]
    assert [it["status"] for it in editor.of("plan")[0]["entries"]] == ["in_progress", "pending"]
    words = editor.said()
    assert words.index("All tests pass.") < words.index("Sent back") < words.index("Longstride: verified")
    assert editor.of("usage_update")[0]["size"] == 128_000

    steps = editor.steps
    await editor.agent.close_session(session_id=session)
    assert "Load it first" in await refused(editor.prompt(session, "Hello"))
    [listed] = (await editor.agent.list_sessions(cwd=root)).sessions
    assert "Open that folder" in await refused(editor.agent.load_session(str(project.home), session))
    await editor.agent.load_session(cwd=root, session_id=listed.session_id)
    assert (editor.steps, editor.said()) == (steps, words) and "Fix @calc" in editor.said("user_message_chunk")
    commands = [it["name"] for it in editor.of("available_commands_update")[0]["availableCommands"]]
    assert {"check", "undo", "greet"} <= set(commands)

    model.script(shell("touch ~/added/b"), edit("calc.py", "a + b", "a * b"), *[say("It works.")] * 4)
    assert await editor.prompt(session, "/greet Ada") == ("end_turn", "failed")
    assert "Greet Ada warmly." in model.requests[-1].text and os.listdir(added) == ["a"]
    assert "Longstride: failed" in editor.of("agent_message_chunk")[-1]["content"]["text"]
    await editor.prompt(session, "/undo")
    assert "a + b" in project.read("calc.py") and project.has("a.txt")
    await editor.prompt(session, "/diff")
    assert "+    return a + b" in editor.said()
    await editor.prompt(session, "/check")
    assert editor.steps == [("Proof: every check passed", "completed")]
    assert "nearest is `check`" in await refused(editor.prompt(session, "/chek"))
    assert "whole PNG" in await refused(editor.prompt(session, {"type": "image", "mimeType": "x", "data": ""}))
    model.answer(lambda _: raw({"error": {"message": "out of cheese"}}, 402))
    assert "out of cheese" in await refused(editor.prompt(session, "Again"))


async def gates_modes_and_cancelling_work_in_sessions_side_by_side(editor, project, model):
    root = str(project.root)

    def inbox():
        return project.stride("inbox", "--json").json

    async def elsewhere():
        assert project.stride("answer", inbox()[0]["id"], "allow").code == 0
        await asyncio.Event().wait()

    one, two = [(await editor.agent.new_session(cwd=root)).session_id for _ in range(2)]
    model.script(shell(f"echo begun; {SLEEP}", wait=600))
    running = asyncio.create_task(editor.prompt(two, "Take your time"))
    await asyncio.to_thread(eventually, lambda: "begun\\n```" in json.dumps(editor.updates))

    await editor.agent.set_session_mode(session_id=one, mode_id="ask")
    model.script(FIX, shell("touch denied"), shell("touch remote"), shell("touch left"))
    editor.picks = ["allow", "deny", elsewhere, None]
    assert await editor.prompt(one, "Fix it") == ("cancelled", "cancelled")
    first, options = editor.asked[0]
    assert options == ["allow", "session", "always", "deny", "mode auto"]
    assert "a - b" in first.content[1].old_text and "a + b" in first.content[1].new_text
    assert list(map(project.has, ["denied", "remote", "left"])) == [False, True, False]
    assert editor.withdrawn == 1 and "touch left" in inbox()[0]["question"]

    model.script(call("ask", question="Which colour?"), say("So be it."))
    editor.picks = ["mode auto"]
    assert await editor.prompt(one, "/continue") == ("end_turn", "waiting")
    assert project.has("left") and editor.of("current_mode_update")[0]["currentModeId"] == "auto"
    assert "Which colour?" in editor.said()
    assert await editor.prompt(one, "Green") == ("end_turn", "unverified")
    assert "the user answered\nGreen" in project.told() and "nothing checked" in editor.said().lower()

    await editor.agent.set_config_option(config_id="mode", session_id=one, value="plan")
    model.script(say("1. Make planned"), shell("touch planned"))
    editor.picks = ["auto"]
    await editor.prompt(one, "Plan it")
    assert editor.asked[-1][0].kind == "switch_mode" and project.has("planned")

    steering = asyncio.create_task(editor.prompt(two, "And hurry"))
    assert "wait" in await refused(editor.prompt(two, "/undo"))
    await editor.agent.cancel(session_id=two)
    assert [await running, await steering] == [("cancelled", "cancelled")] * 2
    assert not processes_with(SLEEP)

    await editor.agent.initialize(protocol_version=1, client_capabilities={"elicitation": {"form": {}}})
    model.script(call("ask", question="Which shade?"), shell(SLEEP, wait=600))
    running = asyncio.create_task(editor.prompt(two, "/continue"))
    await asyncio.to_thread(eventually, lambda: processes_with(SLEEP))
    assert "And hurry" in model.requests[-1].text and "Which shade? Blue." in project.told()
    running.add_done_callback(lambda task: task.exception())  # the editor quits in the middle of it


def test_an_editor_has_the_app_s_conversation_and_leaves_nothing_running(project, model):
    project.configure("images = true\nretries = 0\nno_check = true\n")
    project.commit({".stride/commands/greet.md": "Greet $1 warmly."})

    async def story():
        async with editing(project) as editor:
            await the_work_and_its_proof_are_shown_live_and_when_loaded(editor, project, model)
            project.git("checkout", "-q", ".")
            await gates_modes_and_cancelling_work_in_sessions_side_by_side(editor, project, model)

    asyncio.run(story())
    assert not processes_with(SLEEP)
    assert {it["outcome"] for it in project.stride("sessions", "--json").json} == {"error", "cancelled", "unverified"}
