"""Checkpoints: their references, aliases and retention."""
