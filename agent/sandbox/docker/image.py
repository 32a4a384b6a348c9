"""The default sandbox image."""

import hashlib
import io
from collections import deque
from collections.abc import Callable
from pathlib import Path

import docker
from docker.errors import APIError, NotFound

from agent.errors import SandboxError
from agent.sandbox.docker.engine import explained

_DOCKERFILE = (Path(__file__).parent / "Dockerfile").read_bytes()
# Tagged by content, so that an upgrade which changes the Dockerfile builds anew.
DEFAULT_IMAGE = f"kimi-agent-sandbox:{hashlib.sha256(_DOCKERFILE).hexdigest()[:12]}"


def image_exists(client: docker.APIClient, name: str) -> bool:
    with explained(f"look up the image {name}"):
        try:
            client.inspect_image(name)  # type: ignore[no-untyped-call]
        except NotFound:
            return False
        except APIError as error:
            if "invalid reference" in str(error.explanation):
                return False
            raise
    return True


def missing_image(name: str) -> SandboxError:
    return SandboxError(
        f"Docker has no image named {name}. Run `docker pull {name}`, "
        "or correct --image (the `image` setting)."
    )


def build_default_image(
    client: docker.APIClient, base: str | None, progress: Callable[[str], None]
) -> None:
    recent: deque[str] = deque(maxlen=5)
    with explained("build the sandbox image"):
        has_bridge = any(network["Name"] == "bridge" for network in client.networks())
        for entry in client.build(
            fileobj=io.BytesIO(_DOCKERFILE),
            tag=DEFAULT_IMAGE,
            buildargs={"BASE": base} if base else None,
            network_mode=None if has_bridge else "host",
            rm=True,
            forcerm=True,
            decode=True,
        ):
            if "error" in entry:
                raise SandboxError(
                    "\n".join(["Building the sandbox image failed:", *recent, entry["error"]])
                    + "\nThe build needs the base image and Debian's packages. If the base cannot "
                    "be pulled, name a local Debian or Ubuntu image: "
                    "`kimi-agent sandbox build --base IMAGE`."
                )
            text = entry.get("stream") or f"{entry.get('status', '')} {entry.get('progress', '')}"
            for line in filter(None, map(str.strip, text.splitlines())):
                recent.append(line)
                progress(line)
