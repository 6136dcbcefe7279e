"""One folder a method. Its `method.py` defines `METHOD` and its `synthetic.py` defines `write`."""
