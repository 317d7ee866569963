"""The one search, which chooses runs for every stage that has a question."""
