"""Speed and memory measurements. Their targets live here, not in tests."""
