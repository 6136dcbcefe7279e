"""How an attempt's processes are started and ended."""
