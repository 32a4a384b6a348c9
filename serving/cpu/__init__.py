"""Real SGLang on a CPU, for development. No GPU deployment runs the shims in here."""

from serving.plugin import requested_features


def platform_class() -> str | None:
    """SGLang asks every installed platform whether it applies, on GPU machines too."""
    if "cpu" in requested_features():
        return "serving.cpu.shims.platform:TorchCpuPlatform"
    return None
