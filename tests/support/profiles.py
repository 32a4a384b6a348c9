"""Images with and without the browser and office profiles."""

import os

import pytest

from agent.sandbox.backends.docker.image import DEFAULT_IMAGE
from agent.sandbox.backends.docker.profiles import profiles_tag
from rigs.profiles import copy_image, ensure_profiles


@pytest.fixture(scope="session")
def profiled_image(docker):
    return ensure_profiles()


@pytest.fixture
def image_to_rebuild(docker, profiled_image):
    """That image without its profiles. The engine still has their layers, so a build is quick."""
    tag = profiles_tag(docker.inspect_image(profiled_image)["Id"])
    whole = docker.inspect_image(tag)["Id"]
    docker.remove_image(tag)
    yield profiled_image
    docker.tag(whole, *tag.split(":"))


@pytest.fixture
def bare_image(docker):
    """An image on which no profile has been built, whatever the developer has."""
    tag = f"kimi-agent-test-bare:{os.urandom(6).hex()}"
    origin = copy_image(docker, DEFAULT_IMAGE, tag)
    yield tag
    for name in (profiles_tag(origin), tag):
        if docker.images(name):
            docker.remove_image(name, force=True)
