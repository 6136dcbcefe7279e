"""The trainer's entry points: under a worker, and with no service."""
