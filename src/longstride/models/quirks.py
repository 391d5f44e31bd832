"""What differs from model to model: effort levels, images, and fields that a request needs."""

import re
from collections.abc import Callable, Mapping
from typing import Any, get_args

from msgspec import Struct, field

from longstride.settings import Effort

Json = dict[str, Any]

EFFORTS: tuple[str, ...] = get_args(Effort)


class Quirks(Struct, frozen=True, kw_only=True):
    efforts: Mapping[str, Json] = field(default_factory=dict)
    """The request fields for each level that the model has."""
    images: bool = False
    fields: Json = field(default_factory=dict)
    """Added to every request."""
    turn_fields: Json = field(default_factory=dict)
    """Stand in for the reasoning that the provider demands on a turn that has none, such as another model's."""
    call_fields: Json = field(default_factory=dict)
    """The same, for such a turn's first call."""

    def effort_fields(self, effort: str | None) -> Json:
        """The fields of the nearest level. A tie goes to the higher, and thinking stays on unless asked off."""
        levels = [level for level in self.efforts if level != "none" or effort == "none"]
        if effort is None or not levels:
            return {}
        wanted = EFFORTS.index(effort)
        return self.efforts[min(levels, key=lambda level: abs(EFFORTS.index(level) - wanted - 0.1))]


def _ladder(fields: Callable[[str], Json]) -> Callable[[str], dict[str, Json]]:
    return lambda levels: {level: fields(level) for level in levels.split()}


_flat = _ladder(lambda level: {"reasoning_effort": level})
_nested = _ladder(lambda level: {"reasoning": {"effort": level}})
_adaptive = _ladder(lambda level: {"thinking": {"type": "adaptive"}, "output_config": {"effort": level}})
# From 4.7 on, Claude streams no thinking unless asked. From 5.5 on, that includes what it says between calls.
_SHOWN = {"thinking": {"type": "adaptive", "display": "summarized"}}
_shown = _ladder(lambda level: _SHOWN | {"output_config": {"effort": level}})

_ALL = " ".join(EFFORTS)
_FROM_LOW = "low medium high xhigh max"
_OFF: dict[str, Json] = {"none": {"thinking": {"type": "disabled"}}}
_OFF_UP_FRONT: dict[str, Json] = {"none": {"thinking": {"type": "between_tools"}}}
_SWITCH = _OFF | {"high": {"thinking": {"type": "enabled"}}}
_BUDGETS = _OFF | {
    level: {"thinking": {"type": "enabled", "budget_tokens": tokens}}
    for level, tokens in {"minimal": 1024, "low": 4000, "medium": 10_000, "high": 20_000, "max": 30_000}.items()
}
_LONG: Json = {"max_tokens": 64_000}
_THINKS = _LONG | _SHOWN
# With thinking off, DeepSeek stops at 8,000 tokens unless told otherwise.
_DEEPSEEK = {"none": _OFF["none"] | _LONG} | _flat("low high max")
# Alibaba's default is one call a reply.
_PARALLEL = {"parallel_tool_calls": True}
_REASONED = {"reasoning_content": " "}
# Google's documented stand-in for a call that Gemini did not make.
_UNSIGNED = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}
# Without `tool_stream` a long call comes in one piece, after a silence that looks like a stall.
_GLM = {"tool_stream": True, "thinking": {"type": "enabled", "clear_thinking": False}}


def _reasoner(levels: str, *, images: bool = True) -> Quirks:
    """OpenAI's models stream nothing while they think, unless they are asked for a summary."""
    summary = {"summary": "auto"}
    efforts = {it: {"reasoning": {"effort": it, **({} if it == "none" else summary)}} for it in levels.split()}
    return Quirks(efforts=efforts, images=images, fields={"reasoning": summary})


# For each provider, the first pattern that matches the start of the name wins. The last is for names unknown to us.
_Rows = dict[str, Quirks]
_CLAUDE: _Rows = {
    r"claude-[a-z]+-4-5": Quirks(efforts=_BUDGETS, images=True, fields=_LONG),
    r"claude-[a-z]+-4-6": Quirks(efforts=_OFF | _adaptive("low medium high max"), images=True, fields=_LONG),
    r"claude-opus-4-[78]": Quirks(efforts=_OFF | _shown(_FROM_LOW), images=True, fields=_LONG),
    r"claude-((opus|sonnet)-5$|haiku-5-5)": Quirks(efforts=_OFF | _shown(_FROM_LOW), images=True, fields=_THINKS),
    r"claude-sonnet-5-5": Quirks(efforts=_OFF_UP_FRONT | _shown(_FROM_LOW), images=True, fields=_THINKS),
    r"claude-[a-z]+-[5-9]": Quirks(efforts=_shown(_FROM_LOW), images=True, fields=_THINKS),
    r"claude-": Quirks(efforts=_BUDGETS, images=True),
    r"": Quirks(efforts=_OFF | _adaptive(_FROM_LOW)),
}
_GPT: _Rows = {
    r"gpt-(4(o|\.1)|[\d.]+-chat)": Quirks(images=True),
    r"o[134](-|$)": _reasoner("low medium high", images=False),
    r"gpt-5-pro": _reasoner("high"),
    r"gpt-5\.[2-5]-pro": _reasoner("medium high xhigh"),
    r"gpt-5(-|$)": _reasoner("minimal low medium high"),
    r"gpt-5\.1": _reasoner("none low medium high"),
    r"gpt-5\.[2-5]": _reasoner("none low medium high xhigh"),
    r"gpt-(5\.6|6-(sol|luna)|6\.1-terra)": _reasoner(f"none {_FROM_LOW}"),
    r"gpt-6": _reasoner(_FROM_LOW),
    r"": Quirks(efforts=_nested(_ALL)),
}
_TABLE: dict[str, _Rows] = {
    "anthropic": _CLAUDE,
    "openai": _GPT,
    "azure": _GPT,
    "gemini": {
        r"gemini-2\.5-flash": Quirks(efforts=_flat("none low medium high"), images=True),
        r"gemini-": Quirks(efforts=_flat("low medium high"), images=True, call_fields=_UNSIGNED),
        r"": Quirks(efforts=_flat(_ALL)),
    },
    "deepseek": {
        r"deepseek-flash": Quirks(efforts=_DEEPSEEK, images=True, turn_fields=_REASONED),
        r"": Quirks(efforts=_DEEPSEEK, turn_fields=_REASONED),
    },
    "openrouter": {
        r"~?anthropic/": Quirks(
            efforts=_nested(_FROM_LOW), images=True, fields={"cache_control": {"type": "ephemeral"}}
        ),
        r"~?(google/gemini-|openai/gpt-[56])": Quirks(efforts=_nested(_ALL), images=True),
        r"": Quirks(efforts=_nested(_ALL)),
    },
    "qwen": {
        r"qwen3\.8-max": Quirks(efforts=_flat("none low medium xhigh"), images=True, fields=_PARALLEL),
        r"qwen3\.8-flash": Quirks(efforts=_flat("none low medium xhigh"), fields=_PARALLEL),
        r"": Quirks(efforts={"none": {"enable_thinking": False}, "high": {"enable_thinking": True}}, fields=_PARALLEL),
    },
    "kimi": {
        r"kimi-k2\.[56]": Quirks(efforts=_SWITCH, images=True, turn_fields=_REASONED),
        r"kimi-k2": Quirks(turn_fields=_REASONED),
        r"kimi-k3": Quirks(efforts=_flat("low high max"), images=True, turn_fields=_REASONED),
        r"": Quirks(efforts=_flat("low high max"), turn_fields=_REASONED),
    },
    "glm": {
        r"glm-5\.2": Quirks(efforts=_flat(_ALL) | _OFF, fields=_GLM),
        r"glm-(4|5(\.1)?(-|$))": Quirks(efforts=_OFF | {"high": {}}, fields=_GLM),
        r"": Quirks(efforts=_flat("low high max"), fields=_GLM),
    },
    "ollama": {r"": Quirks(efforts=_flat("none low medium high"))},
    "compatible": {r"": Quirks(efforts=_flat(_ALL))},
}


def state_is_bound(model: str) -> bool:
    """Whether its reasoning is signed together with all that came before it, so that an edit of that voids it."""
    return bool(re.search(r"claude-[a-z]+-[5-9]", model.lower()))


def quirks_of(model: str) -> Quirks:
    provider, _, name = model.lower().partition("/")
    return next(quirks for pattern, quirks in _TABLE[provider].items() if re.match(pattern, name))
