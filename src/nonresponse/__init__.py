"""Nonresponse weights, honest standard errors and a report, from one sample file."""

import lazy_loader

# __init__.pyi lists the public names. Each is imported on first use, so that `--help` does not wait for scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
