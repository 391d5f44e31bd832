"""Where each provider lives and how it is spoken to. What differs from model to model is in `quirks.py`."""

from typing import Literal, NamedTuple

WireName = Literal["chat", "responses", "messages"]
WindowSource = Literal["listing", "llama.cpp", "ollama", "anthropic"]


class Provider(NamedTuple):
    name: str
    key_variables: tuple[str, ...]
    wire: WireName = "chat"
    base_url: str | None = None
    url_variable: str | None = None
    """Overrides `base_url`. A key that is meant for a gateway must not go to the vendor."""
    key_optional: bool = False
    key_header: str = "Authorization"
    default_model: str | None = None
    """Taken when no model is set and this provider's key is found."""
    price_list: str | None = None
    """Its name in genai-prices."""
    reports_cost: bool = False
    cache_key_field: str | None = None
    """Names the conversation in a request, so that it reaches the machine that has its prefix."""
    window_sources: tuple[WindowSource, ...] = ("listing",)
    """How to ask the server for a window that the price list lacks."""


# In order of preference, for when several keys are set.
_TABLE = (
    Provider(
        name="anthropic",
        wire="messages",
        base_url="https://api.anthropic.com",
        url_variable="ANTHROPIC_BASE_URL",
        key_variables=("ANTHROPIC_API_KEY",),
        key_header="x-api-key",
        default_model="claude-opus-5-5",
        price_list="anthropic",
        window_sources=("anthropic",),
    ),
    Provider(
        name="openai",
        wire="responses",
        base_url="https://api.openai.com/v1",
        url_variable="OPENAI_BASE_URL",
        key_variables=("OPENAI_API_KEY",),
        default_model="gpt-6.2-sol",
        price_list="openai",
        cache_key_field="prompt_cache_key",
    ),
    Provider(
        name="gemini",
        base_url="https://generativelanguage.googleapis.com/v1beta/openai",
        key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        default_model="gemini-3.8-flash",
        price_list="google",
    ),
    Provider(
        name="deepseek",
        base_url="https://api.deepseek.com",
        key_variables=("DEEPSEEK_API_KEY",),
        default_model="deepseek-flash",
        price_list="deepseek",
    ),
    Provider(
        name="openrouter",
        base_url="https://openrouter.ai/api/v1",
        key_variables=("OPENROUTER_API_KEY",),
        default_model="anthropic/claude-sonnet-5.5",
        price_list="openrouter",
        reports_cost=True,
        cache_key_field="session_id",
    ),
    Provider(
        name="qwen",
        base_url="https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        url_variable="DASHSCOPE_COMPATIBLE_BASE_URL",
        key_variables=("DASHSCOPE_API_KEY",),
        default_model="qwen3.8-max",
    ),
    Provider(
        name="kimi",
        base_url="https://api.moonshot.ai/v1",
        url_variable="KIMI_BASE_URL",
        key_variables=("MOONSHOT_API_KEY", "KIMI_API_KEY"),
        default_model="kimi-k3",
        price_list="moonshotai",
        cache_key_field="prompt_cache_key",
    ),
    Provider(
        name="glm",
        base_url="https://api.z.ai/api/paas/v4",
        url_variable="ZAI_BASE_URL",
        key_variables=("ZAI_API_KEY", "ZHIPUAI_API_KEY"),
        default_model="glm-5.3",
        price_list="zai",
    ),
    Provider(
        name="azure",
        wire="responses",
        url_variable="AZURE_OPENAI_ENDPOINT",
        key_variables=("AZURE_OPENAI_API_KEY",),
        key_header="api-key",
        price_list="azure",
        cache_key_field="prompt_cache_key",
        window_sources=(),
    ),
    Provider(
        name="ollama",
        base_url="http://127.0.0.1:11434/v1",
        url_variable="OLLAMA_HOST",
        key_variables=("OLLAMA_API_KEY",),
        key_optional=True,
        window_sources=("ollama",),
    ),
    Provider(
        name="compatible",
        key_variables=("STRIDE_API_KEY",),
        key_optional=True,
        window_sources=("listing", "llama.cpp", "ollama"),
    ),
)

PROVIDERS = {provider.name: provider for provider in _TABLE}

# Other clients of the same providers read these, so a user may well have them set.
_UNREAD_KEY_VARIABLES = (
    "ANTHROPIC_AUTH_TOKEN",
    "AZURE_API_KEY",
    "AZURE_OPENAI_AD_TOKEN",
    "GLM_API_KEY",
    "GOOGLE_GENERATIVE_AI_API_KEY",
    "OPENAI_ADMIN_KEY",
    "QWEN_API_KEY",
    "ZHIPU_API_KEY",
)
KEY_VARIABLES = frozenset(name for provider in _TABLE for name in provider.key_variables).union(_UNREAD_KEY_VARIABLES)
