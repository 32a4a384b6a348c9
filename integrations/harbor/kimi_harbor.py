"""kimi-agent as a Harbor agent: `--agent kimi_harbor:KimiAgent`."""

import asyncio
import functools
import importlib.metadata
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, ClassVar, Literal

from harbor.agents.agent_auth_resolution import ModelConnectionSpec, ProviderAccess
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed import base
from harbor.agents.options import Cli, InstalledAgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from pydantic import Field

_HERE = Path(__file__).resolve().parent
_CHECKOUT = _HERE.parents[1]
_ROOT = PurePosixPath("/installed-agent/kimi-agent")
# -I keeps the image's PYTHONPATH and PYTHONHOME away from kimi-agent, but not from its commands.
_PYTHON = f"{_ROOT}/venv/bin/python -I"
_EVENTS = "events.jsonl"
_KEY = "KIMI_AGENT_API_KEY"
_EXIT_LIMIT = 3
# Harbor decides by the type whether a trial's reward counts.
_BY_ERROR_KIND: dict[str | None, type[Exception]] = {
    "context_window": base.ContextWindowExceededError,
    "content_filter": base.AgentSafetyRefusalError,
    "credentials": base.AgentAuthenticationError,
    "quota": base.ApiUsageLimitError,
    "model": base.ApiError,
}
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_preparing = threading.Lock()


class Options(InstalledAgentOptions):
    reasoning_effort: Annotated[Literal["low", "high", "max"] | None, Cli("--effort")] = None
    max_steps: Annotated[int | None, Cli("--max-steps")] = Field(
        default=None, gt=0, description="Model replies for one task."
    )
    max_cost: Annotated[float | None, Cli("--max-cost")] = Field(
        default=None, gt=0, description="Dollars for one task."
    )


class KimiAgent(base.BaseInstalledAgent):
    capabilities = AgentCapabilities(base_url=True, reasoning_effort=True)
    options_model = Options
    MODEL_CONNECTION: ClassVar[ModelConnectionSpec | None] = ModelConnectionSpec(
        default_provider="moonshot",
        agent_provider_access=ProviderAccess([_KEY], ["KIMI_AGENT_BASE_URL"]),
        # Harbor would assume the host in China, and allow only that one through a network policy.
        base_url_overrides={("moonshot", None): "https://api.moonshot.ai/v1"},
    )

    @staticmethod
    def name() -> str:
        return "kimi-agent"

    def get_version_command(self) -> str:
        return f"{_PYTHON} -c 'import agent; print(agent.__version__)'"

    async def install(self, environment: BaseEnvironment) -> None:
        if self.version():
            raise ValueError("kimi-agent is installed from this checkout. Leave out `version`.")
        probe = await self.exec_as_agent(environment, 'echo; echo "$(uname -m) $(id -u)"')
        machine, user = probe.stdout.splitlines()[-1].split()
        await self.exec_as_root(environment, f"mkdir -p {_ROOT}")
        await environment.upload_dir(await asyncio.to_thread(_bundle, machine), str(_ROOT))
        await self.exec_as_root(environment, f"chown -R {int(user)} {_ROOT}")
        await self.exec_as_agent(environment, "sh install.sh", cwd=str(_ROOT))

    @base.with_prompt_template
    async def run(
        self, instruction: str, environment: BaseEnvironment, context: AgentContext
    ) -> None:
        with tempfile.TemporaryDirectory() as folder:
            text = Path(folder, "instruction.md")
            text.write_text(instruction, encoding="utf-8")
            await self._upload_agent_owned_file(environment, text, f"{_ROOT}/instruction.md")
        variables = self._variables()
        launch = shlex.join([f"{_ROOT}/launch.py", ",".join(variables), *self._arguments()])
        events = shlex.quote(str(self.environment_logs_dir / _EVENTS))
        # With exec, no shell stays behind with the key in its environment.
        command = (
            f"echo $$ > {_ROOT}/pid && exec {_PYTHON} {launch} {self.build_cli_flags()} "
            f"< {_ROOT}/instruction.md > {events}"
        )
        try:
            result = await environment.exec(command, env=variables)
        except asyncio.CancelledError:
            # Harbor's timeout only stops waiting: the agent would work on beside the verifier.
            await environment.exec(f"sh {_ROOT}/stop.sh {_ROOT}/pid")
            raise
        if result.return_code not in (0, _EXIT_LIMIT):
            last = await environment.exec(f"tail -n 1 {events}")
            output = f"{result.stdout or ''}{result.stderr or ''}"
            raise _failure(result.return_code, output, last.stdout or "")

    def populate_context_post_run(self, context: AgentContext) -> None:
        """From each request's event, since a run that was killed has no result."""
        path = self.logs_dir / _EVENTS
        events = list(_events(path.read_bytes())) if path.is_file() else []
        if not events:
            return
        requests = [event for event in events if event.get("type") == "usage"]
        costs = [request["cost_usd"] for request in requests]
        context.n_input_tokens = sum(request["usage"]["input"] for request in requests)
        context.n_cache_tokens = sum(request["usage"]["cached"] for request in requests)
        context.n_output_tokens = sum(request["usage"]["output"] for request in requests)
        context.cost_usd = None if None in costs else sum(costs)
        context.metadata = {
            "status": events[-1]["status"] if events[-1].get("type") == "result" else "killed",
            "usage_estimated": any(request.get("estimated") for request in requests),
        }

    def _arguments(self) -> list[str]:
        arguments = ["run", "-", "--json", "--sandbox", "none", "--mode", "auto"]
        if self.model_name:
            # Harbor's usual prefix would send Moonshot's own models through LiteLLM.
            arguments += ["--model", self.model_name.removeprefix("moonshot/")]
        if base_url := self.model_connection.user_supplied_base_url:
            arguments += ["--base-url", base_url]
        return arguments

    def _variables(self) -> dict[str, str]:
        # A provider's key keeps its name, so that MOONSHOT_API_KEY reaches only Moonshot.
        connection = self.model_connection
        variables = {
            **connection.env,
            "KIMI_AGENT_HOME": str(self.environment_logs_dir / "home"),
            "KIMI_AGENT_CHECKPOINTS": "false",
        }
        if self._model_api_key_name:
            variables |= dict.fromkeys((_KEY, self._model_api_key_name), connection.api_key or "")
        elif key := self._get_env(_KEY):
            variables[_KEY] = key
        return variables


def _failure(code: int, output: str, last_event: str) -> Exception:
    detail = f"kimi-agent exited with {code}: {output.strip()[-2000:]}"
    kind = next((event.get("error_kind") for event in _events(last_event.encode())), None)
    return _BY_ERROR_KIND.get(kind, base.NonZeroAgentExitCodeError)(detail)


def _events(data: bytes) -> Iterator[dict[str, Any]]:
    for line in data.split(b"\n"):
        try:
            event = json.loads(line)
        except ValueError:  # A kill can cut the last line short.
            continue
        if isinstance(event, dict):
            yield event


def _bundle(machine: str) -> Path:
    with _preparing:
        return Path(_prepare(machine).name, "bundle")


@functools.cache
def _prepare(machine: str) -> tempfile.TemporaryDirectory[str]:
    """All that a container needs. Made once, so that a job's trials run the same code."""
    folder = tempfile.TemporaryDirectory(prefix="kimi-harbor-")
    bundle, tools = Path(folder.name, "bundle"), Path(folder.name, "tools")
    shutil.copytree(_HERE / "container", bundle, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(_CHECKOUT / "constraints.txt", bundle)
    _uv("build", "--wheel", "--out-dir", str(bundle), str(_CHECKOUT))
    # The static build runs on any Linux image, so the image needs no curl, pip or venv.
    platform = f"--python-platform={machine}-unknown-linux-musl"
    requirement = f"uv=={importlib.metadata.version('uv')}"
    _uv("pip", "install", "--only-binary=:all:", f"--target={tools}", platform, requirement)
    shutil.copy(tools / "bin/uv", bundle)
    if trusted := os.environ.get("SSL_CERT_FILE"):  # The host's network may need them.
        certificates = _CERTIFICATE.findall(Path(trusted).read_bytes())
        (bundle / "certificates.pem").write_bytes(b"\n".join([*certificates, b""]))
    return folder


def _uv(*arguments: str) -> None:
    command = [sys.executable, "-m", "uv", *arguments, "--python", sys.executable]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(
            f"`uv {arguments[0]}` failed on the host: {done.stderr.strip()[-2000:]}\n"
            f"Harbor's environment needs what {_HERE / 'requirements.txt'} lists."
        )
