"""Renders one Docker Compose file, which is run on every node."""

from collections.abc import Iterable
from typing import Any

from serving.launch.entry import KEY_VARIABLE, is_loopback
from serving.plan.arguments import node_arguments
from serving.plan.planner import ServingPlan
from serving.render.deployment import HUB, NAME, PLACEMENT, ROUTER_SECRETS, SECRETS, Deployment
from serving.render.yaml_text import yaml_text


def compose_file(deployment: Deployment) -> str:
    plan = deployment.plan
    usage = ["# docker compose up --detach"]
    if plan.nodes > 1:
        usage = ["# On each node: NODE_RANK=N HEAD_ADDRESS=FIRST-NODE docker compose up --detach"]
    services = {"sglang": _server(deployment)}
    if deployment.replicas > 1:
        usage.append(
            "# Then on one node, with the same key:\n"
            "#   REPLICA_0=FIRST-NODE REPLICA_1=... docker compose up --detach router"
        )
        services["router"] = _router(deployment)
    document = {"name": NAME, "services": services}
    return "\n".join([*usage, yaml_text(document)])


def _server(deployment: Deployment) -> dict[str, Any]:
    plan, host = deployment.plan, deployment.worker_host
    place = node_arguments(
        plan.nodes, _literal(host), deployment.port, "${NODE_RANK:?}", "${HEAD_ADDRESS:?}"
    )
    volumes = _model_files(deployment)
    if plan.inputs.placement:
        volumes.append(_bind("./placement.json", PLACEMENT))
    probe = "127.0.0.1" if host == "0.0.0.0" else host
    if ":" in probe:
        probe = f"[{probe}]"
    return {
        "image": _literal(deployment.image),
        "build": ".",
        "entrypoint": [*map(_literal, deployment.command), *place],
        "environment": deployment.environment | _secrets(deployment, SECRETS),
        "network_mode": "host",
        "ipc": "host",
        "init": True,
        "ulimits": {"memlock": -1},
        "volumes": volumes,
        **_device_access(plan),
        "healthcheck": {
            "test": [
                "CMD",
                "curl",
                "--fail",
                "--silent",
                f"http://{probe}:{deployment.port}/health",
            ],
            "interval": "30s",
            "timeout": "30s",
            "start_period": f"{deployment.load_seconds}s",
        },
        "stop_grace_period": "60s",
        "restart": "on-failure:2",
    }


def _device_access(plan: ServingPlan) -> dict[str, Any]:
    vendor = plan.recipe.vendor
    keys: dict[str, Any] = {}
    devices = list(vendor.devices)
    if plan.nodes > 1:
        devices.append("/dev/infiniband")
    if devices:
        keys["devices"] = devices
    if vendor.groups:
        keys["group_add"] = list(vendor.groups)
    if vendor.driver:
        gpus = {"driver": vendor.driver, "count": plan.gpus_per_node, "capabilities": ["gpu"]}
        keys["deploy"] = {"resources": {"reservations": {"devices": [gpus]}}}
    return keys


def _router(deployment: Deployment) -> dict[str, Any]:
    urls = [
        f"http://${{REPLICA_{n}:-unset.invalid}}:{deployment.port}"
        for n in range(deployment.replicas)
    ]
    return {
        "image": _literal(deployment.router_image),
        "profiles": ["router"],
        "entrypoint": [*map(_literal, deployment.router_command), *urls],
        "environment": _secrets(deployment, ROUTER_SECRETS),
        "network_mode": "host",
        "init": True,
        "stop_grace_period": "200s",
        "restart": "unless-stopped",
    }


def _secrets(deployment: Deployment, names: Iterable[str]) -> dict[str, str]:
    """Passes on the variables of whoever runs Compose, so that the file holds no key."""
    secrets = {name: f"${{{name}:-}}" for name in names}
    if not is_loopback(deployment.worker_host):
        secrets[KEY_VARIABLE] = f"${{{KEY_VARIABLE}:?any address but loopback needs a key}}"
    return secrets


def _model_files(deployment: Deployment) -> list[dict[str, Any]]:
    hub = _bind("${HF_HOME:-~/.cache/huggingface}", HUB, read_only=False)
    folder = deployment.weights_folder
    return [hub, _bind(_literal(folder), _literal(folder))] if folder else [hub]


def _bind(source: str, target: str, read_only: bool = True) -> dict[str, Any]:
    return {"type": "bind", "source": source, "target": target, "read_only": read_only}


def _literal(text: str) -> str:
    """Escapes text so that Compose expands no variable in it."""
    return text.replace("$", "$$")
