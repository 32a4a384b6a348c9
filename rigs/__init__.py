"""Real parts for tests and benchmarks, and the one scripted part: the model."""
