"""Models on disk: writing checkpoints, opening them, and exporting."""
