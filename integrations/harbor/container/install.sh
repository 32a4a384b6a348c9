# Installs the wheel in this folder, and changes nothing outside it.
set -eu
unset PYTHONHOME PYTHONPATH UV_PYTHON VIRTUAL_ENV
export UV_NO_CONFIG=1 UV_NO_CACHE=1 UV_PYTHON_INSTALL_DIR="$PWD/python"
if [ -s certificates.pem ]; then
    export SSL_CERT_FILE="$PWD/certificates.pem"
fi
chmod +x uv
if ! ./uv venv --quiet --no-project --python '>=3.11' venv; then
    echo "kimi-agent needs Python 3.11+. The image has none, and uv could not download one." \
        "Add it to the image, or pass --ae UV_PYTHON_INSTALL_MIRROR=URL." >&2
    exit 1
fi
./uv pip install --quiet --python venv/bin/python --constraints constraints.txt ./*.whl
