"""Trials of the limits on the browser and the office skill. They need `python -m rigs.profiles`."""

from collections.abc import Callable

from bench.limits.pages import SlowPages
from bench.limits.place import Ending, Place, Rows, Trial
from rigs.profiles import IMAGE
from rigs.script import Call, call

_LIMITS = "agent.tools.browser.process"


def _in_docker(place: Place, *calls: Call, host: str = "") -> Ending:
    place.sandbox = "docker"
    return place.calls(
        *calls, options=["--image", IMAGE, *(["--allow-host", host] if host else [])]
    )


def _page(html: str, *calls: Call, seconds: int = 0) -> Callable[[Place], Ending]:
    def run(place: Place) -> Ending:
        if seconds:
            place.scale(_LIMITS, "ACTION_SECONDS", seconds)
        place.write("page.html", [html.encode()])
        return _in_docker(place, call("browser", action="open", url="page.html"), *calls)

    return run


def _slow_page(place: Place) -> Ending:
    place.scale(_LIMITS, "LOAD_SECONDS", 1)
    with SlowPages() as pages:
        opening = call("browser", action="open", url=f"http://{pages.host}/wait/10")
        return _in_docker(place, opening, host=pages.host)


def _slow_conversion(place: Place) -> Ending:
    place.write("a.csv", [b"1,2,3\n" * 1_000_000])
    place.scale("agent.tools.office.skill", "CONVERSION_SECONDS", 1)
    command = "python3 ~/.kimi-agent-office/render.py a.csv"
    return _in_docker(place, call("skill", name="office"), call("shell", command=command))


TRIALS: Rows = {
    "The wait for a page's first byte": [
        Trial("a page after 10 s, scaled to 1 s", _slow_page, "sent nothing in 1 s")
    ],
    "An action in the browser, or a snapshot": [
        Trial(
            "an endless script, scaled to 2 s",
            _page("<script>for (;;);</script>", seconds=2),
            "stopped answering",
        ),
        Trial(
            "endless dialogs, scaled to 2 s",
            _page("<script>for (;;) alert(1)</script>", seconds=2),
            "stopped answering",
        ),
    ],
    "Elements in a snapshot": [
        Trial("a page of 200,000 elements", _page("<i></i>" * 200_000), "a snapshot takes 20,000")
    ],
    "Different messages in the browser's console": [
        Trial(
            "2,000 messages",
            _page(
                "<script>for (let n = 0; n < 2000; n++) console.log(n)</script>",
                call("browser", action="console"),
            ),
            "1,800 earlier messages were dropped",
        )
    ],
    "A conversion by LibreOffice": [
        Trial("1,000,000 rows, scaled to 1 s", _slow_conversion, "did not finish a.csv in 1 s")
    ],
}
