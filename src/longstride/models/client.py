"""One model: a prompt goes in, and a reply that is safe to store and send back comes out."""

import asyncio
import copy
import re
from collections.abc import Callable, Collection, Mapping

from msgspec import Struct, field, structs

from longstride.journal.records import Reply
from longstride.models.choice import Choice
from longstride.models.connection import Connection
from longstride.models.conversation import Prompt, UserMessage
from longstride.models.draft import EMPTY, Draft, Tokens, finish
from longstride.models.faults import Cause, Fault
from longstride.models.history import History
from longstride.models.keys import Key
from longstride.models.prices import Listing, listing
from longstride.models.probes import served_window
from longstride.models.quirks import Json, quirks_of, state_is_bound
from longstride.models.retries import delay, explained, more_room
from longstride.models.target import resolve
from longstride.models.wires import wire_named
from longstride.settings import Effort

DEFAULT_WINDOW = 128_000
_FITS_ANY, _FITS_ANY_HOSTED = 2000, 24_000
_NUDGE = UserMessage("Your last reply was empty. Go on with the work, or give your final answer.")

# A request works without these, so one that a server objects to is left out from then on.
_OPTIONAL_FIELDS = {
    "stream_options": r"stream_options|include_usage",
    "cache_control": r"cache_control",
    "prompt_cache_key": r"prompt_cache_key",
    "session_id": r"session_id",
    "parallel_tool_calls": r"parallel_tool_calls",
    "reasoning.summary": r"reasoning.summar",
    "include": r"['`\"]include\b|(?i:encrypted.content)",
    "tool_stream": r"tool_stream",
    "tool_choice": r"tool_choice",
}


class _Known(Struct):
    """What has been found out about the model and its server, in any conversation."""

    window: int | None = None
    cuts_silently: bool = False
    left_out: set[str] = field(default_factory=set)
    ever_answered: bool = False
    listing: "asyncio.Future[Listing | None] | None" = None


class Model:
    def __init__(
        self,
        choice: Choice,
        *,
        environ: Mapping[str, str],
        effort: Effort | None = None,
        key_command: str | None = None,
        context_window: int | None = None,
        images: bool | None = None,
        stall_seconds: float = 300,
        retries: int = 6,
    ) -> None:
        self._target = target = resolve(choice.model, choice.base_url, environ)
        self._key = Key(target.provider, environ, key_command)
        quirks = quirks_of(target.model)
        self._wire = wire_named(target.provider.wire)(quirks)
        self._model_fields = quirks.fields | quirks.effort_fields(effort)
        self._history = History(self._wire, target.model, images=quirks.images if images is None else images)
        self._connection = Connection(target, environ)
        self._given_window, self._stall_seconds, self._retries = context_window, stall_seconds, retries
        self.name, self.more_room = target.model, more_room(target)
        self._known, self._lent = _Known(), False

    def sibling(self) -> "Model":
        """For another conversation, on the same connections."""
        other = copy.copy(self)
        other._history, other._lent = History(self._wire, self.name, images=self.takes_images), True
        return other

    @property
    def secrets(self) -> tuple[str, ...]:
        """Every provider key in the environment, and those that `key_command` has printed so far."""
        return self._key.secrets

    @property
    def cuts_silently(self) -> bool:
        """Its server drops what does not fit. Known once the window is."""
        return self._known.cuts_silently

    @property
    def takes_images(self) -> bool:
        return self._history.images

    def priced(self) -> bool:
        """Whether replies will have a cost. The first call may take half a second."""
        provider = self._target.provider
        return provider.reports_cost or listing(provider.price_list, self._target.name) is not None

    async def window(self, *, load: bool = False) -> int:
        """`load` lets a local server load the model, if it cannot tell before."""
        provider = self._target.provider
        if self._known.window:
            return self._known.window
        window = self._given_window
        if not window and (listed := await self._listed()):
            window = listed.window
        for source in provider.window_sources:
            # Ollama keeps to its own window, whatever the user says.
            if not window or provider.name == "ollama":
                seconds = self._stall_seconds * load
                if served := await served_window(self._connection, source, await self._headers(), load_seconds=seconds):
                    window, self._known.cuts_silently = min(served, window or served), source == "ollama"
        if self._known.ever_answered:  # until then a local server may not have loaded the model, and cannot tell
            self._known.window = window or DEFAULT_WINDOW
        return window or DEFAULT_WINDOW

    async def window_for(self, tokens: int, *, answered_before: bool) -> int | None:
        """`None` if finding out would delay a request that is all but sure to fit, or to be refused in plain words."""
        provider = self._target.provider
        if not (self._known.window or self._given_window or provider.name == "ollama"):
            slow = provider.price_list and not self._known.ever_answered
            if tokens < _FITS_ANY or (slow and (answered_before or tokens < _FITS_ANY_HOSTED)):
                return None
        return await self.window(load=True)

    async def aclose(self) -> None:
        if not self._lent:
            await self._connection.aclose()

    async def reply(
        self,
        prompt: Prompt,
        *,
        on_text: Callable[[str], None],
        on_retry: Callable[[str], None],
        on_thought: Callable[[str], None] = lambda _: None,
    ) -> Reply:
        """After each notice to `on_retry`, the text starts afresh. It is "" for a reply that begins with no text.

        Raises `ModelError`.
        """
        failures, wasted, key_command = 0, 0.0, self._key.command
        asked, empties = prompt, 0
        while True:
            cost = None
            try:
                draft = await self._attempt(asked, on_text, on_thought)
                cost = await self._cost(draft.tokens)
                billed, used = cost and cost + wasted, self._history.call_ids  # attempts that came to nothing too
                # A model that wants a tool and may call none says nothing, however often it is asked.
                reply = finish(draft, self.name, billed, used, may_be_empty=not prompt.may_call)
            except Fault as fault:
                wasted += cost or 0
                # Once may be the server's fault. Twice, the model takes its turn to be over, and will again.
                if (empties := empties + (fault.summary == EMPTY)) > 1:
                    asked = structs.replace(prompt, messages=[*prompt.messages, _NUDGE])
                if fault.cause is Cause.KEY and key_command:
                    await self._key.fetch(key_command)
                    key_command = None
                    on_retry(f"{fault.summary}; trying again with a fresh key")
                elif dropped := self._drop_cause(fault, prompt):
                    on_retry(f"{fault.summary}; trying again without {dropped}")
                else:
                    failures += 1
                    seconds = delay(fault, failures, self._retries, ever_answered=self._known.ever_answered)
                    if seconds is None:
                        raise explained(fault, self._target, self._key, failures) from None
                    on_retry(f"{fault.summary}; trying again in {seconds:.0f} s")
                    await asyncio.sleep(seconds)
            else:
                self._known.ever_answered = True
                # The nudge is not kept, so reasoning that is signed together with it could not go back.
                void = asked is not prompt and state_is_bound(self.name)
                return structs.replace(reply, state=None) if void else reply

    async def _attempt(
        self, prompt: Prompt, on_text: Callable[[str], None], on_thought: Callable[[str], None]
    ) -> Draft:
        headers = await self._headers()
        body = self._history.request(prompt, self._fields(prompt))
        text_bytes = len(body) - self._history.image_bytes
        reader = self._wire.reader()
        reader.on_thought = on_thought
        draft = await self._connection.attempt(
            self._target.url(self._wire.path),
            headers,
            body,
            reader,
            stall_seconds=self._stall_seconds,
            on_open=self._listed,
            on_text=on_text,
        )
        await self._refuse_if_cut_silently(text_bytes, draft.tokens.input)
        return draft

    async def _headers(self) -> dict[str, str]:
        return self._wire.headers | await self._key.headers()

    def _fields(self, prompt: Prompt) -> Json:
        fields = {"model": self._target.name, "stream": True} | self._wire.fields(prompt) | self._model_fields
        if prompt.tools and not prompt.may_call:
            fields["tool_choice"] = self._wire.no_tool
        if name := self._target.provider.cache_key_field:
            fields[name] = prompt.cache_key
        return _without(fields, self._known.left_out)

    def _drop_cause(self, fault: Fault, prompt: Prompt) -> str | None:
        """Leaves out what the server objects to, if the work can go on without it, and names it."""
        if fault.cause is Cause.STATE and self._history.drop_state(prompt):
            return "the earlier reasoning"
        if fault.cause is Cause.REJECTED:
            fields = self._fields(prompt)
            for name, wording in _OPTIONAL_FIELDS.items():
                if re.search(wording, fault.said) and _without(fields, [name]) != fields:
                    self._known.left_out.add(name)
                    return name
        # Some servers refuse an image without saying so.
        if fault.cause in (Cause.IMAGE, Cause.REJECTED) and self._history.drop_images():
            return "images"
        return None

    async def _refuse_if_cut_silently(self, sent_bytes: int, read_tokens: int | None) -> None:
        """Ollama drops what does not fit, the task included, and answers as if all were well."""
        if "ollama" in self._target.provider.window_sources and read_tokens and sent_bytes > 6 * read_tokens:
            window = await served_window(self._connection, "ollama", await self._headers())
            if window and sent_bytes > 4 * window:
                read = f"the server read only {read_tokens:,} of about {sent_bytes // 4:,} tokens"
                fault = Fault(Cause.OVERFLOW, f"{read}, as its window is {window:,}")
                fault.window = window
                raise fault

    def _listed(self) -> asyncio.Future[Listing | None]:
        """Starts in a thread while the first reply streams, so that neither start-up nor the reply waits for it."""
        if self._known.listing is None:
            loop, price_list = asyncio.get_running_loop(), self._target.provider.price_list
            self._known.listing = loop.run_in_executor(None, listing, price_list, self._target.name)
        return asyncio.shield(self._known.listing)

    async def _cost(self, tokens: Tokens) -> float | None:
        if tokens.cost is not None:
            return tokens.cost
        listed = await self._listed()
        return listed.cost(tokens) if listed else None


def _without(fields: Json, names: Collection[str], within: str = "") -> Json:
    """Nor those that are empty. A dotted name is of a field within another."""
    kept = {
        name: _without(value, names, f"{within}{name}.") if isinstance(value, dict) else value
        for name, value in fields.items()
        if within + name not in names
    }
    return {name: value for name, value in kept.items() if value not in ("", [], {})}
