"""The `history_matching` stage."""
