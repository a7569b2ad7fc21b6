"""The jobs that compare propensity models, and that score new cases with one."""
