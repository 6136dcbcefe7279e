"""What the parts say to each other: the API and its workers, and a worker and its trainer."""
