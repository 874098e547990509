"""The learner's one way in: a proxy for the API server, Prometheus and node shells that keeps the journal."""
