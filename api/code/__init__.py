"""Users' code: its archives, and their environments on the nodes. Nothing here imports any of it."""
