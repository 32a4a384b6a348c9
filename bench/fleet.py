"""Two real SGLang replicas on the CPU, behind the real router: python -m bench.fleet [PART...]

The parts are `routing`, `stall` and `failover`. Together they take about twenty minutes on
two cores. It exits 1 on a miss.
"""

import contextlib
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any

import httpx

from rigs.docker_engine import CACHE
from serving import router
from serving.launch.processes import running
from serving.launch.state import ServerFolder, ServerRecord

_PORT, _KEY = 27000, "bench-key"
_DEVELOPERS, _SECONDS = 16, 120
_CHUNK, _CHUNKS = 256, 5
_AGENTS = 3
_QUESTION = "What is the capital of France?"


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        (folder / "project").mkdir()
        (folder / "cache").mkdir()
        for name in ("sglang", "router"):
            (CACHE / name).mkdir(parents=True, exist_ok=True)
            (folder / "cache" / name).symlink_to(CACHE / name)
        own = {n: v for n, v in os.environ.items() if not n.startswith(("KIMI_", "MOONSHOT_"))}
        self._environment = own | {"KIMI_AGENT_HOME": str(folder), router.KEY_VARIABLE: _KEY}
        headers = {"Authorization": f"Bearer {_KEY}"}
        self.http = httpx.Client(headers=headers, timeout=900, trust_env=False)

    @property
    def record(self) -> ServerRecord:
        record = ServerFolder(self.folder / "serve").read()
        assert record
        return record

    def command(self, *arguments: object, check: bool = True) -> str:
        done = subprocess.run(
            [sys.executable, "-P", "-m", "agent", *map(str, arguments)],
            cwd=self.folder / "project",
            env=self._environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if done.returncode and (check or not done.stdout):
            raise RuntimeError(done.stderr)
        return done.stdout

    def workers(self, url: str) -> list[dict[str, Any]]:
        admin = {"Authorization": f"Bearer {self.record.admin_key}"}
        with contextlib.suppress(httpx.TransportError):
            return list(self.http.get(f"{url}/workers", headers=admin).json()["workers"])
        return []

    @contextlib.contextmanager
    def another_router(self, policy: str) -> Iterator[str]:
        record, port = self.record, _PORT + 1
        urls, url = [replica.url for replica in record.replicas], f"http://127.0.0.1:{port}"
        arguments = router.arguments(
            urls, host="127.0.0.1", port=port, metrics_port=port + 1, policy=policy
        )
        command = [record.router_command[0], "-I", router.__file__, *arguments]
        keys = {router.KEY_VARIABLE: _KEY, router.ADMIN_KEY_VARIABLE: record.admin_key}
        with subprocess.Popen(command, env=keys, stdout=subprocess.DEVNULL) as process:
            try:
                _wait_for(lambda: sum(each["is_healthy"] for each in self.workers(url)) == 2)
                yield url
            finally:
                process.kill()


def routing(bench: Bench) -> bool:
    print("Routing      Requests Cached  Ideal  Ratio | Requests each, gap | Tokens each, gap")
    met = _load(bench, "sessions", [bench.record.url])
    with bench.another_router(router.SESSIONS) as second:
        met &= _load(bench, "two routers", [bench.record.url, second])
    with bench.another_router("--policy round_robin") as blind:
        _load(bench, "round robin", [blind])
    return met


def _load(bench: Bench, name: str, urls: list[str]) -> bool:
    """Splits the team among the routers, as a proxy that hashes the session's header does."""

    def run(number: int) -> list[dict[str, Any]]:
        options = f"--developers {_DEVELOPERS // len(urls)} --seconds {_SECONDS} --out {number}"
        options += " --context 1536 --pauses 0.02 --json"
        report = bench.command("serve", "load", urls[number], *options.split(), check=False)
        return list(json.loads(report)["rounds"][0]["measurements"])

    with ThreadPoolExecutor() as pool:
        sent = [each for share in pool.map(run, range(len(urls))) for each in share]
    prompt, cached, ideal = (
        sum(each[f"{kind}_tokens"] for each in sent)
        for kind in ("prompt", "cached", "ideal_cached")
    )
    by_replica = [[m for m in sent if m["replica"] == each.url] for each in bench.record.replicas]
    requests = [len(own) for own in by_replica]
    tokens = [sum(m["prompt_tokens"] + m["output_tokens"] for m in own) for own in by_replica]
    gap, token_gap = (1 - min(loads) / max(loads) for loads in (requests, tokens))
    print(
        f"{name:<12} {len(sent):>8} {cached / prompt:>6.1%} {ideal / prompt:>6.1%} "
        f"{cached / ideal:>6.1%} | {requests} {gap:.0%} | {tokens} {token_gap:.0%}"
    )
    failed = any(each["error"] for each in sent)
    return cached >= 0.95 * ideal and max(gap, token_gap) <= 0.2 and not failed


def stall(bench: Bench) -> bool:
    """Goes by the median, since the machine's load can change between the two halves of a trial."""
    return statistics.median(_stall_in_chunks(bench) for _ in range(3)) <= 1.5


def _stall_in_chunks(bench: Bench) -> float:
    """Times each chunk of one prompt alone, and then a stream beside another prompt as long."""
    url, session = f"{bench.record.url}/generate", {router.SESSION_HEADER: "one-replica"}
    arrivals: list[float] = []
    finished = threading.Event()

    def prefill(tokens: list[int]) -> tuple[float, float]:
        began = time.monotonic()
        body = {"input_ids": tokens, "sampling_params": {"max_new_tokens": 1}}
        bench.http.post(url, json=body, headers=session).raise_for_status()
        return began, time.monotonic()

    def stream() -> None:
        sampling = {"max_new_tokens": 4000, "ignore_eos": True}
        body = {"text": "Once upon a time", "sampling_params": sampling, "stream": True}
        with bench.http.stream("POST", url, json=body, headers=session) as response:
            for line in response.raise_for_status().iter_lines():
                if line.startswith("data:"):  # The router's keep-alive comments are no tokens.
                    arrivals.append(time.monotonic())
                    if finished.is_set():
                        return

    alone, cold = (random.choices(range(1000, 40000), k=_CHUNK * _CHUNKS) for _ in range(2))
    spans = [prefill(alone[: _CHUNK * (number + 1)]) for number in range(_CHUNKS)]
    chunks = [end - start for start, end in spans]
    with ThreadPoolExecutor() as pool:
        streaming = pool.submit(stream)
        try:
            _wait_for(lambda: len(arrivals) > 5 or streaming.done())
            began, ended = prefill(cold)
        finally:
            finished.set()
        streaming.result()
    longest = max(b - a for a, b in pairwise(arrivals) if b > began and a < ended)
    print(
        f"Stall: {longest:.2f} s of a prefill of {ended - began:.2f} s. Its chunks alone took "
        f"{', '.join(f'{seconds:.2f}' for seconds in chunks)} s. The stall is "
        f"{longest / max(chunks):.2f} times the slowest, and "
        f"{longest / statistics.mean(chunks):.2f} times their mean."
    )
    return longest / max(chunks)


def failover(bench: Bench) -> bool:
    record = bench.record
    victim = record.replicas[0]

    def replies_begun() -> list[str]:
        lines = bench.http.get(f"{victim.url}/metrics", follow_redirects=True).text.splitlines()
        return [line for line in lines if "time_to_first_token_seconds_count" in line]

    def kill() -> None:
        earlier = replies_begun()
        _wait_for(lambda: replies_begun() != earlier)  # So it dies in mid-reply.
        for pid in running(victim):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        bench.command("serve", "restart", "--replica", 0)

    bench.command("serve", "warm")
    met = _runs_during(bench, "A kill, and that replica's start", kill)
    return met & _runs_during(bench, "A rolling restart", lambda: bench.command("serve", "restart"))


def _runs_during(bench: Bench, name: str, disturb: Callable[[], object]) -> bool:
    finished, events = threading.Event(), list[dict[str, Any]]()

    def work() -> None:
        options = ("--sandbox", "none", "--mode", "plan", "--json")
        while not finished.is_set():
            lines = bench.command("run", _QUESTION, *options, check=False).splitlines()
            events.extend(map(json.loads, lines))

    with ThreadPoolExecutor(_AGENTS) as pool:
        agents, began = [pool.submit(work) for _ in range(_AGENTS)], time.monotonic()
        try:
            _wait_for(lambda: bool(events) or any(agent.done() for agent in agents))
            disturb()
        finally:
            finished.set()
        for agent in agents:
            agent.result()
    results = [event for event in events if event["type"] == "result"]
    retries = sum(event["type"] == "retry" for event in events)
    endings = Counter(result["error"] or result["status"] for result in results)
    print(f"{name}, {time.monotonic() - began:.0f} s: {dict(endings)}, {retries} retries by agents")
    return set(endings) == {"done"}


def _wait_for(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 600
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.1)


def main() -> int:
    parts = {part.__name__: part for part in (routing, stall, failover)}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"There is no part {unknown.pop()}. Choose from {', '.join(parts)}.")
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder))
        options = f"--dev smollm2 --replicas 2 --port {_PORT} -- --chunked-prefill-size {_CHUNK}"
        try:
            bench.command("serve", "up", *options.split())
            for name in sys.argv[1:] or parts:
                met = parts[name](bench)
                missed |= not met
                verdict = "met" if met else "MISSED"
                print(f"{name}: {verdict}, at a load average of {os.getloadavg()[0]:.1f}\n")
        finally:
            bench.command("serve", "down")
    return missed


if __name__ == "__main__":
    sys.exit(main())
