"""The ways of reaching a model: directly, or through LiteLLM."""
