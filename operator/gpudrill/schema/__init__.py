"""The data that crosses between parts: snapshots, actions, reports, facts, effects and records."""
