"""The spatial logistic Gaussian process, which emulates a whole distribution."""
