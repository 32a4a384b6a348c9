"""Talking to a model: endpoints, transports, stream assembly, retries and prices."""
