"""Thin routes: each finds its subject, calls one function and shows the result."""
