import pytest

from rigs.daemon_client import Client


@pytest.fixture
def settings(model):
    return {"base_url": model.url, "sandbox": "none", "mode": "auto"}


@pytest.fixture
def join(daemon, home, workspace, settings):
    async def joined(folder=workspace, flags=None, **params):
        return await (await Client.connect(home)).open(folder, settings | (flags or {}), **params)

    return joined
