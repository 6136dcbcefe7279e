"""Scoring a checkpoint, and the verdict on it."""
