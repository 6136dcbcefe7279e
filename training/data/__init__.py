"""From sources to micro-batches: list, prepare, split, order, load."""
