"""Blind listening tests: which samples pair, who hears them in what order, and what the votes say."""
