"""Where files lie: the store, the locations that specs name, and the folders that hold models."""
