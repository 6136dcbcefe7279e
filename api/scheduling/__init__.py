"""Who runs where: the queue, the nodes' leases, and the messages that start work."""
