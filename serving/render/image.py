"""Renders the Dockerfile, which adds a wheel of this package to SGLang's image."""

from serving import router
from serving.constants import SGLANG_VERSION


def dockerfile(base: str, wheel: str, with_router: bool) -> str:
    version = "import importlib.metadata as m; v = m.version('sglang')"
    install = "RUN python3 -m pip install --no-deps --break-system-packages"
    text = (
        f"ARG BASE={base}\n"
        "FROM $BASE\n"
        f"RUN python3 -c \"{version}; assert v.split('+')[0] == '{SGLANG_VERSION}', v\"\n"
        f"COPY {wheel} /tmp/\n"
        "# Its dependencies are the agent's, and would break SGLang's pins.\n"
        f"{install} --no-index /tmp/{wheel}\n"
    )
    if with_router:
        text += f"{install} {' '.join(router.REQUIREMENTS)}\n"
    return text
