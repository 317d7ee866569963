"""One Student-t process: its structure, likelihood, posterior and draws."""
