"""Metric series, as they are stored and read for charts."""
