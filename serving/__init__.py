"""Self-hosting Kimi K3.1 Pro on SGLang. Imports nothing from `agent`."""
