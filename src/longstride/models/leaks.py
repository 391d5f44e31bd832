"""Two ways in which a model confuses a tool call with an answer."""

import json
import re
import warnings
from collections.abc import Collection
from typing import Any

from longstride.journal.records import Reply
from longstride.models.draft import arguments_of

# No pattern here is compiled before it is needed, since this is loaded before the first request.
# Each is a format's opening together with the start of a real call, so that its bare name in a sentence is no match.
_MARKUP = "|".join(
    (
        r"<(?:\w+:)?(?:tool_calls?|tool_use|function_calls?)>\s*(?:[{\[]|<[^/]|\w+(?:\n|\(|\s*\{|\s*<arg_key>|</))",
        r"<function(?:=| name=)[\"']?[\w.-]+[\"']?>\s*(?:[{<]|\Z)",
        r"<(?:\w+:|[|｜]+DSML[|｜]+\s*)?invoke name=[\"'][\w.-]+[\"']\s*/?>\s*(?:<|\Z)",
        r"<[|｜]tool[▁_]calls?(?:_section)?[▁_]begin[|｜]>\s*(?:<|[\w.:-]+\s*<)",  # DeepSeek, Kimi
        r"<\|tool_call(?:_start)?\|?>\s*(?:call:|[{\[])",  # Gemma, Granite, Liquid
        r"<\|python_tag\|>\s*(?:\{|[\w.]+\()",  # Llama
        r"\bto=functions\.[\w-]++[^\n{]{0,60}+\s*+\{",  # Harmony
        r"\[TOOL_CALLS\]\s*(?:\[\s*\{|[\w-]+\s*(?:\[ARGS\]|\[CALL_ID\]|\{))",  # Mistral
    )
)
_FENCE = r"(?ms)^ {0,3}(`{3,}+|~{3,}+)[^\n`]*+\n(.*?)(?:^ {0,3}\1[ \t]*$|\Z)"
_QUOTED = r"(?m)`[^`\n]+`|^ {0,3}>.*$"
_EXPLAINING = (
    r"(?i)\b(?:examples?|e\.g\.|such as|for instance|looks? like|formats?|syntax|emits?|parses?|accepts?|fixture)"
    r"(?!\w)|例如|示例|格式"
)
_JSON_START = r"(?m)^[ \t]*(?=\[?\s{0,20}\{\s{0,20}\")|(?<=[:.：。]) ?(?=\{\")"
_MOST_CANDIDATES = 20
_NAME_KEYS = ("name", "tool", "tool_name", "function", "action")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input", "action_input")

_ANSWER_TOOL = (
    r"(final|submit|give)?(answer|response)|final|finish(ed|task)?|submit|reply|respond(touser)?|attemptcompletion"
    r"|(task)?(done|completed?)|completetask"
)
_ANSWER_KEYS = ("answer", "final_answer", "result", "response", "message", "text", "content", "summary", "output")


def leaked_call(text: str, tool_names: Collection[str]) -> bool:
    """Whether the text is an attempt to call a tool, as against an answer that shows what one looks like."""
    text = text.rpartition("</think>")[2].strip()
    if re.search(_MARKUP, re.sub(_QUOTED, "", re.sub(_FENCE, "", text))):
        return True
    # The other forms are also what an honest answer would quote. They count only where a call would stand: at the
    # end, and not introduced as an example.
    fences = list(re.finditer(_FENCE, text))
    if fences and fences[-1].end() == len(text):
        lead, code = text[: fences[-1].start()], fences[-1][2].strip()
        called = re.match(_MARKUP, code) or _is_json_call(code, tool_names)
        return bool(called or (not lead and _is_python(code, tool_names))) and not re.search(_EXPLAINING, lead[-200:])
    starts = [found.end() for found in re.finditer(_JSON_START, text)]
    return _is_python(text, tool_names) or any(
        _is_json_call(text[start:], tool_names) and not re.search(_EXPLAINING, text[:start][-200:])
        for start in starts[:_MOST_CANDIDATES]
    )


def final_answer(reply: Reply, tool_names: Collection[str]) -> str | None:
    """The answer, where the reply's only call is to a made-up tool for giving one."""
    if reply.cut or len(reply.calls) != 1:
        return None
    call = reply.calls[0]
    arguments = arguments_of(call)
    name = re.sub(r"[\s_-]", "", call.name.lower().removeprefix("functions."))
    if call.name in tool_names or not re.fullmatch(_ANSWER_TOOL, name) or arguments is None:
        return None
    named = [arguments[key] for key in _ANSWER_KEYS if arguments.get(key) not in (None, "")]
    answers = named[:1] or [value for value in arguments.values() if isinstance(value, str)]
    text = "\n\n".join(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for value in answers)
    return text.strip() or reply.text.strip() or "Done."


def _is_json_call(text: str, tool_names: Collection[str]) -> bool:
    """Whether the text is calls and nothing else, apart from a closing tag whose opening the server ate."""
    rest = text.removesuffix("</tool_call>").strip()
    for _ in range(_MOST_CANDIDATES if rest else 0):  # so many calls in a row leave no doubt
        try:
            value, end = json.JSONDecoder(strict=False).raw_decode(rest)
            if not _names_tool(value, tool_names):
                return False
        except (ValueError, RecursionError):
            # Broken JSON is a common reason for a server's parser to let a call through as text.
            opening = re.match(r'\[?\s*\{\s*"name":\s*"([\w.-]+)",\s*"arguments":', rest)
            return opening is not None and opening[1] in tool_names
        if not (rest := rest[end:].lstrip(" \t\r\n,;")):
            break
    return bool(text)


def _names_tool(value: Any, tool_names: Collection[str]) -> bool:
    match value:
        case [inner, *_] | {"tool_calls": inner} | {"tool_call": inner} | {"function": dict(inner)}:
            return _names_tool(inner, tool_names)
        case dict() if "description" not in value:  # with one, it is a tool's definition
            names = (str(value.get(key)).removeprefix("functions.") for key in _NAME_KEYS)
            return any(name in tool_names for name in names) and any(key in value for key in _ARGUMENT_KEYS)
    return False


def _is_python(text: str, tool_names: Collection[str]) -> bool:
    call = re.match(r"\[?(?:functions\.)?(\w+)\(", text)
    if call is None or call[1] not in tool_names:
        return False
    import ast

    try:
        with warnings.catch_warnings(action="ignore"):  # about escapes in its strings
            return all(isinstance(statement, ast.Expr) for statement in ast.parse(text).body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
