"""Brings a backend up and down, and is the Python API to a running one."""
