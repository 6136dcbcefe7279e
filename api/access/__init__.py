"""Who may call the API, and whom it calls back."""
