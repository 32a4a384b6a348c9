"""The embedded model: llama.cpp behind a loopback port."""
