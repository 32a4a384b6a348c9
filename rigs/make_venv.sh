#!/bin/sh
# Makes the virtual environment named by $1, with Python 3.11 or later.
set -eu

for python in ${PYTHON:-python3 python3.13 python3.12 python3.11} none; do
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
done
if [ "$python" = none ]; then
    python=python3
    if command -v python3 >/dev/null; then
        echo "kimi-agent needs Python 3.11 or later. Install one, then run: make PYTHON=its/path" >&2
        exit 2
    fi
fi

# Debian and Ubuntu ship venv's installer as a package of its own.
if ! "$python" -c 'import ensurepip' 2>/dev/null; then
    sudo=""
    if [ "$(id -u)" != 0 ]; then
        answer=n
        if [ -t 0 ]; then
            printf 'Use sudo to install python3-venv? [y/N] '
            read -r answer
        fi
        case "$answer" in
            [yY]*) sudo=sudo ;;
            *) echo "Install Python 3.11 or later with venv (python3-venv), then try again." >&2; exit 2 ;;
        esac
    fi
    $sudo apt-get -qq update || true
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get -qq install --yes ca-certificates python3-venv >/dev/null
fi

"$python" -m venv "$1"
