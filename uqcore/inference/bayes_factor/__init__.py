"""The Bayes factor of a discrepancy against an exact code."""
