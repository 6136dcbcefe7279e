"""Dal Segno against its peers, each in the same run and on the same work. See docs/benchmarks.md."""
