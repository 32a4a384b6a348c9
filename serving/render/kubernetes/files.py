"""Puts the manifests in two files, so that deleting the servers leaves the weights."""

from serving.render.deployment import NAME, Deployment
from serving.render.kubernetes.parts import Manifest, labels, manifest
from serving.render.kubernetes.replicas import needs_imex, pod_requests, replica_manifests
from serving.render.kubernetes.routers import router_manifests
from serving.render.kubernetes.weights import weights_manifests
from serving.render.yaml_text import yaml_text

WEIGHTS_FILE = "kubernetes-weights.yaml"


def kubernetes_file(deployment: Deployment) -> str:
    asked = ", ".join(f"{name}: {amount}" for name, amount in pod_requests(deployment).items())
    usage = ["# Needs the LeaderWorkerSet controller."]
    if needs_imex(deployment.plan):
        usage.append("# Needs NVIDIA's DRA driver, for the IMEX channel.")
    usage += [
        f"# Each node must have room for {asked}.",
        f"#   kubectl create secret generic {NAME} --from-file=api-key --from-file=admin-key",
    ]
    if deployment.plan.inputs.placement:
        usage.append(f"#   kubectl create configmap {NAME}-placement --from-file=placement.json")
    usage.append(f"#   kubectl apply -f {WEIGHTS_FILE} -f kubernetes.yaml")
    return "\n".join([*usage, yaml_text(*server_manifests(deployment))])


def weights_file(deployment: Deployment) -> str:
    usage = "# The volume must be one that all nodes can share. Deleting it deletes the weights.\n"
    if deployment.weights_folder:
        usage += "# Copy your weights to its root before you apply kubernetes.yaml.\n"
    else:
        usage += f"# For a private repository, add hf-token to the secret {NAME}.\n"
    return usage + yaml_text(*weights_manifests(deployment))


def server_manifests(deployment: Deployment) -> list[Manifest]:
    found = [*replica_manifests(deployment), _service(deployment)]
    if deployment.replicas > 1:
        found += router_manifests(deployment)
    return found


def _service(deployment: Deployment) -> Manifest:
    port = {"name": "http", "port": deployment.port, "targetPort": "http"}
    spec: Manifest = {"selector": labels("leader"), "ports": [port]}
    if deployment.replicas > 1:
        # Routers do not share where they have put a session, so a client must stay with one.
        spec |= {
            "selector": labels("router"),
            "sessionAffinity": "ClientIP",
            "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 86400}},
        }
    # The controller makes a headless service under the set's own name.
    return manifest("v1", "Service", f"{NAME}-api", spec=spec)
