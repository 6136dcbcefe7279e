"""The dashboard: a shell page and ES modules, which use only the public routes."""
