"""Loads a fitted model from model.zip. Loading runs no code from the file."""

import json
import zipfile
import zlib
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from nonresponse.data.features import Features
from nonresponse.exceptions import InputError
from nonresponse.io.atomic import recover_interrupted_save
from nonresponse.models.archive import MODEL_FILE_NAME, MODEL_MEMBER, read_archive
from nonresponse.models.base import PropensityModel
from nonresponse.models.migration import migrate_format_1
from nonresponse.models.registry import MODELS
from nonresponse.models.schema import decode_value

_CORRUPT_FILE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    RuntimeError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
)


def load(path: str | PathLike[str]) -> Any:
    """Load a fitted propensity model that `compare` or a model's `save` method wrote.

    Parameters
    ----------
    path : str or path-like
        A model file, or a directory that contains ``model.zip``.

    Returns
    -------
    estimator
        The fitted model. It has no per-case attributes, such as ``propensity_``.

    Raises
    ------
    InputError
        If the file is unreadable or corrupt, or has a newer format.

    Examples
    --------
    >>> X = pd.DataFrame({"age": [20, 30, 40, 50, 60, 70]})
    >>> nr.Logit().fit(X, [0, 1, 0, 1, 0, 1]).save("model.zip")
    >>> nr.load("model.zip").predict_proba(X).shape
    (6, 2)
    """
    path = Path(path)
    recover_interrupted_save(path)
    file = path / MODEL_FILE_NAME if path.is_dir() else path
    try:
        model = _read_model(file)
        _check_model(model)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read the model {file}: {error.strerror or error}.") from None
    except _CORRUPT_FILE_ERRORS as error:
        raise InputError(f"{file} is damaged, or not a model of nonresponse ({error}).") from None
    return model


def _read_model(file: Path) -> PropensityModel:
    format_version, members = read_archive(file)
    encoded = json.loads(members[MODEL_MEMBER])
    if format_version == 1:
        encoded = migrate_format_1(encoded, members)
    type_name = encoded["record"]["type"]
    if type_name not in MODELS:
        raise ValueError(f"unknown model type '{type_name}'")
    # The import registers the schemas of the model and of the classes that it holds.
    MODELS[type_name].import_class()
    model: PropensityModel = decode_value(encoded, members)
    return model


def _check_model(model: PropensityModel) -> None:
    """Raise an error unless `model` is consistent and can score a case."""
    model.check_parameters()
    model.check_fitted_state()
    columns = tuple(np.ones(1) if variable.levels is None else np.zeros(1, np.int64) for variable in model.variables_)
    if not 0 < model.score_encoded(Features(model.variables_, columns))[0] < 1:
        raise ValueError("it gives no propensity")
