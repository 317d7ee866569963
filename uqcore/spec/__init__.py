"""The study file: its schema, its sections and its messages."""
