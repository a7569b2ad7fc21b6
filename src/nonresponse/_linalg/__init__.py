"""The design matrix and the solver, shared by the models and by calibration."""
