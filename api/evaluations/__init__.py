"""Evaluations, and the scores that they give to runs."""
