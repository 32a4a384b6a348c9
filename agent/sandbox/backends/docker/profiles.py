"""Adds a profile's programs, such as a browser, as a layer on whichever image a project uses.

Each image has one companion that holds all the profiles built on it. A sandbox starts from that,
so a profile costs a restart only when it is first built.
"""

import hashlib
from pathlib import Path

import docker

from agent.protocol.events import ShowProgress
from agent.sandbox.backends.docker.image import build_recipe, inspect_image
from agent.sandbox.programs import ImageRecipe

PROFILES_REPOSITORY = "kimi-agent-profiles"
_FILES = {
    "Dockerfile": (
        b"ARG BASE\nFROM ${BASE}\nUSER root\nARG PROFILE\n"
        b"COPY profiles.sh certificates.pem /tmp/profile/\n"
        b"RUN bash /tmp/profile/profiles.sh && rm -r /tmp/profile\n"
    ),
    "profiles.sh": Path(__file__).with_name("profiles.sh").read_bytes(),
}
_VERSION = hashlib.sha256(b"".join(_FILES.values())).hexdigest()[:12]
_REMEDY = (
    "A profile needs Debian's packages, PyPI, and an image that is based on Debian 12 or later. "
    "Choose one with --image."
)


def short_id(image_id: str) -> str:
    return image_id.rpartition(":")[2][:12]


def profiles_tag(origin: str) -> str:
    return f"{PROFILES_REPOSITORY}:{short_id(origin)}-{_VERSION}"


def with_profiles(client: docker.APIClient, origin: str) -> str | None:
    """Returns the id of the image's companion, if a profile has been built on it."""
    details = inspect_image(client, profiles_tag(origin))
    return str(details["Id"]) if details else None


def build_profile(
    client: docker.APIClient, name: str, *, origin: str, base: str, progress: ShowProgress
) -> str:
    """Adds a profile to those of the image `origin`, whose complete form is `base`."""
    tag = profiles_tag(origin)
    arguments = {"BASE": with_profiles(client, origin) or base, "PROFILE": name}
    build_recipe(client, ImageRecipe(tag, _FILES, arguments, _REMEDY), progress)
    return tag
