"""A GitHub on loopback, and a runner for its workflows."""
