"""Renders the replicas: a LeaderWorkerSet, with one group for each and one pod for each node."""

import math

from serving.plan.arguments import node_arguments
from serving.plan.planner import ServingPlan
from serving.render.deployment import NAME, PLACEMENT, SECRETS, Deployment
from serving.render.kubernetes import weights
from serving.render.kubernetes.parts import (
    GIB,
    Manifest,
    disruption_budget,
    labels,
    literal,
    manifest,
    probe,
    scraped_at,
    secret,
    selector,
)

# These are estimates for each GPU. A rank's scheduler keeps a core busy, and loading takes more.
_CORES, _PROCESS_GIB, _SHARED_GIB = 6, 16, 8
_IMEX = f"{NAME}-imex"


def replica_manifests(deployment: Deployment) -> list[Manifest]:
    group = {
        "size": deployment.plan.nodes,
        "restartPolicy": "RecreateGroupOnPodRestart",
        "leaderTemplate": _pod(deployment, "leader"),
        "workerTemplate": _pod(deployment, "worker"),
    }
    # A surge would wait for GPUs that the cluster does not have to spare.
    one_at_a_time = {"maxUnavailable": 1, "maxSurge": 0}
    spec = {
        "replicas": deployment.replicas,
        "startupPolicy": "LeaderCreated",
        "rolloutStrategy": {"type": "RollingUpdate", "rollingUpdateConfiguration": one_at_a_time},
        "leaderWorkerTemplate": group,
    }
    found = [
        manifest("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", NAME, spec=spec),
        # Losing any pod restarts its whole group, so workers count too.
        disruption_budget(NAME, "leader", "worker"),
    ]
    if needs_imex(deployment.plan):
        domain = {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": _IMEX}}}
        found.append(manifest("resource.nvidia.com/v1beta1", "ComputeDomain", NAME, spec=domain))
    return found


def needs_imex(plan: ServingPlan) -> bool:
    """Returns whether GPUs share memory across nodes, which takes an IMEX channel."""
    return plan.nodes > 1 and plan.inputs.gpu.linked_nodes


def pod_requests(deployment: Deployment) -> dict[str, str]:
    plan = deployment.plan
    gpus = plan.gpus_per_node
    memory = math.ceil(plan.host_bytes_per_node / GIB) + (_PROCESS_GIB + _SHARED_GIB) * gpus
    return {"cpu": str(_CORES * gpus), "memory": f"{memory}Gi", **_devices(deployment)}


def _devices(deployment: Deployment) -> dict[str, str]:
    plan = deployment.plan
    devices = {plan.recipe.vendor.kubernetes_resource: str(plan.gpus_per_node)}
    if plan.nodes > 1:
        devices |= deployment.rdma
    return devices


def _pod(deployment: Deployment, role: str) -> Manifest:
    plan, container = deployment.plan, _container(deployment)
    shared = {"medium": "Memory", "sizeLimit": f"{_SHARED_GIB * plan.gpus_per_node}Gi"}
    volumes = [weights.weights_volume(), {"name": "shm", "emptyDir": shared}]
    if plan.inputs.placement:
        volumes.append({"name": "placement", "configMap": {"name": f"{NAME}-placement"}})
    annotations = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    if role == "leader":
        annotations |= scraped_at(deployment.port)
        # A restart costs the whole load, so liveness is patient with a long prefill.
        container |= {
            "startupProbe": probe("/health", 30, math.ceil(deployment.load_seconds / 30)),
            "readinessProbe": probe("/ready", 10, 6),
            "livenessProbe": probe("/health", 30, 20),
        }
    spec = {
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 120,
        "tolerations": [{"key": plan.recipe.vendor.kubernetes_resource, "operator": "Exists"}],
        "initContainers": weights.wait_for_download(deployment),
        "containers": [container],
        "volumes": volumes,
    }
    if needs_imex(plan):
        container["resources"]["claims"] = [{"name": "imex"}]
        spec["resourceClaims"] = [{"name": "imex", "resourceClaimTemplateName": _IMEX}]
        same_rack = {
            "labelSelector": selector("leader", "worker"),
            "matchLabelKeys": ["leaderworkerset.sigs.k8s.io/group-index"],
            "topologyKey": "nvidia.com/gpu.clique",
        }
        rule = {"requiredDuringSchedulingIgnoredDuringExecution": [same_rack]}
        spec["affinity"] = {"podAffinity": rule}
    return {"metadata": {"labels": labels(role), "annotations": annotations}, "spec": spec}


def _container(deployment: Deployment) -> Manifest:
    plan = deployment.plan
    place = node_arguments(
        plan.nodes, "0.0.0.0", deployment.port, "$(LWS_WORKER_INDEX)", "$(LWS_LEADER_ADDRESS)"
    )
    env = [{"name": name, "value": value} for name, value in deployment.environment.items()]
    mounts = [*weights.weights_mounts(deployment), {"name": "shm", "mountPath": "/dev/shm"}]
    if plan.inputs.placement:
        mounts.append({"name": "placement", "mountPath": PLACEMENT.rpartition("/")[0]})
    return {
        "name": "sglang",
        "image": deployment.image,
        "command": [*map(literal, deployment.command), *place],
        "env": [*env, weights.HUB_HOME, *map(secret, SECRETS)],
        "ports": [{"name": "http", "containerPort": deployment.port}],
        # A limit on CPU would throttle decoding, and one on memory would kill over an estimate.
        "resources": {"requests": pod_requests(deployment), "limits": _devices(deployment)},
        "securityContext": {"capabilities": {"add": ["IPC_LOCK"]}},
        "volumeMounts": mounts,
    }
