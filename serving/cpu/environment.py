"""Makes a virtual environment in which SGLang runs without a GPU."""

import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

from serving.venvs import installed

PACKAGE = Path(__file__).resolve().parents[1]
LIBRARIES = PACKAGE / "requirements-cpu.txt"
WITHOUT_DEPENDENCIES = PACKAGE / "requirements-cpu-no-deps.txt"

# As in pyproject.toml, which a wheel does not carry. An editable install's copy can be stale.
ENTRY_POINTS = """\
[sglang.srt.plugins]
kimi_agent = serving.plugin:register

[sglang.srt.platforms]
kimi_agent_cpu = serving.cpu:platform_class
"""

# This module fails to import when torchvision is built for CUDA and torch is not. SGLang imports
# torchvision before it loads plugins, so a .pth file blanks the module as Python starts.
TORCHVISION_FIX = (
    "import sys; sys.modules['torchvision._meta_registrations'] = type(sys)('blank')\n"
)


def ensure_environment(folder: Path, progress: Callable[[str], None]) -> Path:
    """Returns the Python of the environment in `folder`, which it installs or updates if needed."""
    if sys.platform != "linux":
        raise RuntimeError("SGLang needs Triton, which exists only for Linux. Use a Linux VM.")
    pins = [
        line
        for path in (LIBRARIES, WITHOUT_DEPENDENCIES)
        for line in path.read_text().splitlines()
        if not line.startswith("#")
    ]
    steps = {
        "Installing torch and SGLang's libraries (several GB, once)": ["-r", str(LIBRARIES)],
        "Installing SGLang": ["--no-deps", "-r", str(WITHOUT_DEPENDENCIES)],
    }
    with installed("SGLang", folder, pins, steps, progress) as venv:
        _expose_package(venv)
    return venv / "bin" / "python"


def _expose_package(venv: Path) -> None:
    """Links `serving` alone: its parent may be a site-packages whose versions clash with these."""
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(venv)}))
    link = site / "serving"
    if link.resolve() != PACKAGE:
        link.unlink(missing_ok=True)
        link.symlink_to(PACKAGE)
    files = {
        "kimi_agent-0.dist-info/METADATA": "Metadata-Version: 2.1\nName: kimi-agent\nVersion: 0\n",
        "kimi_agent-0.dist-info/entry_points.txt": ENTRY_POINTS,
        "torchvision_on_cpu.pth": TORCHVISION_FIX,
    }
    for name, text in files.items():
        path = site / name
        # A server that is starting may be reading these.
        if not path.exists() or path.read_text() != text:
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
