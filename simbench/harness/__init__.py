"""Scenario files, seeds, the cache, dispatch and comparison. Knows no biology."""
