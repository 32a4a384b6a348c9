"""The entry point that SGLang calls in each of its processes. Idle unless a feature is named."""

import os
import pkgutil

FEATURES_VARIABLE = "KIMI_SERVING_FEATURES"

# Named, not imported: a server loads only the code of the features it asks for.
FEATURES = {"cpu": "serving.cpu.shims.install:install", "kernels": "serving.plugin.kernels:install"}

# What the launcher looks for in the log.
KERNELS_MARK = "kimi-agent kernels: "
CONFIRMED = "confirmed: "


def requested_features() -> list[str]:
    names = os.environ.get(FEATURES_VARIABLE, "").split(",")
    return [name.strip() for name in names if name.strip()]


def register() -> None:
    """Fails with SystemExit: SGLang only logs an Exception, then serves without the feature."""
    for name in requested_features():
        if name not in FEATURES:
            raise SystemExit(
                f"{FEATURES_VARIABLE} names {name!r}. Choose from: {', '.join(FEATURES)}."
            )
        try:
            pkgutil.resolve_name(FEATURES[name])()
        except Exception as error:
            raise SystemExit(
                f"Error: Cannot add the {name!r} feature to SGLang: {error!r}\n"
                "It is written for the SGLang version in serving/requirements-sglang.txt."
            ) from error
