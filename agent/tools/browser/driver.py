"""Drives Chromium through Playwright. It runs in the sandbox, and imports nothing of ours.

Questions and answers are JSON, a line each, on the socket that is its stdin.
"""

from __future__ import annotations

import asyncio
import base64
import contextlib
import json
import os
import re
import socket
import time
from collections.abc import Awaitable
from typing import Any, TypeVar

from playwright.async_api import Error, async_playwright
from playwright.async_api import TimeoutError as PlaywrightTimeout

T = TypeVar("T")
_QUIET_SECONDS = 0.15
_LONGEST_MESSAGE, _LONGEST_TEXT, _TALLEST_PICTURE, _MOST_NOTES = 4000, 2_000_000, 4000, 5
_REFERENCE = re.compile(r"\[?(?:ref=)?((?:f\d+)?e\d+)\]?")
_PLACE = re.compile(r"(\w+://\S+):(\d+):(\d+)\)?$")
_ENDLESS_REQUESTS = ("eventsource", "websocket", "media")
_COUNT = "element => (element ?? document).getElementsByTagName('*').length"
_FIRST_WORDS = "element => (element ?? document.body).innerText.slice(0, 2000)"


class ActionFailed(Exception):
    """An action failed. The message is for the model."""


class PageLog:
    """What the page has logged, and the requests that failed, since it was opened."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._counts: dict[str, int] = {}
        self._dropped = 0
        self._problems: list[str] = []

    def add(self, line: str, is_problem: bool) -> None:
        line = line[:_LONGEST_MESSAGE]
        if is_problem and line not in self._problems and len(self._problems) < self._most:
            self._problems.append(line)
        self._counts[line] = self._counts.get(line, 0) + 1
        if len(self._counts) > self._most:
            self._dropped += self._counts.pop(next(iter(self._counts)))

    def take_problems(self) -> list[str]:
        problems, self._problems = self._problems, []
        return problems

    def text(self) -> str:
        self._problems.clear()
        lines = [f"({self._dropped:,} earlier messages were dropped)"] if self._dropped else []
        lines += [f"{line} ({n} times)" if n > 1 else line for line, n in self._counts.items()]
        return "\n".join(lines) or "No messages, and no failed requests."


class PageDriver:
    """One browser context, of which the model sees the newest tab."""

    def __init__(self, context: Any, limits: dict[str, Any]) -> None:
        self._context = context
        self._load_seconds, self._seconds = limits["load_seconds"], limits["action_seconds"]
        self._most_elements, self._most_messages = limits["most_elements"], limits["most_messages"]
        self._log = PageLog(self._most_messages)
        self._notes: list[str] = []
        self._loading: set[Any] = set()
        self._scripts: dict[str, Any] = {}
        self._last_traffic = 0.0
        self._opened = ""
        self._dialog_answer: str | None = None
        context.set_default_timeout(self._seconds * 500)  # Half, so that its own cause is heard.
        context.on("page", self._on_page)
        context.on("console", self._on_console)
        context.on("weberror", self._on_error)
        context.on("dialog", self._on_dialog)
        context.on("request", self._on_request)
        context.on("response", self._on_response)
        context.on("requestfinished", self._on_finished)
        context.on("requestfailed", self._on_failed)

    @property
    def _page(self) -> Any:
        if not self._context.pages:
            raise ActionFailed("No page is open. Use `open`.")
        return self._context.pages[-1]

    async def answer(self, question: dict[str, Any]) -> dict[str, Any]:
        self._dialog_answer = question["answer"] or None
        reply: dict[str, Any] = {}
        try:
            reply = await getattr(self, f"_do_{question['action']}")(question)
            reply |= {"url": self._page.url, "title": await self._limited(self._page.title())}
        except ActionFailed as failure:
            reply["error"] = str(failure)
        except (asyncio.TimeoutError, Error) as error:
            reply["error"] = await self._explain(error)
        notes, self._notes, self._dialog_answer = self._notes, [], None
        return {**reply, "notes": notes, "problems": self._log.take_problems()}

    async def _do_open(self, question: dict[str, Any]) -> dict[str, Any]:
        pages = self._context.pages
        url = self._opened = question["url"] or (pages[-1].url if pages else self._opened)
        if not url:
            raise ActionFailed("There is no page to reload. Give `url`.")
        size = pages[-1].viewport_size if pages else None
        # A new tab cannot be held up by what the last page is doing.
        await self._close_tabs()
        page = await self._context.new_page()
        if size := question["size"] or size:
            await page.set_viewport_size(size)
        self._log, self._notes = PageLog(self._most_messages), []
        try:
            await self._go_to(page, url)
        except PlaywrightTimeout:
            await self._close_tabs()
            raise ActionFailed(
                f"{url} sent nothing in {self._load_seconds} s. Look at its server."
            ) from None
        except Error as error:
            await self._close_tabs()
            self._log.take_problems()
            raise ActionFailed(f"Cannot open the page: {_cause(error)}") from None
        return await self._settled_snapshot()

    async def _go_to(self, page: Any, url: str) -> None:
        """Tries for a few seconds, since a server that was just started may not listen yet."""
        patience = time.monotonic() + self._seconds / 2
        while True:
            try:
                await page.goto(url, wait_until="commit", timeout=self._load_seconds * 1000)
                return
            except Error as error:
                if "ERR_CONNECTION_REFUSED" not in error.message or time.monotonic() > patience:
                    raise
            await asyncio.sleep(0.5)
            self._log = PageLog(self._most_messages)

    async def _do_snapshot(self, question: dict[str, Any]) -> dict[str, Any]:
        return await self._limited(self._snapshot(question["ref"]))

    async def _do_click(self, question: dict[str, Any]) -> dict[str, Any]:
        element = await self._element(question["ref"])
        return await self._act(element.click(no_wait_after=True))

    async def _do_type(self, question: dict[str, Any]) -> dict[str, Any]:
        text = question["text"]
        if not question["ref"]:
            return await self._act(self._page.keyboard.type(text))
        element = await self._element(question["ref"])
        if await self._limited(element.evaluate("element => element.tagName")) == "SELECT":
            return await self._act(element.select_option(text))
        return await self._act(element.fill(text))

    async def _do_press(self, question: dict[str, Any]) -> dict[str, Any]:
        if question["ref"]:
            await self._limited((await self._element(question["ref"])).focus())
        return await self._act(self._page.keyboard.press(question["key"]))

    async def _do_evaluate(self, question: dict[str, Any]) -> dict[str, Any]:
        target = await self._element(question["ref"]) if question["ref"] else self._page
        value = await self._limited(target.evaluate(question["code"]))
        try:
            is_text = isinstance(value, str)
            text = value if is_text else json.dumps(value, ensure_ascii=False, default=str)
        except ValueError:
            raise ActionFailed(
                "The value refers to itself. Return only the parts you need."
            ) from None
        return {"text": text[:_LONGEST_TEXT]}

    async def _do_screenshot(self, question: dict[str, Any]) -> dict[str, Any]:
        target, options = self._page, {}
        if question["size"]:
            await self._limited(target.set_viewport_size(question["size"]))
        if question["ref"]:
            target = await self._element(question["ref"])
        elif question["full_page"]:
            height = await self._limited(target.evaluate("document.documentElement.scrollHeight"))
            if height > _TALLEST_PICTURE:
                self._note(f"This is the top {_TALLEST_PICTURE:,} of {height:,} pixels")
            clip = {"x": 0, "y": 0, "width": _TALLEST_PICTURE, "height": _TALLEST_PICTURE}
            options = {"full_page": True, "clip": clip}
        picture = await self._limited(target.screenshot(timeout=0, **options))
        return {"picture": base64.b64encode(picture).decode()}

    async def _do_console(self, _: dict[str, Any]) -> dict[str, Any]:
        return {"text": self._log.text()}

    async def _element(self, ref: str) -> Any:
        reference = _REFERENCE.fullmatch(ref)
        element = self._page.locator(f"aria-ref={reference[1]}" if reference else ref)
        if (matches := await self._limited(element.count())) != 1:
            found = f"{matches} elements" if matches else "nothing"
            raise ActionFailed(f"{ref} matches {found}. Use a ref from a new snapshot.")
        return element

    async def _act(self, action: Any) -> dict[str, Any]:
        # What was loading before is not worth another wait.
        self._loading = {request for request in self._loading if self._leads_away(request)}
        await self._limited(action)
        return await self._settled_snapshot()

    async def _settled_snapshot(self) -> dict[str, Any]:
        """Gives the page up to half an action's time to settle, and then takes it as it is."""
        with contextlib.suppress(asyncio.TimeoutError, PlaywrightTimeout):
            await asyncio.wait_for(self._settle(), self._seconds / 2)
        if self._loading:
            urls = sorted({request.url[:200] for request in self._loading})
            self._note(f"Still loading: {', '.join(urls[:3])}")
            # Until a tab gets the page that it is going to, it answers nothing else.
            if any(map(self._leads_away, self._loading)):
                return {}
        return await self._limited(self._snapshot(""))

    async def _settle(self) -> None:
        self._last_traffic = time.monotonic()
        while self._loading or time.monotonic() < self._last_traffic + _QUIET_SECONDS:
            await asyncio.sleep(0.02)
            with contextlib.suppress(Error):  # A tab may close itself.
                await self._page.wait_for_load_state("domcontentloaded")

    async def _snapshot(self, ref: str) -> dict[str, Any]:
        page = self._page
        root = await self._element(ref) if ref else page
        if (elements := await root.evaluate(_COUNT)) <= self._most_elements:
            tree = await root.aria_snapshot(mode="ai", timeout=0)
            if ref and await page.evaluate(_COUNT) <= self._most_elements:
                await page.aria_snapshot(mode="ai", timeout=0)  # Only the latest one's refs hold.
            return {"snapshot": tree[:_LONGEST_TEXT]}
        self._note(
            f"There are {elements:,} elements, and a snapshot takes {self._most_elements:,}, so "
            "this is only the start of the text. Give `ref` a CSS selector, or use `evaluate`"
        )
        return {"text": await root.evaluate(_FIRST_WORDS)}

    async def _limited(self, work: Awaitable[T]) -> T:
        return await asyncio.wait_for(work, self._seconds)

    async def _explain(self, error: Exception) -> str:
        """Says why an action failed, and closes a page that can do nothing more."""
        is_late = isinstance(error, (asyncio.TimeoutError, PlaywrightTimeout))
        if is_late and (request := next(filter(self._leads_away, self._loading), None)):
            return f"The page still waits for {request.url[:200]}. Try again, or use `open`."
        if is_late or "crashed" in _cause(error):
            try:
                await asyncio.wait_for(self._page.evaluate("0"), self._seconds / 5)
            except (asyncio.TimeoutError, Error, ActionFailed):
                await self._close_tabs()
                if not is_late:
                    return "The page crashed, perhaps for lack of memory, and was closed."
                return (
                    "The page stopped answering, and was closed. Look for an endless loop in its "
                    "scripts, or far too much content."
                )
        return _cause(error) or f"That did not finish in {self._seconds} s. The page is still open."

    def _leads_away(self, request: Any) -> bool:
        with contextlib.suppress(
            Error, ActionFailed
        ):  # The first request of a tab has no frame yet.
            is_its_own = request.is_navigation_request() and request.frame == self._page.main_frame
            is_other = request.method != "GET" or request.url != self._page.url.partition("#")[0]
            return bool(is_its_own and is_other)
        return False

    async def _close_tabs(self) -> None:
        for page in self._context.pages:
            closing = asyncio.ensure_future(page.close())
            # Chromium forgets a request to close that meets a navigation, so it is asked again.
            while not (await asyncio.wait([closing], timeout=1))[0]:
                with contextlib.suppress(Error):
                    await (await self._context.new_cdp_session(page)).send("Page.close")
        self._loading.clear()
        self._scripts.clear()

    def _note(self, text: str) -> None:
        if text not in self._notes and len(self._notes) < _MOST_NOTES:
            self._notes.append(text)

    def _on_page(self, page: Any) -> None:
        self._note("A new tab opened, and is now the page")
        page.on("domcontentloaded", lambda _: self._on_finished(None))
        page.on("download", lambda file: self._note(f"A download was dropped: {file.url[:200]}"))

    def _on_console(self, message: Any) -> None:
        if message.text.startswith("Failed to load resource"):  # The request itself is logged.
            return
        is_error, place = message.type in ("error", "assert"), message.location
        is_placed = (is_error or message.type == "warning") and place.get("url")
        where = f" ({place['url'][:200]}:{place['lineNumber'] + 1})" if is_placed else ""
        self._log.add(f"{message.type}: {message.text}{where}", is_error)

    async def _on_error(self, event: Any) -> None:
        error = event.error
        frames = [line for line in (error.stack or "").splitlines() if line.startswith("    at ")]
        heading = ": ".join(filter(None, (error.name, error.message)))
        frames = [frame for frame in frames if "/node_modules/" not in frame] or frames
        log = self._log  # Another page may be open by the time that the code is read.
        if frames and (code := await self._code_at(frames[0])):
            frames[0] += f", which as served is: {code}"
        log.add("\n".join([f"uncaught {heading}", *frames[:4]]), True)

    async def _code_at(self, frame: str) -> str:
        """Quotes the script at a frame, since a bundler's line numbers are not the source's."""
        place = _PLACE.search(frame)
        if not (place and (response := self._scripts.get(place[1]))):
            return ""
        with contextlib.suppress(Error, IndexError, ValueError, asyncio.TimeoutError):
            script = await asyncio.wait_for(response.text(), 1)
            line, column = script.split("\n")[int(place[2]) - 1], int(place[3])
            return str(line[max(0, column - 60) : column + 60].strip())
        return ""

    async def _on_dialog(self, dialog: Any) -> None:
        said, answer = f"{dialog.type} {json.dumps(dialog.message[:300])}", self._dialog_answer
        with contextlib.suppress(Error):  # Its page may have been closed meanwhile.
            if dialog.type in ("confirm", "prompt") and answer is None:
                self._note(f"Dismissed the dialog {said}. To accept, repeat this with `answer`")
                await dialog.dismiss()
            else:
                self._note(f"Accepted the dialog {said}")
                await dialog.accept(answer or "")

    def _on_request(self, request: Any) -> None:
        if request.resource_type not in _ENDLESS_REQUESTS:
            self._loading.add(request)

    def _on_response(self, response: Any) -> None:
        if response.request.resource_type == "script":
            self._scripts[response.url] = response
        if response.status >= 400:
            line = f"{response.request.method} {response.url[:300]}: HTTP {response.status}"
            self._log.add(f"failed {line}", True)

    def _on_finished(self, request: Any) -> None:
        self._loading.discard(request)
        self._last_traffic = time.monotonic()

    def _on_failed(self, request: Any) -> None:
        self._on_finished(request)
        if request.failure != "net::ERR_ABORTED":  # The page gave it up, or has been left.
            line = f"{request.method} {request.url[:300]}: {request.failure}"
            self._log.add(f"failed {line}", True)


def _cause(error: Exception) -> str:
    """Shortens Playwright's message to its first lines, and what kept an action waiting."""
    head, _, log = re.sub(r"^\w+\.\w+: ", "", str(error)).partition("\nCall log:")
    lines = [line for line in head.splitlines() if not line.startswith("    at ")]
    obstacles = re.findall(
        r"- (element is not .*|.* intercepts pointer events|did not find.*)", log
    )
    if obstacles:
        return f"Gave up waiting: {obstacles[-1]}"[:_LONGEST_MESSAGE]
    return " ".join(lines[:3])[:_LONGEST_MESSAGE]


def _proxy_options() -> list[str]:
    """Sends all through the sandbox's proxy, apart from what other programs there send directly."""
    if not (proxy := os.environ.get("HTTPS_PROXY")):
        return []
    direct = [name for name in os.environ.get("NO_PROXY", "").split(",") if name]
    rules = ["<-loopback>", "0.0.0.0", *(f"[{name}]" if ":" in name else name for name in direct)]
    if "localhost" in direct:
        rules.append("*.localhost")
    return [f"--proxy-server={proxy}", f"--proxy-bypass-list={';'.join(rules)}"]


async def _serve(start: dict[str, Any]) -> None:
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=start["chromium"],
            args=["--allow-insecure-localhost", *_proxy_options()],
            # Chromium's own sandbox cannot start inside ours, or as root.
            chromium_sandbox=not start["isolated"] and os.getuid() != 0,
        )
        driver = PageDriver(await browser.new_context(accept_downloads=False), start)
        reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=0), limit=2**24)
        writer.write(b"{}\n")
        while (line := await reader.readline()) and browser.is_connected():
            reply = await driver.answer(json.loads(line))
            # A page's text may hold half a surrogate pair.
            writer.write(json.dumps(reply, ensure_ascii=False).encode(errors="replace") + b"\n")
            await writer.drain()


def main(start: dict[str, Any]) -> None:
    try:
        asyncio.run(_serve(start))
    except Exception as error:  # Playwright raises plain ones too. The cause is in the words.
        raise SystemExit(str(error)[:1000]) from None
