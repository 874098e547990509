"""The workloads: each turns a container's spec and its devices into logs, metrics and an exit code."""
