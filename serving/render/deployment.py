"""What every format needs to know."""

import json
from dataclasses import dataclass

from serving import weights
from serving.launch.entry import ADMIN_KEY_VARIABLE, KEY_VARIABLE
from serving.plan.arguments import SERVED_NAME, arguments, environment
from serving.plan.planner import Plan

NAME = "kimi"
ENTRY = ["python3", "-m", "serving.launch.entry"]
ROUTER_PORT = 8000
PLACEMENT = "/etc/kimi/placement.json"
HUB = "/root/.cache/huggingface"
SECRETS = {KEY_VARIABLE: "api-key", ADMIN_KEY_VARIABLE: "admin-key", "HF_TOKEN": "hf-token"}
LOAD_SECONDS = 7200
UNTIL_HEALTHY = 'until curl --fail --silent --max-time 30 "$url/health"; do sleep 10; done'
_EVENTS = json.dumps({"publisher": "zmq", "endpoint": "tcp://*:5557"})


@dataclass(frozen=True)
class Deployment:
    plan: Plan
    image: str
    replicas: int
    host: str
    port: int
    router_image: str

    @property
    def gpus_per_node(self) -> int:
        return min(self.plan.wish.count, self.plan.wish.gpu.per_node)

    @property
    def is_amd(self) -> bool:
        return self.plan.wish.gpu.family == "amd"

    @property
    def weights_folder(self) -> str | None:
        """None if they come through Hugging Face's cache."""
        return None if weights.is_repository(self.plan.wish.weights) else self.plan.wish.weights

    @property
    def command(self) -> list[str]:
        """Without where it listens, and which node it is."""
        argv = arguments(self.plan)
        if self.plan.wish.placement:
            argv[argv.index("--init-expert-location") + 1] = PLACEMENT
        # From these events the router learns which replica holds which prefix.
        return [*ENTRY, *argv, *(["--kv-events-config", _EVENTS] if self.replicas > 1 else [])]

    @property
    def environment(self) -> dict[str, str]:
        return environment(self.plan)

    @property
    def worker_host(self) -> str:
        return "0.0.0.0" if self.replicas > 1 else self.host

    def router_command(self, host: str) -> list[str]:
        """The workers' URLs go at the end. It asks each about itself only once, as it starts."""
        folder = self.weights_folder
        # Or else it would look for a repository that is named as the served model.
        tokenizer = f"{folder}/tiktoken.model" if folder else self.plan.wish.weights
        return [
            *("sgl-router", "--model-id", SERVED_NAME, "--tokenizer-path", tokenizer),
            # Its own rendering, which takes no revision, then only picks the replica.
            "--disable-input-ids-forwarding",
            *("--chat-routing", "reorg", "--policy", "cache_aware"),
            *("--host", host, "--port", str(ROUTER_PORT), "--request-timeout-secs", "3600"),
            *("--stale-request-timeout-secs", "3600", "--worker-urls"),
        ]
