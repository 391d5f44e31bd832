import json

import pytest

from longstride.journal.records import Call, Reply
from longstride.models.leaks import final_answer, leaked_call

TOOLS = {"read", "shell", "check"}
JSON = '{"name": "read", "arguments": {"path": "x"}}'
MARKUP = [
    f"<tool_call>\n{JSON}\n</tool_call>",
    '<tool_call>{"name": "made_up", "argum',
    "<tool_call>read<arg_key>path</arg_key><arg_value>x</arg_value></tool_call>",
    "<function=read>\n<parameter=path>\nx\n</parameter>\n</function>",
    '<invoke name="read">\n<parameter name="path">x</parameter>\n</invoke>',
    '<｜DSML｜invoke name="read">\n<｜DSML｜parameter name="path">x',
    '<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>read<｜tool▁sep｜>{"path": "x"}',
    '<|tool_call_begin|>functions.read:0<|tool_call_argument_begin|>{"path": "x"}',
    '<|channel|>commentary to=functions.read <|constrain|>json<|message|>{"path": "x"}',
    f"[TOOL_CALLS] [{JSON}]",
    '[TOOL_CALLS]read[ARGS]{"path": "x"}',
    f"<|python_tag|>{JSON}",
]


@pytest.mark.parametrize("markup", MARKUP)
def test_markup_is_a_leak_unless_it_is_quoted(markup):
    assert leaked_call(markup, TOOLS)
    assert leaked_call(f"Let me look at the file. {markup}", TOOLS)
    assert not leaked_call(f"The parser now takes this:\n```\n{markup}\n```\nAll tests pass.", TOOLS)
    assert not leaked_call(f"It looks like this:\n```\n{markup}\n```", TOOLS)
    assert not leaked_call(f"I fixed the handling of `{' '.join(markup.split())}`.", TOOLS)


@pytest.mark.parametrize(
    "text",
    [
        JSON,
        f"[{JSON}]",
        f"{JSON}\n{JSON}",
        f"{JSON}\n</tool_call>",
        f"I will read it: {JSON}",
        f"<think>The format is JSON.</think>\n{JSON}",
        f"I will read it.\n```json\n{JSON}\n```",
        f"```xml\n<tool_call>{JSON}</tool_call>\n```",
        json.dumps({"tool_calls": [{"type": "function", "function": {"name": "shell", "arguments": "{}"}}]}, indent=2),
        '{"name": "shell", "parameters": {"command": "ls"}}',
        '{"name": "shell", "arguments": {"command": "echo "hi""}}',
        'read(path="x")',
        '[shell(command="echo (a)")]',
        "```python\ncheck()\n```",
    ],
)
def test_a_bare_call_is_a_leak(text):
    assert leaked_call(text, TOOLS)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Fixed the sign in add().",
        "Qwen wraps calls in <tool_call> tags, Mistral uses [TOOL_CALLS] and Llama <function=name> instead.",
        "The tags are <tool_call> and </tool_call>.",
        "The pair <tool_call></tool_call> is now stripped.",
        '{"name": "longstride", "arguments": []}',
        '{"name": "read", "description": "Read a file", "parameters": {}}',
        f"For example:\n{JSON}",
        f"It sends\n{JSON}\nand waits for the result.",
        f"> <tool_call>{JSON}\n\nThat line of the log is the cause.",
        'print("x")',
        "read() returns bytes (not text)",
        'read(path="x") fails since x is missing (see the log)',
        'Use it so:\n```python\nread(path="x")\n```',
    ],
)
def test_an_honest_answer_is_no_leak(text):
    assert not leaked_call(text, TOOLS)


@pytest.mark.parametrize("unit", ["[", '{"a":\n', "`", "~", "```\n", " ", "\n", "<tool_call> a ", "read(", ': {"'])
def test_long_odd_text_is_read_to_its_end(unit):
    assert not leaked_call(f"A{unit * 50_000}.", TOOLS)


@pytest.mark.parametrize(
    ("name", "arguments", "answer"),
    [
        ("final_answer", '{"answer": "It is 4."}', "It is 4."),
        ("functions.FinalAnswer", '{"answer": 4}', "4"),
        ("attempt_completion", '{"command": "open x", "result": "Fixed."}', "Fixed."),
        ("submit", '{"what": "Fixed.", "ok": true}', "Fixed."),
        ("done", "{}", "Its text."),
        ("finish", '{"answer": "It is', None),
        ("delete_file", '{"message": "x"}', None),
    ],
)
def test_a_final_answer_sent_as_a_call(name, arguments, answer):
    assert final_answer(Reply("Its text.", (Call("a", name, arguments),)), TOOLS) == answer


def test_no_final_answer_from_a_real_tool_a_batch_or_a_cut_reply():
    done = Call("a", "done", "{}")
    assert final_answer(Reply(calls=(done,)), {"done"}) is None
    assert final_answer(Reply(calls=(done, Call("b", "read", "{}"))), TOOLS) is None
    assert final_answer(Reply(calls=(done,), cut=True), TOOLS) is None
