"""Users' own methods: the public classes, and what fits them to the engine."""
