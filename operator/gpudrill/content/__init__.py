"""Loads scenarios, runbooks and manifests."""
