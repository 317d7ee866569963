"""Calibration of many unknowns, by waves of runs that close in on the posterior.

Each wave is drawn from the posterior so far. The observed values are regressed on the unknowns'
normal scores over the latest waves, and the prior is conditioned on that linear model, with the
covariance of its residuals added to the observations' error. This is iterated posterior
linearisation (García-Fernández et al., 2015).
"""
