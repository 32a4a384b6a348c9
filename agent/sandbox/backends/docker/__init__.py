"""Runs the sandbox in Docker or Podman. No other package imports the docker SDK."""

from agent.imports import import_without

import_without(["requests"], extras=["chardet"])  # It would add 13 ms to every start.
