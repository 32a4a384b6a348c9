"""Runs llama.cpp's server: python -m rigs.conformance.llama_server WEIGHTS PORT KEY"""

import signal
import sys
from typing import Any

import xllamacpp

from rigs.conformance.echo_model import WINDOW


def main(weights: str, port: str, key: str) -> None:
    llama: Any = xllamacpp
    parameters = llama.CommonParams()
    parameters.model.path = weights
    parameters.model_alias = {"echo"}
    parameters.n_ctx, parameters.n_parallel = WINDOW, 1
    parameters.use_jinja = parameters.endpoint_metrics = True
    parameters.ui = False
    parameters.hostnames, parameters.port, parameters.api_keys = ["127.0.0.1"], int(port), [key]
    parameters.cpuparams.n_threads = parameters.cpuparams_batch.n_threads = 1
    _server = llama.Server(parameters)  # It serves for as long as it is held.
    signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
