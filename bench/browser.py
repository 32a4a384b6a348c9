"""What the browser tool costs: python -m bench.browser

Whole tool calls, timed on the host, with Chromium in Docker. Exits 1 on a miss.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

from bench.goals import goal
from bench.three_d import median_ms
from rigs.profiles import ensure_profiles
from rigs.tool_bench import ToolBench

_ROW = "<tr><td>Order {0}<td><a href='#{0}'>Details</a><td><input aria-label=Note><td><button>Send"


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        bench = ToolBench("docker", Path(folder).resolve(), ensure_profiles())

        def call(action: str, **arguments: object) -> None:
            output = bench("browser", action=action, **arguments)
            assert not output.is_error, output.text

        for rows in (125, 1250):  # Each has eight elements.
            table = "".join(map(_ROW.format, range(rows)))
            (bench.workspace / f"{rows}.html").write_text(f"<h1>Orders</h1><table>{table}</table>")
        try:
            bench("shell", command="true")
            began = time.perf_counter()
            call("open", url="125.html")
            first = 1000 * (time.perf_counter() - began)
            snapshot = median_ms(lambda: call("snapshot"), 21)
            figures = {
                "the first page, with the browser's start": first,
                "opening it again": median_ms(lambda: call("open"), 7),
                "a click, with its changes": median_ms(lambda: call("click", ref="h1"), 7),
                "a screenshot": median_ms(lambda: call("screenshot"), 7),
            }
            call("open", url="1250.html")
            figures["a snapshot of 10,000 elements"] = median_ms(lambda: call("snapshot"), 5)
        finally:
            bench.close()
    print(f"load {os.getloadavg()[0]:.1f}")
    for label, milliseconds in figures.items():
        print(f"       {label}, ms: {milliseconds:.0f}")
    return not goal("a warm snapshot of 1,000 elements, ms", snapshot, at_most=300)


if __name__ == "__main__":
    sys.exit(main())
