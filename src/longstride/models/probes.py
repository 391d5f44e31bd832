"""Side questions to a server: which models it has, and how large a window."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from longstride.models.connection import Connection
from longstride.models.providers import WindowSource

# vLLM, OpenRouter and Kimi, Groq, Mistral.
_WINDOW_FIELDS = ("max_model_len", "context_length", "context_window", "max_context_length")
_MOST_MODELS = 50


async def ollama_model_with_tools(connection: Connection) -> tuple[bool, str | None]:
    """Whether Ollama runs, and its newest model that supports tools and stays on this machine."""
    url = connection.target.root_url
    listing = await connection.ask(url("/api/tags"), {})
    for entry in _entries(listing, "models")[:_MOST_MODELS]:
        if isinstance(name := entry.get("name"), str) and not entry.get("remote_host"):
            match await connection.ask(url("/api/show"), {}, {"model": name}):
                case {"capabilities": [*capabilities]} if "tools" in capabilities:
                    return True, name
    return isinstance(listing, dict) and "models" in listing, None


async def served_window(
    connection: Connection, source: WindowSource, headers: Mapping[str, str], *, load_seconds: float = 0
) -> int | None:
    """With `load_seconds`, an Ollama that cannot tell until it has loaded the model is given that long to do so."""
    target = connection.target
    told: list[Any] = []
    match source:
        case "listing":
            listing = await connection.ask(target.url("/models"), headers)
            entries = [entry for entry in _entries(listing, "data") if entry.get("id") == target.name]
            told = [entry.get(name) for entry in entries for name in _WINDOW_FIELDS]
        case "anthropic":
            match await connection.ask(target.url(f"/v1/models/{quote(target.name, safe='')}"), headers):
                case {"max_input_tokens": tokens}:
                    told = [tokens]
        case "llama.cpp":
            match await connection.ask(target.root_url("/props"), headers):
                case {"default_generation_settings": {"n_ctx": tokens}}:
                    told = [tokens]
        case "ollama":
            told = await _ollama_window(connection, headers, load_seconds)
    return next((tokens for tokens in told if isinstance(tokens, int) and tokens > 0), None)


async def _ollama_window(connection: Connection, headers: Mapping[str, str], load_seconds: float) -> list[Any]:
    """The window that the model was loaded with, which is often far below the one that it was trained with."""
    url, name = connection.target.root_url, connection.target.name
    running = await connection.ask(url("/api/ps"), headers)
    for entry in _entries(running, "models"):
        if str(entry.get("name")).lower() in (name.lower(), f"{name.lower()}:latest"):
            return [entry.get("context_length")]
    # A request with no prompt only loads the model, which the request that follows would have to do anyway.
    if running and load_seconds and await connection.ask(url("/api/generate"), headers, {"model": name}, load_seconds):
        return await _ollama_window(connection, headers, 0)
    match running and await connection.ask(url("/api/show"), headers, {"model": name}):
        case {"parameters": str(parameters)}:
            return [int(tokens) for tokens in re.findall(r"^num_ctx\s+(\d{1,9})$", parameters, re.MULTILINE)]
    return []


def _entries(document: Any, name: str) -> list[dict[str, Any]]:
    entries = document.get(name) if isinstance(document, dict) else None
    return [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []
