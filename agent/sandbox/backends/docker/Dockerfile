ARG BASE=debian:bookworm-slim
FROM ${BASE}
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        bash ca-certificates curl g++ gcc git less libc6-dev locales make ncurses-base netbase \
        patchelf pkg-config procps python-is-python3 python3 python3-dev python3-pip \
        python3-pytest python3-venv ripgrep tzdata \
 && localedef --inputfile=en_US --charmap=UTF-8 en_US.UTF-8 \
 && rm -rf /var/lib/apt/lists/*
# The git tool sets the filter itself. In shell it would fail, since repositories are read-only.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends git-lfs \
 && git config --system --remove-section filter.lfs \
 && rm -rf /var/lib/apt/lists/*
