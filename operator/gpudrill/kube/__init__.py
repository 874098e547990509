"""The one place that talks to the Kubernetes client library."""
