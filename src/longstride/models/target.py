"""From PROVIDER/NAME and an optional base URL to the model and the address that are meant."""

import re
from collections.abc import Mapping
from urllib.parse import SplitResult, urlsplit

from msgspec import Struct

from longstride.errors import UsageError
from longstride.models.providers import PROVIDERS, Provider
from longstride.text import inert

_OLLAMA_PORT = 11434
# What people write in place of a provider's name, or where a model's own name starts.
_ALSO_KNOWN_AS = {
    "alibaba": "qwen",
    "claude": "anthropic",
    "dashscope": "qwen",
    "google": "gemini",
    "gpt": "openai",
    "llamacpp": "compatible",
    "lmstudio": "compatible",
    "moonshot": "kimi",
    "vllm": "compatible",
    "zai": "glm",
    "zhipu": "glm",
}


class Target(Struct, frozen=True):
    provider: Provider
    name: str
    base: SplitResult

    @property
    def model(self) -> str:
        return f"{self.provider.name}/{self.name}"

    @property
    def address(self) -> str:
        """For messages: without the query, which may hold a secret."""
        return self.base._replace(query="").geturl()

    def url(self, path: str) -> str:
        return self.base._replace(path=self.base.path + path).geturl()

    def root_url(self, path: str) -> str:
        """For a server's own API, which lies beside `/v1`."""
        return self.base._replace(path=self.base.path.removesuffix("/v1") + path).geturl()


def resolve(model: str, base_url: str | None, environ: Mapping[str, str]) -> Target:
    prefix, _, name = model.strip().partition("/")
    provider = PROVIDERS.get(prefix.lower())
    if provider is None or not name:
        raise UsageError(_misnamed(prefix, name))
    if not name.isprintable():
        raise UsageError(f"The model's name {name!r} holds a control character. Check --model.")
    return Target(provider, name, base_of(provider, base_url, environ))


def base_of(provider: Provider, base_url: str | None, environ: Mapping[str, str]) -> SplitResult:
    source, url = "--base-url", base_url
    if not url and provider.url_variable and (url := environ.get(provider.url_variable, "").strip()):
        source = provider.url_variable
    url = url or provider.base_url
    if not url:
        other = f" or set {provider.url_variable}" if provider.url_variable else ", such as http://127.0.0.1:8080/v1"
        raise UsageError(f"{provider.name}/ needs the server's address. Pass --base-url{other}.")
    base = _ollama_host(url) if source == "OLLAMA_HOST" else _parsed(url, source)
    path = base.path.rstrip("/")
    if provider.wire == "messages":
        path = path.removesuffix("/v1")
    elif provider.name == "azure" and path in ("", "/openai"):
        path = "/openai/v1"
    elif provider.name == "ollama" and not path.endswith("/v1"):
        path += "/v1"
    return base._replace(path=path, fragment="")


def _ollama_host(value: str) -> SplitResult:
    """Ollama's own reading: the scheme, host and port are optional, and a listen-everywhere address means here."""
    if value == "ollama.com":  # its hosted service, which must not get the key over plain HTTP
        value = f"https://{value}"
    if "://" in value:
        base = _parsed(value, "OLLAMA_HOST")
    else:
        base = _parsed(f"http://{'127.0.0.1' if value.startswith(':') else ''}{value}", "OLLAMA_HOST")
        base = base if base.port else base._replace(netloc=f"{base.netloc}:{_OLLAMA_PORT}")
    return base._replace(netloc=re.sub(r"^(0\.0\.0\.0|\[::\])(?=:|$)", "127.0.0.1", base.netloc))


def _parsed(url: str, source: str) -> SplitResult:
    if re.match(r"([^/]*//)?[^/]*@", url):
        raise UsageError(f"{source} must not hold a user or password. Put the key in the provider's key variable.")
    url = url.strip()
    try:
        base = urlsplit(url)
        host = (base.hostname or "").encode("idna")
        if base.scheme in ("http", "https") and host and base.port != 0 and url.isprintable() and " " not in url:
            return base
    except ValueError:
        pass
    shown = url.partition("?")[0]
    raise UsageError(f"{source} is not an http or https URL: {shown!r}. One looks like http://127.0.0.1:8080/v1.")


def _misnamed(prefix: str, name: str) -> str:
    from difflib import get_close_matches

    known = {**{provider: provider for provider in PROVIDERS}, **_ALSO_KNOWN_AS}
    close = [word for word in known if prefix.lower().startswith(word)] or get_close_matches(prefix.lower(), known, 1)
    guess = ""
    if close:
        provider = PROVIDERS[known[close[0]]]
        meant = name or (prefix if prefix.lower() not in known else provider.default_model or "NAME")
        guess = f" Did you mean {provider.name}/{meant}?"
    problem = f"There is no provider {prefix!r}." if name else f"The model {prefix!r} is not of the form PROVIDER/NAME."
    return inert(f"{problem}{guess} The providers are {', '.join(PROVIDERS)}.")
