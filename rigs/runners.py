"""An image with real test runners, for tests and benchmarks: python -m rigs.runners

Its runners need no network. Go, cargo, CMake, Maven, Gradle and their libraries are Debian's.
"""

import hashlib

from agent.sandbox.backends.docker.engine import connect
from agent.sandbox.backends.docker.image import DEFAULT_IMAGE, build_recipe, inspect_image
from agent.sandbox.programs import ImageRecipe
from rigs.docker_engine import show_steps

_DOCKERFILE = f"""\
FROM {DEFAULT_IMAGE}
RUN apt-get update \\
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \\
        cargo cmake default-jdk-headless golang-go gradle junit4 libmaven-compiler-plugin-java \\
        libmaven-resources-plugin-java libsurefire-java maven nodejs npm \\
 && rm -rf /var/lib/apt/lists/*
COPY certificates.pem /tmp/
# Node looks for packages in every folder above a project, so all of them find /node_modules.
RUN cat /etc/ssl/certs/ca-certificates.crt >> /tmp/certificates.pem \\
 && export NODE_EXTRA_CA_CERTS=/tmp/certificates.pem PIP_CERT=/tmp/certificates.pem \\
 && npm install --prefix /opt/node --no-save --no-audit jest@29.7.0 mocha@11 vite@6 vitest@3 \\
 && ln -s /opt/node/node_modules / \\
 && for name in jest mocha vitest; do ln -s /node_modules/.bin/$name /usr/local/bin; done \\
 && pip install --break-system-packages --no-cache-dir 'django==5.2.*' 'tox==4.*' \\
 && rm -rf /tmp/* /root/.npm
"""
IMAGE = f"kimi-agent-rig:runners-{hashlib.sha256(_DOCKERFILE.encode()).hexdigest()[:12]}"


def ensure_runners() -> str:
    """Builds the image unless the engine has it, and returns its name."""
    with connect("docker") as client:
        if not inspect_image(client, IMAGE):
            recipe = ImageRecipe(
                tag=IMAGE,
                files={"Dockerfile": _DOCKERFILE.encode()},
                arguments={},
                remedy="It needs Debian's packages, npm's and PyPI's.",
            )
            build_recipe(client, recipe, show_steps)
    return IMAGE


if __name__ == "__main__":
    print(ensure_runners())
