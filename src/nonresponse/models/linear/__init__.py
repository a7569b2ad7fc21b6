"""Logit and probit models of response: maximum likelihood, stepwise and Bayesian."""
