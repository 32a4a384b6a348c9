"""Real model servers whose replies a test dictates."""
