"""`method: ensemble`: its waves of runs, its result, and what the report says of it."""
