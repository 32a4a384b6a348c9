import pytest

from tests.support.groups import IMPORTS_LITELLM


@pytest.fixture(params=["direct", pytest.param("litellm", marks=IMPORTS_LITELLM)])
def agent(request, agent):
    """Every test here that takes `agent` is part of the contract for both transports."""
    agent.flags["transport"] = request.param
    return agent
