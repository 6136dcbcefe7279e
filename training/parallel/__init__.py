"""A plain model, built and spread over the ranks."""
