"""A decoder-only transformer over REMI tokens, whose positions are musical as well as ordinal."""
