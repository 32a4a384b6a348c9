"""Renders the manifests for Kubernetes."""
