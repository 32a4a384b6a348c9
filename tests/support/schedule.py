"""Which tests `make test` leaves to `make test-extended`, and how xdist shares the tests out."""

import compileall
import gc
import os
import sys

import pytest


def pytest_configure(config):
    """Caches bytecode despite PYTHONDONTWRITEBYTECODE, or each child would compile us afresh."""
    sys.dont_write_bytecode = False
    if not hasattr(config, "workerinput"):
        for package in ("agent", "bench", "rigs", "serving"):
            compileall.compile_dir(config.rootpath / package, quiet=2)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """Tests often wait for a child, so more workers than cores keep the cores busy."""
    return (os.cpu_count() or 1) + 1


def _is_extended(item):
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    chosen = {value for value in parameters if isinstance(value, str)}
    if "podman" in chosen or {"podman", "account"} & set(item.fixturenames):
        return True
    if "litellm" in chosen:
        return True
    # On Linux, the case on bubblewrap has run the same guest.
    if sys.platform == "linux" and "kind" in item.fixturenames and "none" in chosen:
        return True
    return "docker" in chosen and not item.get_closest_marker("always_on_docker")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if _is_extended(item):
            item.add_marker("extended")


def pytest_collection_finish():
    """What has been imported stays, so the collector need not walk it again and again."""
    gc.freeze()
    gc.set_threshold(50_000)
