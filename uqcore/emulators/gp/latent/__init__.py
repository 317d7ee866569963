"""Processes that are seen only indirectly: through a sign, a bound or the size of an error."""
