"""Builds the pieces that several manifests share."""

from typing import Any

from serving.launch.entry import KEY_VARIABLE
from serving.render.deployment import NAME, SECRETS

Manifest = dict[str, Any]
GIB = 2**30


def manifest(version: str, kind: str, name: str, **body: Any) -> Manifest:
    metadata = {"name": name, "labels": labels()}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **body}


def labels(component: str | None = None) -> dict[str, str]:
    found = {"app.kubernetes.io/name": NAME}
    if component:
        found["app.kubernetes.io/component"] = component
    return found


def selector(*components: str) -> Manifest:
    among = {"key": "app.kubernetes.io/component", "operator": "In", "values": list(components)}
    return {"matchLabels": labels(), "matchExpressions": [among]}


def secret(variable: str) -> Manifest:
    source = {"name": NAME, "key": SECRETS[variable], "optional": variable != KEY_VARIABLE}
    return {"name": variable, "valueFrom": {"secretKeyRef": source}}


def scraped_at(port: int) -> dict[str, str]:
    """Returns the annotations by which Prometheus' usual set-up finds a pod."""
    return {"prometheus.io/scrape": "true", "prometheus.io/port": str(port)}


def probe(path: str, period: int, failures: int) -> Manifest:
    return {
        "httpGet": {"path": path, "port": "http"},
        "periodSeconds": period,
        "timeoutSeconds": period - period // 6,
        "failureThreshold": failures,
    }


def disruption_budget(name: str, *components: str) -> Manifest:
    """Returns a budget that lets a drain take one pod at a time, and any that is broken already."""
    spec = {
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
        "selector": selector(*components),
    }
    return manifest("policy/v1", "PodDisruptionBudget", name, spec=spec)


def literal(text: str) -> str:
    """Escapes text so that Kubernetes expands no variable in it."""
    return text.replace("$", "$$")
