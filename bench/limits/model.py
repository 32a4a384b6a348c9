"""Trials of the limits on a model's replies, and on the steps of a turn."""

import itertools
import sys
from collections.abc import Callable
from functools import partial
from urllib.request import urlopen

from bench.limits.pages import SlowPages
from bench.limits.pictures import noisy_png
from bench.limits.place import Ending, Place, Rows, Trial
from rigs.flood import EVENTS, JSON, Body, endless, endless_calls, event, flooding
from rigs.script import Raw, Reply, call, calling, http_error
from rigs.scripted_model import Received


def _flood(name: str, body: Body, said: str, status: int = 200, kind: str = EVENTS) -> list[Trial]:
    def run(transport: str, place: Place) -> Ending:
        with flooding(body, status, kind) as url:
            return place.ask("run", "Go", "--max-steps", "1", "--transport", transport, url=url)

    return [Trial(f"{name}, {way}", partial(run, way), said) for way in ("direct", "litellm")]


def _past_the_budget(place: Place) -> Ending:
    def answer(request: Received) -> Reply:
        if request.body.get("tool_choice") == "none":
            return Reply("Handed over.", usage=(1000, 900, 4096))
        return calling(call("read", path=str(len(place.model.requests))), usage=(1000, 900, 1000))

    place.model.improvise = answer
    return place.ask("run", "Go", "--budget", "0.5")


def _always(answer: Reply | Raw, **settings: object) -> Callable[[Place], Ending]:
    def run(place: Place) -> Ending:
        place.set(**settings)
        place.model.improvise = lambda _: answer
        return place.ask("run", "Go")

    return run


def _futile_compactions(place: Place) -> Ending:
    numbers = itertools.count()

    def answer(request: Received) -> Reply | Raw:
        if request.body["messages"][-1]["role"] == "tool":
            return http_error(400, "invalid_request_error", "Input token length too long")
        if request.body.get("tool_choice") == "none":
            return Reply("A summary.")
        return calling(call("read", path=f"file{next(numbers)}"))

    place.model.improvise = answer
    return place.ask("run", "Go")


def _steps(only_in_subagent: bool, place: Place) -> Ending:
    numbers = itertools.count()

    def answer(request: Received) -> Reply:
        del place.model.requests[:-1]
        if only_in_subagent and b"You are now a subagent" not in request.raw:
            return Reply("Done.")
        return calling(call("read", path=f"file{next(numbers)}"))

    place.model.improvise = answer
    if only_in_subagent:
        return place.calls(call("task", prompt="Look."))
    return place.ask("run", "Go")


def _reads_at_once(place: Place) -> Ending:
    with SlowPages() as pages:
        calls = (call("fetch", url=f"http://{pages.host}/wait/0.3?{n}") for n in range(80))
        return place.calls(*calls, options=["--allow-host", pages.host]).noting(pages.count)


def _subagents_at_once(place: Place) -> Ending:
    """Each subagent's reply waits for a page, whose server counts them."""

    def answer(request: Received) -> Reply:
        if b"You are now a subagent" in request.raw:
            urlopen(f"http://{pages.host}/wait/0.3").close()
        return Reply("Done.")

    place.sandbox, place.model.improvise = "bwrap", answer
    with SlowPages() as pages:
        calls = (call("task", prompt=f"Part {n}", parallel=True) for n in range(80))
        return place.calls(*calls).noting(pages.count)


def _images(each_step: int, place: Place) -> Ending:
    """Reads 160 images, each of which takes 4 MiB as base64."""
    first = place.write("0.png", noisy_png(885))
    for number in range(1, 160):
        first.with_stem(str(number)).hardlink_to(first)
    reads = (call("read", path=f"{number}.png") for number in range(160))

    def answer(_: Received) -> Reply:
        del place.model.requests[:-1]
        return calling(*itertools.islice(reads, each_step), text="Looking.")

    place.model.improvise = answer
    ending = place.ask("run", "Go")
    last = place.model.requests[-1].raw
    return ending.noting(f"within 64 MiB: {0 < last.count(b'data:image') <= 16}")


_WORD, _WORDS = event(content="word "), event(content="word " * 200)
_NOT_EVENTS = _flood("an endless body", endless(b"x"), "32 MiB", kind=JSON)


def _outage_while_away(place: Place) -> Ending:
    code = """
import asyncio, sys, time
from agent import api
from agent.model import retries
retries.UNATTENDED_SECONDS = 3
async def main():
    async with api.open_session(base_url=sys.argv[1], sandbox="none", mode="auto") as session:
        session.set_away()
        began, result = time.monotonic(), await session.send("Go")
        print("[waited]" if time.monotonic() - began > 1 else "", result.error)
asyncio.run(main())
"""
    place.set(retry_timeout=0.01, retry_delay=0.001)
    place.model.improvise = lambda _: http_error(503, "unavailable", "Loading")
    place.program = [sys.executable, "-P", "-c", code]
    return place.command(place.model.url)


TRIALS: Rows = {
    "One reply": [
        *_flood("an endless reply", endless(_WORDS), "2,000,000 characters"),
        *_flood("an endless reply of words", endless(_WORD), "200,000 chunks"),
    ],
    "One event of a reply's stream": [
        *_flood("an endless line", endless(b"x", b"data: "), "8 MiB"),
        *_flood("an endless event", endless(b"data: x\n"), "1,000 lines"),
    ],
    "A body that is no event stream": _NOT_EVENTS,
    "The body of an HTTP error": _flood("an endless error", endless(b"x"), "HTTP 400", 400, JSON),
    "Calls in one reply": _flood(
        "endless calls", endless_calls(lambda n: f"true {n}"), "limit of 1 step"
    ),
    "The same call, or cycle of up to 8 calls, in one reply": _flood(
        "one call without end", endless_calls(lambda _: "true"), "limit of 1 step"
    ),
    "The same step with the same results": [
        Trial("one step without end", _always(calling(call("read", path="a"))), "in a loop")
    ],
    "Replies that reach the model's output limit": [
        Trial("cut replies without end", _always(Reply("So", finish="length")), "4 times in a row")
    ],
    "Steps in a turn": [Trial("endless steps", partial(_steps, False), "limit of 500 steps")],
    "The room for a hand-over": [
        Trial("work for $5, given $0.50", _past_the_budget, "Handed over.")
    ],
    "Steps of a subagent": [
        Trial("endless steps of a subagent", partial(_steps, True), "limit of 100 steps")
    ],
    "Read-only calls, or parallel subagents, at once": [
        Trial("80 fetches", _reads_at_once, "[80 visits, 8 at once]"),
        Trial("80 parallel subagents", _subagents_at_once, "[80 visits, 8 at once]"),
    ],
    "The wait for a first token": [
        Trial(
            "a first token after 10 s, twice, set to 1 s",
            _always(Reply("Late", first_token_delay=10), first_token_timeout=1, max_retries=1),
            "failed 2 times: no token came in 1 s",
        )
    ],
    "Silence in a reply": [
        Trial(
            "endless silence, twice, set to 1 s",
            _always(Reply("So", fault="silence"), stream_idle_timeout=1, max_retries=1),
            "failed 2 times: the stream was silent for 1 s",
        )
    ],
    "Retries of a request": [
        Trial(
            "endless failures, with `retry_delay` at 0.05 s",
            _always(http_error(500, "server_error", "Down"), retry_delay=0.05),
            "failed 6 times",
        )
    ],
    "Waiting out a rate limit, or a server that is busy or restarting": [
        Trial(
            "a server that never ends loading, set to 3 s",
            _always(http_error(503, "unavailable", "Loading"), retry_timeout=3, retry_delay=0.01),
            "`retry_timeout`",
        )
    ],
    "The same wait while you are away": [
        Trial("a server that never ends loading, lowered to 3 s", _outage_while_away, "[waited]")
    ],
    "A server's `Retry-After`": [
        Trial(
            "a Retry-After of 6,000 s",
            _always(http_error(429, "rate_limit_error", "Later", "6000")),
            "failed: HTTP 429",
        )
    ],
    "Compactions in a row after a single step": [
        Trial("an endpoint that refuses every result", _futile_compactions, "cannot make room")
    ],
    "Images in a request": [
        Trial("640 MiB of images, in 16 steps", partial(_images, 10), "[within 64 MiB: True]")
    ],
    "Images from the calls of one step": [
        Trial("640 MiB of images, in one step", partial(_images, 160), "[within 64 MiB: True]")
    ],
}
