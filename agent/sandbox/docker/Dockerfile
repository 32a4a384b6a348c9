ARG BASE=debian:bookworm-slim
FROM ${BASE}
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        bash ca-certificates curl gcc git libc6-dev make patchelf procps \
        python-is-python3 python3 python3-pip python3-pytest python3-venv ripgrep \
 && rm -rf /var/lib/apt/lists/*
