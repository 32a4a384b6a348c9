"""Describes programs that are too large for every sandbox, so that a tool can ask for them.

The tools say which programs they are. A backend only follows the description.
"""

from collections.abc import Mapping
from typing import NamedTuple


class HostProgram(NamedTuple):
    """A program to look for on this machine's PATH, for a sandbox that has no images."""

    name: str
    """It is empty if only a Python package is wanted."""
    bundled_data: tuple[str, ...] = ()
    """Globs. If one matches beside the program, the program needs its whole folder."""
    python_package: str | None = None
    """A Python that has this package stands in for the program, if that is missing."""


class ProgramSet(NamedTuple):
    """Programs that a sandbox is restarted with when a tool first needs one of them."""

    label: str
    """What the user is told that they are."""
    image: str | None
    """An image that has them. It replaces the default image, once the user has built it.

    Without one they come from a profile, which is a layer on any image.
    """
    on_host: tuple[HostProgram, ...]


class ImageRecipe(NamedTuple):
    """What is needed to build an image."""

    tag: str
    files: Mapping[str, bytes]
    """The build context. The host's trusted certificates are added as certificates.pem."""
    arguments: Mapping[str, str]
    remedy: str
    """What the user can do if the build fails."""
