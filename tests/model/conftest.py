import pytest


@pytest.fixture(params=["direct", "litellm"])
def agent(request, agent):
    """Every test here that takes `agent` is part of the contract for both transports."""
    agent.flags["transport"] = request.param
    return agent
