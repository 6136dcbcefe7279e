"""What the tests share: real processes, servers and files."""
