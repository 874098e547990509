"""The operator, which reconciles Drill objects."""
