"""All three wires against a real server."""

import asyncio
import json

import pytest
from models.real_ollama import WINDOW

from longstride.journal.records import Call, Reply
from longstride.models.choice import choose
from longstride.models.conversation import ToolResult, UserMessage
from longstride.models.faults import ContextOverflow, ModelError

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("ollama")]
on_each_wire = pytest.mark.parametrize("provider", ["ollama", "openai", "anthropic"])


@pytest.fixture
def ask(talk, ollama):
    def start(name, words):
        chat = talk(name, base_url=ollama.base_url, retries=0)
        chat.messages = [UserMessage(words)]
        return chat

    return start


@on_each_wire
def test_a_call_is_streamed_and_its_result_goes_back(ask, provider):
    chat = ask(f"{provider}/small", "Read calc.py")
    first = chat.step("red apples")
    assert [(call.name, json.loads(call.arguments)) for call in first.calls] == [("read", {"path": "calc.py"})]
    second = chat.step()
    assert "red apples" in second.text and chat.shown.strip() == second.text.strip()
    assert second.usage.input_tokens > first.usage.input_tokens > first.usage.output_tokens > 0


@on_each_wire
def test_a_history_with_bad_turns_is_taken(ask, provider):
    chat = ask(f"{provider}/small", "Read a.py")
    chat.messages += [Reply(calls=(Call("a", "", '{"path": "a'),)), ToolResult("a", "caf\udce9", failed=True)]
    chat.messages += [Reply(cut=True), UserMessage("Result: red apples")]
    assert chat.step().text


@on_each_wire
def test_a_model_with_no_tool_support_says_so(ask, provider):
    with pytest.raises(ModelError, match="does not support tools, which an agent needs"):
        ask(f"{provider}/toolless", "Read calc.py").step()


@on_each_wire
def test_an_unknown_model_is_named(ask, provider):
    with pytest.raises(ModelError, match="has no model 'absent'"):
        ask(f"{provider}/absent", "Read calc.py").step()


def test_the_output_limit_is_told(ask):
    assert ask("ollama/short", "Read calc.py").step().cut


@pytest.mark.parametrize("provider", ["ollama", "compatible"])
def test_the_window_is_known_and_a_silent_cut_is_caught(ask, provider):
    chat = ask(f"{provider}/small", "word " * 2 * WINDOW)
    assert chat.run(chat.model.window()) == WINDOW
    chat.messages += [Reply("Noted."), UserMessage("Read calc.py")]
    with pytest.raises(ContextOverflow):
        chat.step()


def test_the_served_window_is_known_before_the_first_request(ask):
    chat = ask("ollama/plain", "Hello")
    assert chat.run(chat.model.window_for(10, answered_before=False)) == WINDOW // 2


def test_the_model_with_tools_is_found(ollama):
    choice = asyncio.run(choose(None, None, {"OLLAMA_HOST": ollama.origin}))
    assert choice.model in ("ollama/small:latest", "ollama/short:latest")
