"""Trials of the limits on the tools."""

import json
import shutil
from collections.abc import Callable
from functools import partial

from bench.limits.pages import SlowPages
from bench.limits.pictures import blank_png, blank_webp, noisy_png
from bench.limits.place import Ending, Place, Rows, Trial, calling_once, mebibytes
from rigs.flood import Body, endless, flooding
from rigs.script import Call, call


def _on_file(name: str, blocks: Body, *calls: Call) -> Callable[[Place], Ending]:
    def run(place: Place) -> Ending:
        place.write(name, blocks())
        return place.calls(*calls)

    return run


def _image(blocks: Body) -> Callable[[Place], Ending]:
    return _on_file("image", blocks, call("read", path="image"))


def _large_png() -> list[bytes]:
    return [*blank_png(1, 1), *mebibytes(320)]


def _six_images(side: int, place: Place) -> Ending:
    png = blank_png(side, side)
    return place.calls(*(call("read", path=str(place.write(f"{n}.png", png))) for n in range(6)))


def _hide_ripgrep(place: Place) -> None:
    (folder := place.folder / "bin").mkdir()
    for name in ("bash", "env", "git", "python3"):
        (folder / name).symlink_to(shutil.which(name) or name)
    place.environment["PATH"] = str(folder)


def _slow_search(place: Place) -> Ending:
    """Searches with a pattern that backtracks for years, where there is no ripgrep."""
    _hide_ripgrep(place)
    place.scale("agent.tools.files.finder", "_TIMEOUT_SECONDS", 1)
    place.write("a.txt", [b"a" * 60 + b"b"])
    return place.calls(call("search", pattern="(a+)+$"))


def _listing(place: Place) -> Ending:
    _hide_ripgrep(place)
    place.fill(2_000_000)
    return place.calls(call("search", pattern=""))


def _endless_search(place: Place) -> Ending:
    with flooding(endless(b" "), 200, "application/json") as url:
        place.set(search_url=url.split("?")[0])
        return place.calls(call("web_search", query="x"))


def _endless_page(place: Place) -> Ending:
    with flooding(endless(b"word "), 200, "text/plain") as url:
        return place.calls(call("fetch", url=url), options=["--allow-host", url.split("/")[2]])


def _fetch(path: str, place: Place) -> Ending:
    place.scale("agent.sandbox.network.download", "_SECONDS", 1)
    with SlowPages() as pages:
        fetch = call("fetch", url=f"http://{pages.host}/{path}")
        return place.calls(fetch, options=["--allow-host", pages.host])


def _syntax(place: Place) -> Ending:
    place.write("large.py", [b"first = 1\n", *mebibytes(5, b"value = 1\n")])
    ending = place.calls(call("edit", path="large.py", old="first = 1", new="first = ("))
    is_made = b"first = (" in (place.workspace / "large.py").read_bytes()
    return ending.noting(f"edited: {is_made}, checked: {'syntax' in place.results()[0].lower()}")


def _slow_command(place: Place) -> Ending:
    place.scale("agent.tools.shell.shell", "TIMEOUT_SECONDS", 1)
    return place.calls(call("shell", command="sleep 10"))


def _on_terminal(command: str) -> Call:
    return call("shell", command=command, terminal=True)


def _busy_terminal(place: Place) -> Ending:
    place.scale("agent.sandbox.terminal.program", "WAIT_SECONDS", 1)
    return place.calls(_on_terminal("while :; do :; done"))


def _hook(on_host: bool, place: Place) -> Ending:
    hook = f'event = "before_tool"\ncommand = "seq 20000; false"\nhost = {json.dumps(on_host)}'
    place.write("../home/config.toml", [b"[[hooks]]\n", hook.encode()])
    ending = place.calls(call("shell", command="true"))
    return ending.noting(f"cut: {7000 < len(place.results()[0]) < 9000}")


_LARGE, _LINES = partial(mebibytes, 320), b"x" * 127 + b"\n"
_SEARCH, _UNFINISHED = call("search", pattern="x"), "too large to finish"
TRIALS: Rows = {
    "A file for `write` or `edit`, an image or a notebook": [
        Trial("reading an image of 320 MiB", _image(_large_png), "Use shell"),
        Trial(
            "editing 320 MiB",
            _on_file("a", _LARGE, call("edit", path="a", old="x", new="y")),
            "Use shell",
        ),
    ],
    "An image": [
        Trial("six images of 1,000 megapixels", partial(_six_images, 31_623), "cannot be shown"),
        Trial("an image 1,000,000 wide", _image(partial(blank_png, 10**6, 1)), "100,000 a side"),
        Trial("within: six of 100 megapixels", partial(_six_images, 10_000), "shown at 2000"),
    ],
    "A WebP image": [
        Trial("a WebP of 250 megapixels", _image(partial(blank_webp, 15_812)), "cannot be shown"),
        Trial("within: one of 25 megapixels", _image(partial(blank_webp, 5000)), "shown at 2000"),
    ],
    "An image as the model gets it": [
        Trial("an image 20,000 wide", _image(partial(blank_png, 20_000, 2000)), "at 2000 x 200"),
        Trial("an image of 30 MiB", _image(partial(noisy_png, 2805)), "shown at 2000"),
    ],
    "A command's time": [
        Trial(
            "a command of 10 s, given 1 s",
            calling_once(call("shell", command="sleep 10", timeout=1)),
            "timed out",
        ),
        Trial("a command of 10 s, with a default of 1 s", _slow_command, "goes on as job 1"),
    ],
    "A command's output as the model gets it": [
        Trial(
            "300,000 characters of output",
            calling_once(call("shell", command="seq 52000")),
            "all of the output is in",
        )
    ],
    "A command's output that is kept": [
        Trial(
            "80 MiB of output",
            calling_once(call("shell", command="seq 10500000")),
            "the first 8,388,608 bytes are in",
        )
    ],
    "The wait for a program on a": [
        Trial("a busy program, scaled to 1 s", _busy_terminal, "has been running for 1 second")
    ],
    "What is typed at a time": [
        Trial(
            "40,000 bytes of input",
            calling_once(_on_terminal("cat"), call("job", id=1, input="x" * 40_000)),
            "Nothing was typed",
        )
    ],
    "What scrolls off a terminal between two calls": [
        Trial("640 KiB of lines", calling_once(_on_terminal("seq 95000")), "output is left out")
    ],
    "What a program prints on its terminal": [
        Trial("endless lines", calling_once(_on_terminal("yes")), "floods its terminal"),
        Trial("endless bytes", calling_once(_on_terminal("cat /dev/urandom")), "floods its"),
        Trial(
            "endless sequences that are slow to draw",
            calling_once(_on_terminal(r"yes $'x\e[99b\e[99L' | tr -d '\n'")),
            "floods its terminal",
        ),
    ],
    "A search": [
        Trial("an endless search, scaled to 1 s", _slow_search, _UNFINISHED),
        Trial(
            "240 MiB of matches",
            _on_file("a", partial(mebibytes, 240, _LINES), _SEARCH),
            _UNFINISHED,
        ),
    ],
    "Matching lines shown": [
        Trial("2,000 matches", _on_file("a", lambda: [b"x\n" * 2000], _SEARCH), "200 of 2,000")
    ],
    "Files listed in a sandbox without ripgrep": [
        Trial("listing 2,000,000 files", _listing, _UNFINISHED)
    ],
    "A search's glob": [
        Trial(
            "a glob of 10,000 characters",
            calling_once(call("search", pattern="", glob="a" * 10_000)),
            "1,000 characters",
        ),
        Trial(
            "a glob of 4,096 alternatives",
            calling_once(call("search", pattern="", glob="{a,b}" * 12)),
            "256 alternatives",
        ),
    ],
    "A page for `fetch`": [Trial("an endless page", _endless_page, "5,242,880 characters")],
    "A `fetch`": [
        Trial("a page after 10 s, scaled to 1 s", partial(_fetch, "wait/10"), "took too long"),
        Trial("50 redirects", partial(_fetch, "hop/50"), "after 5 redirects"),
    ],
    "A `web_search`": [Trial("an endless answer", _endless_search, "search service failed")],
    "A file whose syntax is checked after an edit": [
        Trial("breaking a file of 5 MiB", _syntax, "[edited: True, checked: False]")
    ],
    "Steps in a plan": [
        Trial("a plan of 500 steps", calling_once(call("plan", steps=["a"] * 500)), "50 steps")
    ],
    "Options of a question": [
        Trial(
            "a question with 80 options",
            calling_once(call("ask", question="Which?", options=list(map(str, range(80))))),
            "up to 8 options",
        )
    ],
    "A hook's output": [
        Trial("a hook that prints 100,000 characters", partial(_hook, False), "[cut: True]"),
        Trial("the same hook on the host", partial(_hook, True), "[cut: True]"),
    ],
}
