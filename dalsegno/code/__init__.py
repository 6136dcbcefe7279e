"""Users' code: packed into an archive that is known by its digest, and unpacked to be run."""
