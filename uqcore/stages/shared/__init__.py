"""What several stages use: refusals, figures and ways to store results."""
