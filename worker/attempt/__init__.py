"""One attempt on this node: it is staged, watched, shipped and published."""
