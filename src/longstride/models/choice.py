"""Which model to use: the one that was named, else one that is at hand."""

from collections.abc import Mapping

from msgspec import Struct

from longstride.errors import UsageError
from longstride.models import agents, keystore
from longstride.models.providers import PROVIDERS
from longstride.models.target import Target, base_of, resolve


class Choice(Struct, frozen=True):
    model: str
    """PROVIDER/NAME."""
    base_url: str | None = None
    note: str | None = None
    """Why this model, when the user named none."""


class NoModel(UsageError):
    """No model was named and none is at hand."""


async def choose(model: str | None, base_url: str | None, environ: Mapping[str, str]) -> Choice:
    if model:
        return Choice(resolve(model, base_url, environ).model, base_url or None)
    if base_url:
        # Guessing would send some provider's key to this address, or the user's code to some provider.
        raise NoModel(
            "A base URL is set, but no model.\n"
            "For a Chat Completions server, pass --model compatible/NAME.\n"
            "For the Responses or Messages API, pass --model openai/NAME or --model anthropic/NAME."
        )
    for provider in PROVIDERS.values():
        variable = next((name for name in provider.key_variables if environ.get(name, "").strip()), None)
        if variable and provider.default_model:
            return _chosen(f"{provider.name}/{provider.default_model}", f"{variable} is set")
    for name in keystore.listed(environ):
        if name in PROVIDERS and PROVIDERS[name].default_model:
            return _chosen(f"{name}/{PROVIDERS[name].default_model}", "its key is stored")
    return await _local(environ)


async def _local(environ: Mapping[str, str]) -> Choice:
    from longstride.models.connection import Connection
    from longstride.models.probes import ollama_model_with_tools

    ollama = Target(PROVIDERS["ollama"], "", base_of(PROVIDERS["ollama"], None, environ))
    connection = Connection(ollama, environ)
    try:
        running, name = await ollama_model_with_tools(connection)
    finally:
        await connection.aclose()
    if name:
        return _chosen(f"ollama/{name}", f"Ollama is running at {ollama.base.netloc}")
    local = "Ollama is running but has no model that supports tools" if running else "install and start Ollama"
    raise NoModel(
        "No model is set, and none was found. Run `stride` to set one up, pass --model PROVIDER/NAME, or:\n"
        "  Hosted: set a key, such as ANTHROPIC_API_KEY, OPENAI_API_KEY, GEMINI_API_KEY or OPENROUTER_API_KEY.\n"
        f"  Local: {local}; get a model with `ollama pull qwen3-coder`."
        f"{agents.offer(environ)}"
    )


def _chosen(model: str, reason: str) -> Choice:
    return Choice(model, None, f"Using {model}, since {reason}. Choose another with --model.")
