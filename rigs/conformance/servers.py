"""Starts and kills real llama.cpp, SGLang and LiteLLM's proxy, on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path

import httpx

from agent.model.local.convert import convert
from rigs.conformance import markup
from rigs.conformance.echo_model import WINDOW, Script, chat_template, write_model
from rigs.conformance.proxy_install import ensure_proxy
from rigs.docker_engine import CACHE
from serving.cpu.environment import ensure_environment
from serving.cpu.models import common_settings, write_tokenizer

KEY = "sk-conformance"
_LONGEST_START = 300
# Otherwise LiteLLM fetches tables from the internet, and reads any .env file that it finds.
_PROXY_VARIABLES = {
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_TELEMETRY_DISABLED": "True",
}

Launch = tuple[list[str], dict[str, str]]


class Server(ABC):
    model: str
    ready_path = "/v1/models"

    def __init__(self, folder: Path) -> None:
        self.folder, self.log = folder, folder / "server.log"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._process: subprocess.Popen[bytes] | None = None

    @abstractmethod
    def _launch(self, script: Script) -> Launch:
        """Prepares a start, and returns its command and its extra environment."""

    @abstractmethod
    def is_generating(self) -> bool: ...

    def start(self, script: Script) -> None:
        """Returns once it serves. Its port is the same each time."""
        command, variables = self._launch(script)
        with self.log.open("a") as output:
            self._process = subprocess.Popen(
                command,
                env=os.environ | variables,
                cwd=Path(__file__).parents[2],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        deadline = time.monotonic() + _LONGEST_START
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if self.request("GET", self.ready_path).is_success:
                    return
            time.sleep(0.2)
        raise RuntimeError(f"The server did not start:\n{self.log.read_text()[-5000:]}")

    def kill(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None

    def request(self, method: str, path: str, body: object = None) -> httpx.Response:
        headers = {"Authorization": f"Bearer {KEY}"}
        url = self.url + path
        return httpx.request(method, url, json=body, headers=headers, timeout=60, trust_env=False)


class LlamaCpp(Server):
    model = "echo"

    def _launch(self, script: Script) -> Launch:
        _write_echo(self.folder)
        weights = self.folder / "echo.gguf"
        convert(self.folder, weights, chat_template(self.folder, script, markup.hermes))
        module = "rigs.conformance.llama_server"
        return [sys.executable, "-m", module, str(weights), str(self.port), KEY], {}

    def is_generating(self) -> bool:
        return any(slot["is_processing"] for slot in self.request("GET", "/slots").json())


class SGLang(Server):
    """It has Kimi's name, parsers and grammar, so the agent sends it what it sends Kimi."""

    model = "kimi-k3.1-pro"
    ready_path = "/health"

    def _launch(self, script: Script) -> Launch:
        _write_echo(self.folder)
        template = chat_template(self.folder, script, markup.kimi)
        (self.folder / "chat_template.jinja").write_text(template, encoding="utf-8")
        arguments, variables = common_settings(self.folder, self.model, self.folder, WINDOW)
        own = (
            "--attention-backend torch_native --tool-call-parser kimi_k3 "
            f"--reasoning-parser kimi_k3 --host 127.0.0.1 --port {self.port} --api-key {KEY}"
        )
        command = [str(_sglang_python()), "-I", "-m", "sglang.launch_server"]
        return [*command, *arguments, *own.split()], variables | {"OMP_NUM_THREADS": "1"}

    def is_generating(self) -> bool:
        return any(
            load["num_running_reqs"] for load in self.request("GET", "/v1/loads").json()["loads"]
        )


class LiteLLMProxy(Server):
    """It offers llama.cpp's model under Kimi's name. It must be started apart from `behind`."""

    model = "kimi-k3.1-pro"

    def __init__(self, folder: Path, behind: LlamaCpp) -> None:
        super().__init__(folder)
        self.behind = behind

    def _launch(self, script: Script) -> Launch:
        route = {"model": "hosted_vllm/echo", "api_base": f"{self.behind.url}/v1", "api_key": KEY}
        config = {
            "model_list": [{"model_name": self.model, "litellm_params": route}],
            "general_settings": {"master_key": KEY},
        }
        (self.folder / "config.yaml").write_text(json.dumps(config))
        python = ensure_proxy()
        command = [str(python), "-I", str(python.with_name("litellm"))]
        options = ["--config", str(self.folder / "config.yaml"), "--host", "127.0.0.1"]
        return [*command, *options, "--port", str(self.port)], _PROXY_VARIABLES

    def is_generating(self) -> bool:
        return self.behind.is_generating()


def _sglang_python() -> Path:
    return ensure_environment(CACHE / "sglang", print)


def _write_echo(folder: Path) -> None:
    if not (folder / "config.json").exists():
        write_tokenizer(Path(sys.executable), folder)
        write_model(folder)
