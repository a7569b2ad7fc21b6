"""Defaults and limits that the settings share with the weighting code. It imports no numerical library."""

from collections.abc import Mapping
from typing import Any

MAX_REPLICATE_COUNT = 10_000


def get_default_model(method: str) -> str | None:
    return None if method in ("cells", "none") else "stack"


def add_default_parameters(model: Any, method: str, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return `parameters` of `model`, with those that `method` needs by default."""
    # Cells cannot carry a regressor's effect.
    defaults = {"regressors": "none"} if model == "mob" and method == "cells" else {}
    return defaults | dict(parameters)
