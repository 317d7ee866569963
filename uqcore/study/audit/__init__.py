"""The audit trail: what made each number, and what has been edited since."""
