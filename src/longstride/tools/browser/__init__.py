"""The browser's tools. What they work with is imported when one is called."""

from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta

from longstride.journal.records import Observation
from longstride.policy.permissions import Action
from longstride.tools.registry import Context, Reach, Tool, ToolError, register

if TYPE_CHECKING:
    from longstride.tools.browser.steps import Browser

Seconds = Annotated[float, Meta(gt=0, le=300)]
Pixels = Annotated[int, Meta(ge=100, le=2000)]
Words = Annotated[str, Meta(max_length=100_000)]


def _browser(context: Context) -> "Browser":
    from longstride.tools.browser.steps import Browser

    return context.kit.get(Browser, Browser)


@register(Reach.COMMAND, rare=True, name="browser_open")
class Open(Tool):
    """Load a URL (localhost is your sandbox) or an HTML file's path, and get its snapshot. `hosts` asks for further
    hosts that the page needs."""

    url: Annotated[str, Meta(max_length=4096)]
    hosts: Annotated[tuple[str, ...], Meta(max_length=20)] = ()
    width: Pixels = 1280
    height: Pixels = 720
    seconds: Seconds = 30

    def action(self, context: Context) -> Action:
        return _browser(context).visiting(context, self.url, self.hosts)

    async def run(self, context: Context) -> Observation:
        return await _browser(context).open(context, self.url, self.hosts, (self.width, self.height), self.seconds)


@register(Reach.READ, rare=True, name="browser_snapshot")
class Snapshot(Tool):
    """The page's text and controls, each control with a `ref` like [c4]."""

    async def run(self, context: Context) -> Observation:
        return await _browser(context).snapshot(context)


class _Aimed(Tool):
    """At one element of the page, which is found before the policy is asked, and again before the step."""

    def step(self) -> dict[str, str]:
        raise NotImplementedError

    def target(self) -> tuple[str, str]:
        raise NotImplementedError

    async def prepare(self, context: Context) -> None:
        await _browser(context).aim(context, *self.target(), self.step())

    def action(self, context: Context) -> Action:
        return _browser(context).operating(context, self.step())

    async def run(self, context: Context) -> Observation:
        return await _browser(context).act(context, self.step())


@register(Reach.COMMAND, rare=True, name="browser_click")
class Click(_Aimed):
    """Click the element `ref`, or the only one with this exact `label` or text, and get what changed. A confirm or
    prompt is dismissed, unless you `accept` it (with `answer`)."""

    ref: str = ""
    label: Words = ""
    how: Literal["click", "double", "right", "hover"] = "click"
    accept: bool = False
    answer: Words = ""

    def step(self) -> dict[str, str]:
        return {"how": self.how} | ({"answer": self.answer} if self.accept else {})

    def target(self) -> tuple[str, str]:
        if not (self.ref or self.label):
            raise ToolError("Give `ref` or `label`.")
        return self.ref, self.label


@register(Reach.COMMAND, rare=True, name="browser_fill")
class Fill(_Aimed):
    """Set a form field (`ref` or `label`) to `value`: text, a select's option, or true or false for a check box.
    Then, or alone, press `key`, like Enter or Control+a."""

    ref: str = ""
    value: Words | bool | int | float | None = None
    label: Words = ""
    key: Annotated[str, Meta(max_length=60)] = ""

    def step(self) -> dict[str, str]:
        value = str(self.value).lower() if isinstance(self.value, bool) else str(self.value)
        return {"how": "fill", "key": self.key} | ({} if self.value is None else {"value": value})

    def target(self) -> tuple[str, str]:
        if not (self.key if self.value is None else self.ref or self.label):
            raise ToolError("Give `value` with `ref` or `label`, or give `key`.")
        return self.ref, self.label


@register(Reach.READ, rare=True, name="browser_wait")
class Wait(Tool):
    """Wait up to `seconds` until the page shows `text`, or with `gone` no longer does."""

    text: Annotated[str, Meta(min_length=1, max_length=1000)]
    gone: bool = False
    seconds: Seconds = 30

    async def run(self, context: Context) -> Observation:
        return await _browser(context).wait(context, self.text, self.seconds, gone=self.gone)


@register(Reach.READ, rare=True, name="browser_console")
class Console(Tool):
    """The page's new errors, warnings and failed requests; with `all`, its other logs too."""

    all: bool = False

    async def run(self, context: Context) -> Observation:
        return await _browser(context).console(context, everything=self.all)


@register(Reach.READ, rare=True, name="browser_screenshot")
class Screenshot(Tool):
    """An image of the window, of the element `ref`, or of the page from pixel `top` down."""

    ref: str = ""
    top: Annotated[int, Meta(ge=0)] | None = None

    async def run(self, context: Context) -> Observation:
        return await _browser(context).screenshot(context, self.ref, self.top)


@register(Reach.COMMAND, rare=True, name="browser_submit")
class Submit(Tool):
    """Ask the user to let the held request `id` be sent. With their profile, every form is held."""

    id: Annotated[str, Meta(pattern=r"^s[0-9a-f]{6}\Z")]

    @classmethod
    def fits(cls, context: Context) -> bool:
        return bool(context.settings.browser_profile)

    def action(self, context: Context) -> Action:
        return _browser(context).submitting(context, self.id)

    async def run(self, context: Context) -> Observation:
        return await _browser(context).submit(context, self.id)
