"""Describes a deployment in the terms that all the formats share."""

import re
from dataclasses import dataclass

from serving import router, weights
from serving.errors import ServingError
from serving.launch.entry import ADMIN_KEY_VARIABLE, KEY_VARIABLE
from serving.plan.arguments import arguments, environment
from serving.plan.planner import ServingPlan

NAME = "kimi"
ENTRY = ["python3", "-m", "serving.launch.entry"]
ROUTER_PORT = 8000
PLACEMENT = "/etc/kimi/placement.json"
HUB = "/root/.cache/huggingface"
SECRETS = {KEY_VARIABLE: "api-key", ADMIN_KEY_VARIABLE: "admin-key", "HF_TOKEN": "hf-token"}
ROUTER_SECRETS = (router.KEY_VARIABLE, router.ADMIN_KEY_VARIABLE)


@dataclass(frozen=True, kw_only=True)
class Deployment:
    plan: ServingPlan
    image: str
    replicas: int
    host: str
    port: int
    router_image: str
    base_image: str
    load_seconds: int
    rdma: dict[str, str]
    """The amount of each resource by which a pod gets its node's RDMA devices."""
    storage_class: str | None

    @property
    def weights_folder(self) -> str | None:
        """Returns the weights' folder, or None if they come through Hugging Face's cache."""
        return None if weights.is_repository(self.plan.inputs.weights) else self.plan.inputs.weights

    @property
    def command(self) -> list[str]:
        """Returns the server's command, without its address and its node's rank."""
        argv = arguments(self.plan)
        if self.plan.inputs.placement:
            argv[argv.index("--init-expert-location") + 1] = PLACEMENT
        return [*ENTRY, *argv]

    @property
    def environment(self) -> dict[str, str]:
        return environment(self.plan)

    @property
    def worker_host(self) -> str:
        return "0.0.0.0" if self.replicas > 1 else self.host

    @property
    def router_command(self) -> list[str]:
        """Returns the router's command on a node, to which the replicas' URLs are appended."""
        flags = router.arguments([], host=self.host, port=ROUTER_PORT, metrics_host=self.host)
        return [*router.ENTRY, *flags]


def parse_rdma(text: str) -> dict[str, str]:
    if text == "none":
        return {}
    found = re.fullmatch(r"([a-z0-9.-]+/[\w.-]+)(?:=([1-9][0-9]*))?", text, re.ASCII)
    if not found:
        raise ServingError(
            f"--rdma takes a resource such as rdma/ib or vpc.amazonaws.com/efa=32, or none, not "
            f"{text!r}."
        )
    return {found[1]: found[2] or "1"}


def check_names(*names: str) -> None:
    """Refuses a name or an address that would break the line that it is put in."""
    if not all(name.isprintable() and " " not in name for name in names):
        raise ServingError("A name or an address has a space or a line break. Correct it.")


def default_base_image(plan: ServingPlan) -> str:
    if plan.recipe.vendor.base_image is None:
        raise ServingError("Name SGLang's ROCm image for this GPU with --base-image.")
    return plan.recipe.vendor.base_image
