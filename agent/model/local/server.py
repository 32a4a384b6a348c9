"""The child process that runs llama.cpp, so that its crashes and logs stay out of the agent.

It reads one line of JSON from stdin, answers with one on stdout, and lives until stdin closes.
"""

import json
import os
import socket
import sys
import threading
from pathlib import Path
from typing import Any

from agent.errors import AgentError
from agent.model.local.weights import obtain

# llama.cpp's default of 0.8 makes small models stray; 0 makes them repeat a mistake.
_TEMPERATURE = 0.3


def main() -> None:
    order = json.loads(sys.stdin.readline())
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    watcher = threading.Thread(target=_exit_with_parent)
    watcher.start()
    try:
        weights = obtain(order["source"], Path(order["cache"]))
        with open(order["log"], "wb") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        print(json.dumps({"loading": weights.name}), file=answers, flush=True)
        server = _serve(weights, order["window"], order["key"])
        answer = {"url": server.listening_address}
    except Exception as error:
        code = error.exit_code if isinstance(error, AgentError) else None
        answer = {"error": str(error), "exit_code": code}
    print(json.dumps(answer), file=answers, flush=True)
    watcher.join()


def _exit_with_parent() -> None:
    sys.stdin.read()
    os._exit(0)


def _serve(weights: Path, window: int, key: str) -> Any:
    import xllamacpp

    llama: Any = xllamacpp
    parameters = llama.CommonParams()
    parameters.model.path = str(weights)
    parameters.n_ctx = window
    parameters.n_parallel = 1
    parameters.use_jinja = True
    parameters.ui = False
    parameters.hostnames = ["127.0.0.1"]
    parameters.port = _free_port()
    parameters.api_keys = [key]
    parameters.sampling.temp = _TEMPERATURE
    parameters.cpuparams.n_threads = parameters.cpuparams_batch.n_threads = _threads()
    return llama.Server(parameters)


def _threads() -> int:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(cores, 8)  # Decoding is bound by memory; more threads only contend.


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


if __name__ == "__main__":
    main()
