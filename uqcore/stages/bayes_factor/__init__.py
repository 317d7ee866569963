"""The `bayes_factor` stage."""
