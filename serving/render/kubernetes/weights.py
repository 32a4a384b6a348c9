"""Renders the volume for the weights, and the job that downloads them to it."""

import hashlib
import math
import shlex

from serving.plan.upstream import DRAFT_REPOSITORY
from serving.render.deployment import HUB, NAME, Deployment
from serving.render.kubernetes.parts import GIB, Manifest, labels, literal, manifest, secret

_CLAIM = f"{NAME}-weights"
# The rest is for the draft model, and for files that are half downloaded.
_ROOM = 1.15
HUB_HOME = {"name": "HF_HOME", "value": HUB}


def weights_manifests(deployment: Deployment) -> list[Manifest]:
    model = deployment.plan.inputs.model
    size = math.ceil(model.weights(model.layers).total * _ROOM / GIB)
    spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": f"{size}Gi"}}}
    if deployment.storage_class:
        spec |= {"storageClassName": deployment.storage_class}
    claim = manifest("v1", "PersistentVolumeClaim", _CLAIM, spec=spec)
    return [claim, _job(deployment)] if _downloads(deployment) else [claim]


def weights_volume() -> Manifest:
    return {"name": "weights", "persistentVolumeClaim": {"claimName": _CLAIM}}


def weights_mounts(deployment: Deployment) -> list[Manifest]:
    hub = {"name": "weights", "mountPath": HUB}
    if folder := deployment.weights_folder:
        return [{"name": "weights", "mountPath": folder}, hub | {"subPath": ".huggingface"}]
    return [hub]


def wait_for_download(deployment: Deployment) -> list[Manifest]:
    """Returns the init containers of a replica. Its start-up probe begins only after them."""
    if not _downloads(deployment):
        return []
    script = f"until test -e {_mark(deployment)}; do echo Waiting for the download.; sleep 30; done"
    return [_container(deployment, "wait-for-weights", script, cpu="100m", memory="64Mi")]


def _downloads(deployment: Deployment) -> list[str]:
    inputs, wanted = deployment.plan.inputs, []
    if not deployment.weights_folder:
        wanted.append((inputs.weights, inputs.revision))
    if deployment.plan.draft:
        wanted.append((DRAFT_REPOSITORY, inputs.draft_revision))
    return [shlex.join(["hf", "download", name, "--revision", str(at)]) for name, at in wanted]


def _mark(deployment: Deployment) -> str:
    """Returns the file that says that these very commits are whole."""
    return f'"$HF_HOME/complete-{_digest(_downloads(deployment))}"'


def _job(deployment: Deployment) -> Manifest:
    script = " && ".join([*_downloads(deployment), f"touch {_mark(deployment)}"])
    container = _container(deployment, "download", script, cpu="4", memory="16Gi")
    container["env"].append(secret("HF_TOKEN"))
    pod = {
        "automountServiceAccountToken": False,
        "restartPolicy": "OnFailure",
        "containers": [container],
        "volumes": [weights_volume()],
    }
    spec = {
        "backoffLimit": 20,
        "template": {"metadata": {"labels": labels("download")}, "spec": pod},
    }
    # A job cannot be changed, so another revision or image needs another name.
    return manifest("batch/v1", "Job", f"{NAME}-download-{_digest(spec)}", spec=spec)


def _container(deployment: Deployment, name: str, script: str, **requests: str) -> Manifest:
    return {
        "name": name,
        "image": deployment.image,
        "command": ["sh", "-c", literal(script)],
        "env": [HUB_HOME],
        "resources": {"requests": requests},
        "volumeMounts": weights_mounts(deployment),
    }


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:10]
