"""Renders the routers, which find the replicas by watching their pods."""

from serving import router
from serving.render.deployment import NAME, ROUTER_PORT, ROUTER_SECRETS, Deployment
from serving.render.kubernetes.parts import (
    Manifest,
    disruption_budget,
    labels,
    manifest,
    probe,
    scraped_at,
    secret,
)

_ROUTER = f"{NAME}-router"
_RBAC = "rbac.authorization.k8s.io"


def router_manifests(deployment: Deployment) -> list[Manifest]:
    spec = {
        "replicas": 2,
        # A router is ready only once a replica is.
        "progressDeadlineSeconds": deployment.load_seconds + 600,
        "strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
        "selector": {"matchLabels": labels("router")},
        "template": _pod(deployment),
    }
    watching = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]}
    return [
        manifest("v1", "ServiceAccount", _ROUTER),
        manifest(f"{_RBAC}/v1", "Role", _ROUTER, rules=[watching]),
        manifest(
            f"{_RBAC}/v1",
            "RoleBinding",
            _ROUTER,
            roleRef={"apiGroup": _RBAC, "kind": "Role", "name": _ROUTER},
            subjects=[{"kind": "ServiceAccount", "name": _ROUTER}],
        ),
        manifest("apps/v1", "Deployment", _ROUTER, spec=spec),
        disruption_budget(_ROUTER, "router"),
    ]


def _pod(deployment: Deployment) -> Manifest:
    leaders = [f"{name}={value}" for name, value in labels("leader").items()]
    command = [
        *router.ENTRY,
        *("--service-discovery", "--service-discovery-namespace", "$(POD_NAMESPACE)"),
        *("--service-discovery-port", str(deployment.port), "--selector", *leaders),
        # A replica that failed a few checks would otherwise be gone until the next full search.
        "--no-remove-unhealthy-workers",
        *router.arguments([], host="0.0.0.0", port=ROUTER_PORT, metrics_host="0.0.0.0"),
    ]
    namespace = {"fieldRef": {"fieldPath": "metadata.namespace"}}
    container = {
        "name": "router",
        "image": deployment.router_image,
        "command": command,
        "env": [{"name": "POD_NAMESPACE", "valueFrom": namespace}, *map(secret, ROUTER_SECRETS)],
        "ports": [
            {"name": "http", "containerPort": ROUTER_PORT},
            {"name": "metrics", "containerPort": router.METRICS_PORT},
        ],
        "resources": {"requests": {"cpu": "2", "memory": "4Gi"}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "readinessProbe": probe(router.READY_PATH, 5, 2),
        "livenessProbe": probe(router.LIVE_PATH, 10, 6),
        # The service needs a moment to stop sending requests here.
        "lifecycle": {"preStop": {"exec": {"command": ["sleep", "10"]}}},
    }
    apart = {
        "maxSkew": 1,
        "topologyKey": "kubernetes.io/hostname",
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": labels("router")},
    }
    spec = {
        "serviceAccountName": _ROUTER,
        # On SIGTERM the router gives its streams three minutes to end.
        "terminationGracePeriodSeconds": 200,
        "topologySpreadConstraints": [apart],
        "containers": [container],
    }
    metadata = {"labels": labels("router"), "annotations": scraped_at(router.METRICS_PORT)}
    return {"metadata": metadata, "spec": spec}
