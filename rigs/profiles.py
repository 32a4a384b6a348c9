"""An image with the browser and office profiles, for tests and benchmarks: python -m rigs.profiles

They are built on a copy of the default image, so that no other test starts with them.
"""

import io

import docker

from agent.sandbox.backends.docker.engine import connect
from agent.sandbox.backends.docker.image import DEFAULT_IMAGE, build_image, inspect_image
from agent.sandbox.backends.docker.profiles import build_profile, profiles_tag
from rigs.docker_engine import show_steps

IMAGE = f"kimi-agent-rig:profiles-{DEFAULT_IMAGE.partition(':')[2]}"


def copy_image(client: docker.APIClient, source: str, tag: str) -> str:
    """Makes an image that has the same files and another id, and returns that."""
    dockerfile = io.BytesIO(f"FROM {source}\nLABEL copy={tag}\n".encode())
    build_image(client, tag, "", lambda *_: None, fileobj=dockerfile)
    details = inspect_image(client, tag)
    assert details
    return str(details["Id"])


def ensure_profiles() -> str:
    """Returns the name of the image whose sandboxes have both profiles."""
    with connect("docker") as client:
        origin = copy_image(client, DEFAULT_IMAGE, IMAGE)
        whole = f"{IMAGE}-{profiles_tag(origin).rpartition('-')[2]}"  # It marks a finished build.
        if not (inspect_image(client, whole) and inspect_image(client, profiles_tag(origin))):
            for name in ("browser", "office"):
                build_profile(client, name, origin=origin, base=origin, progress=show_steps)
            repository, tag = whole.split(":")
            client.tag(profiles_tag(origin), repository, tag)
    return IMAGE


if __name__ == "__main__":
    ensure_profiles()
