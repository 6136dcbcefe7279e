"""What all kinds of job share: their states, their attempts, and what their workers report."""
