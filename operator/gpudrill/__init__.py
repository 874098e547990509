"""A troubleshooting lab for GPU clusters on Kubernetes."""
