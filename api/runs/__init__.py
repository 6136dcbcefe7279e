"""From a submitted spec to a run, and what a run has besides checkpoints and metrics."""
