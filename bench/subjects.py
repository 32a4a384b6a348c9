"""The agents that are measured, and how each is pointed at a scripted model."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from rigs.script import Reply, call, calling

TASK = "Run the commands."
_MODEL, _WINDOW = "kimi-k3.1-pro", 1_048_576


@dataclass(frozen=True)
class Launch:
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Subject:
    shell_tool: str
    launch: Callable[[str, Path], Launch]
    """Given the model's URL and a home folder."""
    last_reply: Reply = field(default_factory=lambda: Reply("Done."))


def kimi_agent(*options: str, sandbox: str = "docker", checkpoints: bool = True) -> Subject:
    command = [str(Path(sys.executable).with_name("kimi-agent")), "run", TASK, *options]
    command += ["--sandbox", sandbox, "--mode", "auto", "--json"]
    environment = {} if checkpoints else {"KIMI_AGENT_CHECKPOINTS": "false"}
    return Subject("shell", lambda url, _: Launch([*command, "--base-url", url], environment))


def pi(program: Path) -> Subject:
    def launch(url: str, home: Path) -> Launch:
        model = {"id": _MODEL, "reasoning": True, "contextWindow": _WINDOW}
        provider = {"baseUrl": url, "api": "openai-completions", "apiKey": "x", "models": [model]}
        (home / ".pi/agent").mkdir(parents=True, exist_ok=True)
        (home / ".pi/agent/models.json").write_text(json.dumps({"providers": {"p": provider}}))
        return Launch(
            [str(program), "--provider", "p", "--model", _MODEL, "--mode", "json", "-p", TASK],
            {"PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PI_SKIP_VERSION_CHECK": "1"},
        )

    return Subject("bash", launch)


def kimi_code(program: Path) -> Subject:
    def launch(url: str, _: Path) -> Launch:
        environment = {
            "KIMI_MODEL_NAME": _MODEL,
            "KIMI_MODEL_API_KEY": "x",
            "KIMI_MODEL_BASE_URL": url,
            "KIMI_MODEL_MAX_CONTEXT_SIZE": str(_WINDOW),
            "KIMI_DISABLE_TELEMETRY": "1",
            "KIMI_CODE_NO_AUTO_UPDATE": "1",
            "KIMI_CODE_MODEL_CATALOG_REFRESH_ON_START": "0",
        }
        return Launch([str(program), "-p", TASK, "--output-format", "stream-json"], environment)

    return Subject("Bash", launch)


def mini_swe_agent(program: Path) -> Subject:
    def launch(url: str, _: Path) -> Launch:
        environment = {
            "MOONSHOT_API_BASE": url,
            "MOONSHOT_API_KEY": "x",
            "MSWEA_CONFIGURED": "true",
            "MSWEA_COST_TRACKING": "ignore_errors",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        }
        options = ["-m", f"moonshot/{_MODEL}", "-t", TASK, "-y", "--exit-immediately", "-l", "0"]
        return Launch([str(program), *options], environment)

    ending = calling(call("bash", command="echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"))
    return Subject("bash", launch, ending)
