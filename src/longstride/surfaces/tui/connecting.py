"""Choosing a model, and setting one up: its provider, its key, a real try, and the user's settings."""

import os
from typing import TYPE_CHECKING

from longstride.errors import StrideError, UsageError
from longstride.journal import events as ev
from longstride.models import keystore
from longstride.models.choice import Choice, choose
from longstride.models.client import Model
from longstride.models.conversation import Prompt, UserMessage
from longstride.models.keys import NoKey
from longstride.models.providers import PROVIDERS, Provider
from longstride.surfaces.tui.menu import Option, Question, Typed
from longstride.workspace.files import replace_file

if TYPE_CHECKING:
    from longstride.surfaces.tui.desk import Desk

_ABOUT = {
    "ollama": "a model on this machine; it needs no key",
    "compatible": "any Chat Completions server: llama.cpp, vLLM, LM Studio",
    "azure": "OpenAI's models, at your own endpoint",
}


class _Left(Exception):
    """The user pressed Escape."""


async def welcome(desk: "Desk") -> None:
    """When there is no model, or it has no key."""
    await login(desk, desk.sitting.settings.model or "")


async def switch(desk: "Desk", arguments: str) -> None:
    addresses = _used(desk)
    if not arguments:
        ready = [it for it in PROVIDERS.values() if it.default_model and _has_key(it)]
        models = dict.fromkeys([*addresses, *(f"{it.name}/{it.default_model}" for it in ready)])
        options = [Option(it, it, "in use" * (it == desk.sitting.settings.model)) for it in models]
        options.append(Option("", "Set up another provider…"))
        said = await desk.app.ask(Question("Which model?", options, typed="Or type PROVIDER/NAME", narrows=True))
        if not said:
            return None if said is None else await login(desk, "")
        arguments = said
    model, _, base_url = arguments.partition(" ")
    provider = model.lower().partition("/")[0]
    known = addresses.get(model) or next((url for it, url in addresses.items() if it.startswith(f"{provider}/")), None)
    choice = await choose(model, base_url.strip() or known or os.environ.get("STRIDE_BASE_URL"), os.environ)
    settings = desk.sitting.settings
    key_command = settings.key_command if (settings.model or "").startswith(f"{provider}/") else None
    try:
        await Model(choice, environ=os.environ, key_command=key_command).aclose()
    except NoKey:
        return await _set_up(desk, PROVIDERS[provider], choice, as_default=False)
    _use(desk, choice)
    return desk.note(f"The next turn uses {choice.model}.")


async def login(desk: "Desk", arguments: str) -> None:
    name, _, model = arguments.partition("/")
    if not (provider := PROVIDERS.get(name.lower())):
        options = [Option(it.name, it.name, _ABOUT.get(it.name) or it.default_model or "") for it in PROVIDERS.values()]
        title = "No model is set up yet. " * (not desk.sitting.settings.model) + "Which provider?"
        if not (picked := await desk.app.ask(Question(title, options, narrows=True))):
            return desk.note("Nothing was set up. /login starts again.")
        provider, model = PROVIDERS[picked], ""
    given = Choice(f"{provider.name}/{model}", desk.sitting.settings.base_url) if model else None
    return await _set_up(desk, provider, given, as_default=given is None)


async def logout(desk: "Desk", arguments: str) -> None:
    if not (names := list(keystore.listed(os.environ))):
        raise UsageError("No key is stored. A key in an environment variable is yours to unset.")
    options = [Option(name, name) for name in names]
    if (
        name := arguments.lower()
        if arguments.lower() in names
        else await desk.app.ask(Question("Forget which key?", options, narrows=True))
    ):
        keystore.forget(name, os.environ)
        desk.note(f"The key for {name}/ is no longer stored.")


async def _set_up(desk: "Desk", provider: Provider, given: Choice | None, *, as_default: bool) -> None:
    """Nothing is saved until a request has worked. After one that fails, each answer is offered again."""
    variable = provider.key_variables[0]
    from_environment = any(os.environ.get(name, "").strip() for name in provider.key_variables)
    name = given.model.partition("/")[2] if given else provider.default_model or ""
    base_url, key, failed = (given and given.base_url) or "", "", False
    needs_address = provider.key_optional or not provider.base_url
    try:
        while True:
            if (needs_address and not given) or failed:
                usual = os.environ.get(provider.url_variable or "") or provider.base_url
                typed = f"Enter takes {usual}" if usual else "Such as http://127.0.0.1:8080/v1"
                base_url = await _asked(desk, Question("The server's address", typed=typed, initial=base_url))
            if not from_environment and provider.name != "ollama":
                typed = "Enter keeps the last one" if key or _has_key(provider) else "Paste it; it stays hidden"
                title = f"Your key for {provider.name}" + ", if it needs one" * provider.key_optional
                key = await _asked(desk, Question(title, typed=typed, secret=True)) or key
            if not given or failed:
                name = await _asked(desk, Question("The model's name", typed="As the provider spells it", initial=name))
            try:
                choice = await choose(f"{provider.name}/{name.removeprefix(f'{provider.name}/')}", base_url, os.environ)
                await _try(desk, choice, {**os.environ, **({variable: key} if key else {})})
                break
            except StrideError as error:
                failed = True
                desk.note(str(error).replace(variable, variable if from_environment else "the key"), "red")
    except _Left:
        return desk.note("Nothing was set up. /login starts again.")
    told = [f"{choice.model} answers."]
    if key:
        told.append(f"Its key is in {keystore.save(provider.name, key, os.environ)}.")
        desk.sitting.reconnect()
    _use(desk, choice, key_command=None)  # it was tried without one
    if as_default:
        _save_default(desk, choice)
        told.append(f"It is now the default, in {desk.journal.home.config}.")
    return desk.note(" ".join(told), "green")


async def _asked(desk: "Desk", question: Question) -> str:
    if not isinstance(said := await desk.app.ask(question), Typed):
        raise _Left
    return str(said)


async def _try(desk: "Desk", choice: Choice, environ: dict[str, str]) -> None:
    desk.note(f"Trying {choice.model}…")
    model = Model(choice, environ=environ, retries=0, stall_seconds=120)
    prompt = Prompt("Answer in one word.", [], [UserMessage("Say OK.")], "set-up", desk.journal.blobs.get)
    try:
        await model.reply(prompt, on_text=lambda _: None, on_retry=lambda _: None)
    finally:
        await model.aclose()


def _use(desk: "Desk", choice: Choice, **also: None) -> None:
    options = {"model": choice.model, "base_url": choice.base_url, **also}
    desk.configure(options)
    desk.options |= options
    desk.window = None


def _save_default(desk: "Desk", choice: Choice) -> None:
    import tomlkit

    path = desk.journal.home.config.resolve()
    document = tomlkit.parse(path.read_text(encoding="utf-8-sig") if path.exists() else "")
    for key in list(document):
        if (spelling := key.lower().replace("-", "_")) == "key_command":  # it would take the place of the new key
            document.add(tomlkit.comment(f"{key} = {tomlkit.string(str(document.pop(key))).as_string()}"))
        elif spelling in ("model", "base_url") and key != "model":
            del document[key]
    document.update({"model": choice.model} | ({"base_url": choice.base_url} if choice.base_url else {}))
    replace_file(path, tomlkit.dumps(document).encode())


def _has_key(provider: Provider) -> bool:
    return provider.name in keystore.listed(os.environ) or any(map(os.environ.get, provider.key_variables))


def _used(desk: "Desk") -> dict[str, str | None]:
    """The address of each model that has been used here, the latest first."""
    addresses: dict[str, str | None] = {}
    earlier = [it.settings for it in desk.recent(ev.RunStarted) if isinstance(it, ev.RunStarted)]
    for settings in (desk.sitting.settings, *earlier):
        if settings.model:
            addresses.setdefault(settings.model, settings.base_url)
    return addresses
