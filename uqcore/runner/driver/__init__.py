"""The driver's side: which runs start, and what is made of their endings."""
