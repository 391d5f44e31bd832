"""The program that drives Chromium, in a sandbox of its own. It is run by its path, and imports none of Longstride.

It reads one order a line from its standard input, which is a socket, and writes one answer a line to it. It knows no
policy: all that it reaches, it reaches through the proxy that the first order names.
"""

import asyncio
import base64
import difflib
import json
import os
import socket
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import urldefrag

from playwright.async_api import (
    BrowserContext,
    CDPSession,
    ConsoleMessage,
    Dialog,
    Error,
    Frame,
    Locator,
    Page,
    Playwright,
    Request,
    Response,
    WebError,
    async_playwright,
)
from playwright.async_api import TimeoutError as Late

Json = dict[str, Any]
MOST_TABS = 6
MOST_LOGGED = 200
MOST_EVENTS = 10
MOST_HELD = 20
LARGEST_TREE = 8_000_000
LARGEST_FORM = 500_000
TALLEST = 2000  # providers refuse a larger image once a request has many
PATIENCE = 15
QUIET, LONGEST_SETTLING = 0.15, 3
# Calls to Google, a toolbar that nobody sees, and what upsets Playwright, whose own list this one replaces.
_FEATURES_OFF = """
    AimEnabled AutofillServerCommunication LensOverlay MediaRouter NetworkTimeServiceQuerying OptimizationHints
    PreconnectToSearch Translate
    InitialWebUI PreloadTopChromeWebUI SpareRendererForSitePerProcess WebUIOmniboxAimPopup WebUIOmniboxPopup
    WebUIReloadButton
    AvoidCorsURLLoaderRestartOnRedirect AvoidUnnecessaryBeforeUnloadCheckSync DestroyProfileOnBrowserClose
    HttpsFirstBalancedModeAutoEnable HttpsUpgrades PaintHolding ThirdPartyStoragePartitioning
"""
_FLAGS = (
    f"--disable-features={','.join(_FEATURES_OFF.split())}",
    "--allow-insecure-localhost",
    "--disable-auto-reload",
    "--disable-quic",
    "--dns-prefetch-disable",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
)
_ABOUT = """() => [performance.timeOrigin, location.href,
    [...document.querySelectorAll("input[type=password]")].map(field => field.value)]"""
_KIND = """it => { it = it.control || it
    const toggles = ["checkbox", "radio", "switch"]
    return toggles.includes(it.type) || toggles.includes(it.role) ? "toggle" : it.localName }"""


class Fault(Exception):
    """Our own words, which are safe to show as they are."""


class Silence(Fault):
    """No answer came, though the step may have been taken."""


class Forms:
    """Holds every request that could change something, from any page, frame or worker, and forms sent by GET."""

    def __init__(self, session: CDPSession) -> None:
        self.session = session
        self.new: list[Json] = []
        self.paused: list[str] = []
        self._watched: set[Frame] = set()
        self._by_get: set[str] = set()
        self.approved: Json | None = None
        session.on("Fetch.requestPaused", self._judge)

    async def watch(self, frame: Frame) -> None:
        if frame in self._watched:
            return
        with suppress(Error):  # a frame in its parent's process is watched with that parent
            session = await frame.page.context.new_cdp_session(frame)
            self._watched.add(frame)
            session.on("close", lambda _: self._watched.discard(frame))
            session.on("Page.frameRequestedNavigation", self._navigating)
            session.on("Page.windowOpen", self._navigating)
            await session.send("Page.enable")

    async def release(self, id: str) -> bool:
        """Whether the page still waited for it."""
        if id in self.paused:
            self.paused.remove(id)
            with suppress(Error):
                await self.session.send("Fetch.continueRequest", {"requestId": id})
                return True
        return False

    def _navigating(self, event: Json) -> None:
        """For a new tab the browser gives no reason, so there any address with a query counts as a form."""
        if event["reason"] == "formSubmissionGet" if "reason" in event else "?" in event["url"]:
            self._by_get.add(urldefrag(event["url"]).url)

    async def _judge(self, event: Json) -> None:
        verb, more = self._verdict(event, event["request"])
        with suppress(Error):
            if verb:
                await self.session.send(f"Fetch.{verb}", {"requestId": event["requestId"], **more})
            while len(self.paused) > MOST_HELD:
                await self.session.send(
                    "Fetch.failRequest", {"requestId": self.paused.pop(0), "errorReason": "BlockedByClient"}
                )

    def _verdict(self, event: Json, request: Json) -> tuple[str, Json]:
        url, document = request["url"], event["resourceType"] == "Document"
        if document and (form := self.approved) and form["url"] == url:
            self.approved = None
            headers = [{"name": name, "value": value} for name, value in form["headers"].items()]
            contents = {"postData": form["body"]} if form["body"] else {}
            return "continueRequest", {"method": form["method"], "headers": headers, **contents}
        if request["method"] in ("GET", "HEAD", "OPTIONS") and not (document and url in self._by_get):
            return "continueRequest", {}
        self._by_get.discard(url)
        parts = request.get("postDataEntries") or [{}] * bool(request.get("hasPostData"))
        body = b"".join(base64.b64decode(part.get("bytes", "")) for part in parts)
        if event["resourceType"] in ("Ping", "CSPViolationReport") or len(body) + len(url) > LARGEST_FORM:
            return "failRequest", {"errorReason": "BlockedByClient"}
        self.new[:] = self.new[1 - MOST_HELD :]
        self.new.append(
            {
                "method": request["method"],
                "url": url,
                "headers": {name: it for name, it in request["headers"].items() if name.lower() != "cookie"},
                "body": base64.b64encode(body).decode(),
                "whole": document or all("bytes" in part for part in parts),
                "paused": "" if document else event["requestId"],
            }
        )
        if document:  # a page answers nothing while it is leaving, so it is told to stay
            return "fulfillRequest", {"responseCode": 204}
        self.paused.append(event["requestId"])
        return "", {}


class Driver:
    def __init__(self, playwright: Playwright) -> None:
        self._playwright = playwright
        self.context: BrowserContext
        self.forms: Forms | None = None
        self.events: list[str] = []
        self.log = Counter[tuple[str, str]]()
        self._tabs: list[Page] = []
        self._looked_at: Page
        """Handles are this page's, even if another has come to the front since."""
        self._loading: dict[Request, bool] = {}
        """Whether each is for a whole page, and has no answer yet."""
        self._stirred = 0.0
        self._answer: str | None = None
        self._status: int | None = None

    @property
    def page(self) -> Page:
        if not self._tabs:
            raise Fault("The page has closed or crashed. Use `browser_open`.")
        return self._tabs[-1]

    async def start(self, program: str, profile: str, port: int, password: str, confined: bool) -> Json:
        door = f"127.0.0.1:{port}"
        # WebSockets take a SOCKS proxy where there is one. What is sent on them could not be held, so they get none.
        flags = [*_FLAGS, *[f"--proxy-server=http={door};https={door};socks=nowhere.invalid:1"] * bool(profile)]
        for own_sandbox in (True, False)[not confined :]:
            try:
                self.context = context = await self._playwright.chromium.launch_persistent_context(
                    profile,
                    executable_path=program,
                    args=flags,
                    chromium_sandbox=own_sandbox,
                    proxy={"server": f"http://{door}", "username": "stride", "password": password},
                    accept_downloads=False,
                    timeout=90_000,
                )
                break
            except Error:
                if not own_sandbox:
                    raise
        context.set_default_timeout(PATIENCE * 1000)
        context.on("close", _crashed)
        if profile:
            assert context.browser
            self.forms = Forms(await context.browser.new_browser_cdp_session())
            await self.forms.session.send("Fetch.enable")
        context.on("page", self._opened)
        context.on("dialog", self._dialog)
        context.on("console", self._console)
        context.on("weberror", self._thrown)
        context.on("request", self._requested)
        context.on("response", self._answered)
        context.on("requestfinished", self._finished)
        context.on("requestfailed", self._failed)
        for page in context.pages:
            await self._opened(page)
        return {}

    async def open(self, url: str, size: list[int], seconds: float) -> Json:
        for page in self._tabs[1:]:
            await page.close()
        page = await self._responsive()
        await page.set_viewport_size({"width": size[0], "height": size[1]})
        if "#" in url:  # or the same document would only scroll
            await page.goto("about:blank")
        self.log.clear()
        self.events.clear()
        return await self._load(page, url, seconds)

    async def submit(self, form: Json) -> Json:
        assert self.forms
        if await self.forms.release(form["paused"]):
            return await self._settled(2 * PATIENCE)
        if not form["whole"]:
            raise Fault("The page no longer waits for it, and nothing was sent. Submit the form again.")
        page = await self._responsive()
        try:
            self.forms.approved = form
            return await self._load(page, form["url"], 2 * PATIENCE)
        finally:
            self.forms.approved = None

    async def act(
        self, handle: str, how: str, value: str | None = None, key: str = "", answer: str | None = None
    ) -> Json:
        target, self._answer, self._status = self._looked_at.locator(f"aria-ref={handle}"), answer, None
        self._loading.clear()
        try:
            if how == "hover":
                await target.hover()
            elif how != "fill":
                button: Any = "right" if how == "right" else "left"
                await target.click(button=button, click_count=1 + (how == "double"), no_wait_after=True)
            elif value is not None:
                await _fill(target, value)
            if key and handle:
                await target.press(key, no_wait_after=True)
            elif key:
                async with self._patience(PATIENCE):
                    await self._looked_at.keyboard.press(key)
            return await self._settled(2 * PATIENCE)
        except Late:
            await self.look()  # it may be the step that hangs the page
            raise
        finally:
            self._answer = None

    async def look(self, seconds: float = PATIENCE) -> Json:
        page = self.page
        try:
            async with self._patience(seconds):
                while not (seen := await _seen(page)) or page is not self.page:
                    await asyncio.sleep(0.05)
                    page = self.page
        except Error:
            if page in self._tabs:
                raise
            return await self.look(seconds)  # at the one that had opened it
        if len(json.dumps(seen)) > LARGEST_TREE:
            raise Fault("The page is too large for a snapshot. `browser_screenshot` still works.")
        self._looked_at = page
        return {"page": seen}

    async def console(self, everything: bool) -> Json:
        return {"log": [[*key, self.log.pop(key)] for key in list(self.log) if everything or key[0] != "log"]}

    async def screenshot(self, handle: str, top: int | None, most_bytes: int) -> Json:
        page, clip = self.page, dict[str, Any]()
        async with self._patience(PATIENCE):
            height = int(await page.evaluate("document.documentElement.scrollHeight"))
        if handle:
            await (target := self._looked_at.locator(f"aria-ref={handle}")).scroll_into_view_if_needed()
            clip = {"clip": await target.bounding_box()}
        elif top is not None:
            if top >= height:
                raise Fault(f"The page is only {height} pixels high.")
            width = page.viewport_size["width"] if page.viewport_size else TALLEST
            clip = {"full_page": True, "clip": {"x": 0, "y": top, "width": width, "height": TALLEST}}
        if len(image := await page.screenshot(**clip)) > most_bytes:
            image = await page.screenshot(type="jpeg", quality=60, **clip)
        shown = page.viewport_size["height"] if top is None and page.viewport_size else TALLEST
        return {"image": base64.b64encode(image).decode(), "height": height, "shown": shown}

    @asynccontextmanager
    async def _patience(self, seconds: float) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError as error:
            await self._drop(self.page)
            raise Silence(f"The page did not respond for {seconds:g} s and was closed.") from error

    async def _responsive(self) -> Page:
        for page in self._tabs[-1:]:
            try:
                await asyncio.wait_for(page.evaluate("0"), 3)
                return page
            except (Error, TimeoutError):
                await self._drop(page)
        await self._opened(page := await self.context.new_page())
        return page

    async def _load(self, page: Page, url: str, seconds: float) -> Json:
        self._loading.clear()
        self._status, began = None, time.monotonic()
        try:
            await page.goto(url, wait_until="commit", timeout=seconds * 1000)
        except Late as error:
            await self._drop(page)
            raise Silence(f"The server did not answer in {seconds:g} s.") from error
        except Error as error:
            if "Download is starting" in error.message:
                raise Fault("That is a download, which the browser does not take. Use `curl` in the shell.") from error
            if not (self.forms and "ERR_ABORTED" in error.message):  # a form's answer may be that the page stays
                raise
        with suppress(Error):
            await page.wait_for_load_state(
                "domcontentloaded", timeout=max(1, began + seconds - time.monotonic()) * 1000
            )
        return await self._settled(seconds)

    async def _settled(self, seconds: float) -> Json:
        """The page, once its requests have ended. One that is left open, such as a long poll, is not waited for."""
        self._stirred = began = time.monotonic()
        while self._loading or time.monotonic() - self._stirred < QUIET:
            leaving = any(self._loading.values())
            if time.monotonic() - began > (seconds if leaving else min(seconds, LONGEST_SETTLING)):
                break
            await asyncio.sleep(0.03)
        return await self.look(min(seconds, PATIENCE)) | {"status": self._status, "loading": len(self._loading)}

    async def _drop(self, page: Page) -> None:
        self._closed(page)
        with suppress(Error, TimeoutError):
            await asyncio.wait_for(page.close(), 5)

    async def _opened(self, page: Page) -> None:
        if page in self._tabs:
            return
        if len(self._tabs) >= MOST_TABS:
            self._tell("A pop-up was closed, since too many are open.")
            await self._drop(page)
            return
        if self._tabs:
            self._tell("A new tab opened, and is now the page.")
        self._tabs.append(page)
        self._stirred = time.monotonic()
        page.on("close", self._closed)
        page.on("crash", self._drop)
        page.on("download", lambda it: self._tell(f"A download was refused: {it.url}"))
        page.on("filechooser", lambda _: self._tell("A file chooser was dismissed: the browser uploads nothing."))
        if self.forms:
            page.on("framenavigated", self.forms.watch)
            await self.forms.watch(page.main_frame)

    def _closed(self, page: Page) -> None:
        if page in self._tabs:
            self._tabs.remove(page)

    async def _dialog(self, dialog: Dialog) -> None:
        accepted = self._answer is not None or dialog.type in ("alert", "beforeunload")
        self._tell(f"{dialog.type} ({'accepted' if accepted else 'dismissed'}): {dialog.message}")
        with suppress(Error):
            await (dialog.accept(self._answer) if accepted else dialog.dismiss())

    def _console(self, message: ConsoleMessage) -> None:
        if not message.text.startswith("Failed to load resource"):  # the request's own entry says more
            level = {"error": "error", "assert": "error", "warning": "warning"}.get(message.type, "log")
            url, line = message.location["url"], message.location["lineNumber"]
            self._note(level, message.text[:1000] + f" ({url[:200]}:{line + 1})" * bool(url and level != "log"))

    def _thrown(self, thrown: WebError) -> None:
        error = thrown.error
        lines = (error.stack or f"{error.name or 'Error'}: {error.message}").splitlines()
        self._note("error", "Uncaught " + "\n".join(lines[:5]))

    def _requested(self, request: Request) -> None:
        if request.resource_type in ("document", "script", "stylesheet", "xhr", "fetch"):
            if not self.forms or request.method == "GET" or request.is_navigation_request():
                self._loading[request] = _leaves(request)
            self._stirred = time.monotonic()

    def _answered(self, response: Response) -> None:
        request = response.request
        if self._loading.get(request):
            self._status, self._loading[request] = response.status, False
        if response.status >= 400 and not request.url.endswith("/favicon.ico"):
            self._note("error", f"HTTP {response.status}: {request.method} {request.url}")

    def _finished(self, request: Request) -> None:
        self._loading.pop(request, None)
        self._stirred = time.monotonic()

    def _failed(self, request: Request) -> None:
        self._finished(request)
        if request.failure != "net::ERR_ABORTED" and not request.url.endswith("/favicon.ico"):
            self._note("error", f"{request.failure}: {request.method} {request.url}")

    def _note(self, level: str, text: str) -> None:
        """Chatter does not crowd errors out."""
        key = level, text[:1500]
        if key not in self.log and sum(it == level for it, _ in self.log) >= MOST_LOGGED:
            key = level, "(more, which were left out)"
        self.log[key] += 1

    def _tell(self, event: str) -> None:
        if len(self.events) <= MOST_EVENTS:
            self.events.append(event[:300] if len(self.events) < MOST_EVENTS else "(more, which were left out)")


def _crashed(_: BrowserContext) -> None:
    os._exit(1)


def _leaves(request: Request) -> bool:
    try:
        return request.is_navigation_request() and not request.frame.parent_frame
    except Error:  # a pop-up has no frame until its first request is answered
        return request.is_navigation_request()


def _handles(nodes: list[Any]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, dict):
            yield from [node["ref"]] if "ref" in node else []
            yield from _handles(node.get("children", []))


async def _seen(page: Page) -> Json | None:
    """With what tells each frame's document from any other, since handles start afresh in each. None if one left."""
    try:
        tree, frames = await page.aria_snapshot_json(mode="ai", timeout=0), {}
        for handle in _handles(tree):
            if (frame := handle.rpartition("e")[0]) not in frames:
                frames[frame] = await page.locator(f"aria-ref={handle}").evaluate(_ABOUT, timeout=3000)
        return {"url": page.url, "title": await page.title(), "tree": tree, "frames": frames}
    except Error as error:
        if isinstance(error, Late) or any(it in error.message for it in ("navigat", "detached", "Invalid frame")):
            return None
        raise


async def _fill(target: Locator, value: str) -> None:
    kind = await target.evaluate(_KIND)
    if kind == "select":
        options = await target.evaluate("it => [...(it.control || it).options].flatMap(o => [o.label, o.value])")
        for choice in set(value.split("\n")) - set(options):
            nearest = " | ".join(difflib.get_close_matches(choice, dict.fromkeys(options), 5, 0))
            raise Error(f"select: It has no such option. The nearest are: {nearest}")
        await target.select_option(value.split("\n"))
    elif kind == "toggle":
        if value.lower() not in ("true", "false"):
            raise Fault("Its value is true or false.")
        await target.set_checked(value.lower() == "true")
    else:
        await target.fill(value)


async def _obey(driver: Driver, order: Json) -> Json:
    do = order.pop("do")
    try:
        answer: Json = await getattr(driver, do)(**order)
    except Silence as silence:
        answer = {"fault": f"{silence}{' The step may have taken effect.' * (do in ('act', 'submit'))}"}
    except Fault as fault:
        answer = {"fault": str(fault)}
    except (Error, RecursionError) as error:
        answer = {"said": str(error)}
    held = driver.forms.new if driver.forms else []
    errors = sum(times for (level, _), times in driver.log.items() if level == "error")
    answer |= {"events": list(driver.events), "held": list(held), "errors": errors}
    driver.events.clear()
    held.clear()
    return answer


async def main() -> None:
    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=0), limit=2**24)
    async with async_playwright() as playwright:
        driver = Driver(playwright)
        while line := await reader.readline():
            answer = await _obey(driver, json.loads(line))
            writer.write(json.dumps(answer, ensure_ascii=False).encode(errors="replace") + b"\n")
            await writer.drain()
        driver.context.remove_listener("close", _crashed)
        await driver.context.close()


if __name__ == "__main__":
    asyncio.run(main())
