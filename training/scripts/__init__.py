"""Users' own scripts. Each rank starts one as its child, and turns what it does into the journal's records."""
