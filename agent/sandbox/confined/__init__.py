"""Short-lived children of the agent's own Python, which parse bytes and can do nothing else."""
