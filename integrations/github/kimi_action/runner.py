"""What a step gets from GitHub's runner, and gives back to it."""

import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any


class ActionError(Exception):
    """It ends the step. The message has the cause and the remedy."""


def given(name: str) -> str:
    return os.environ.get(f"INPUT_{name.upper().replace('-', '_')}", "").strip()


def is_on(name: str) -> bool:
    if given(name).lower() not in ("", "true", "false"):
        raise ActionError(f"The input {name} takes true or false.")
    return given(name).lower() == "true"


def event() -> Any:
    """Read from its file, since the runner prints a step's inputs to the log."""
    return json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())


def repository_url() -> str:
    return f"{os.environ['GITHUB_SERVER_URL']}/{os.environ['GITHUB_REPOSITORY']}"


def run_url() -> str:
    return f"{repository_url()}/actions/runs/{os.environ['GITHUB_RUN_ID']}"


def run_link() -> str:
    return f"[the run]({run_url()})"


def set_outputs(outputs: Mapping[str, object]) -> None:
    with open(os.environ["GITHUB_OUTPUT"], "a", encoding="utf-8") as file:
        file.writelines(f"{name}={value}\n" for name, value in outputs.items())


def summarise(markdown: str) -> None:
    with open(os.environ["GITHUB_STEP_SUMMARY"], "a", encoding="utf-8", errors="replace") as file:
        file.write(markdown)


def say(text: str) -> None:
    """Prints one line, in which the runner finds no command."""
    line = re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", text).replace("##[", "## [")
    print(f"kimi-agent: {line}", flush=True)


def run_step(step: Callable[[], int]) -> int:
    try:
        return step()
    except ActionError as error:
        say(str(error))
        return 1
