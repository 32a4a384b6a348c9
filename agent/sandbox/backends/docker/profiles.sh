#!/bin/bash
# Adds one profile's programs to a Debian image, which may be a project's own.
set -euo pipefail
fail() { echo "$1" >&2; exit 1; }
install_packages() {
    command -v apt-get >/dev/null || fail "This image has no apt-get, so it is not based on Debian."
    apt-get update
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        fontconfig fonts-dejavu-core fonts-liberation fonts-wqy-microhei "$@"
    apt-get clean
    rm -rf /var/lib/apt/lists/*
}

export PIP_NO_CACHE_DIR=1 PIP_PROGRESS_BAR=off PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore
if [ -s /tmp/profile/certificates.pem ]; then export PIP_CERT=/tmp/profile/certificates.pem; fi
case $PROFILE in
browser)
    # The full browser asks Google for updates and autofill, despite Playwright's options.
    install_packages chromium-headless-shell fonts-noto-color-emoji libatomic1 python3-venv
    /usr/bin/python3 -m venv /opt/playwright
    /opt/playwright/bin/pip install playwright==1.66.1
    /opt/playwright/bin/playwright --version
    ;;
office)
    # Carlito and Caladea have the widths of Office's default fonts, so lines break alike.
    install_packages libreoffice-calc libreoffice-impress libreoffice-writer \
        fonts-crosextra-caladea fonts-crosextra-carlito python3-pip
    /usr/bin/python3 -m pip install openpyxl==3.1.5 python-docx==1.2.0 python-pptx==1.0.2
    ;;
esac
