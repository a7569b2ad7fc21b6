"""Passes sample weights to a scikit-learn classifier, including one inside pipelines and meta-estimators."""

from inspect import signature
from typing import Any

from sklearn import config_context
from sklearn.base import is_classifier
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from nonresponse._linalg.arrays import FloatArray, IntArray
from nonresponse.exceptions import InputError


def get_final_step(estimator: Any) -> tuple[str, Any]:
    """Return the parameter prefix and the estimator of a pipeline's last step. Any other estimator is its own."""
    if not isinstance(estimator, Pipeline):
        return "", estimator
    name, step = estimator.steps[-1]
    prefix, final_step = get_final_step(step)
    return f"{name}__{prefix}", final_step


def check_sample_weight_support(estimator: Any) -> None:
    """Raise `InputError` unless `fit_with_weights` can pass sample weights to the classifiers in `estimator`."""
    if not _needs_routing(estimator):
        return
    for component in _get_components(get_final_step(estimator)[1]):
        is_final_classifier = is_classifier(component) and not _wraps_classifier(component)
        if is_final_classifier and not has_fit_parameter(component, "sample_weight"):
            raise InputError(
                f"The model {type(component).__name__} cannot give propensities, since its fit does not take "
                "sample_weight. Use a scikit-learn classifier whose fit does."
            )


def fit_with_weights(estimator: Any, X: Any, y: IntArray, weights: FloatArray) -> None:
    """Fit `estimator` in place, passing `weights` to its classifiers and scorers, but not to its transformers."""
    if not _needs_routing(estimator):
        prefix = get_final_step(estimator)[0]
        estimator.fit(X, y, **{f"{prefix}sample_weight": weights})
        return
    with config_context(enable_metadata_routing=True):
        try:
            for component in _get_components(estimator):
                _request_sample_weight(component)
            estimator.fit(X, y, sample_weight=weights)
        except (UnsetMetadataPassedError, NotImplementedError, TypeError) as error:
            raise InputError(f"Cannot fit the model {type(estimator).__name__} with sample_weight: {error}") from error


def _get_components(estimator: Any) -> list[Any]:
    """Return `estimator`, followed by all the estimators that are nested in its parameters."""
    values = [estimator, *estimator.get_params().values()]
    return [value for value in values if hasattr(value, "fit") and not isinstance(value, type)]


def _wraps_classifier(estimator: Any) -> bool:
    return any(map(is_classifier, _get_components(estimator)[1:]))


def _needs_routing(estimator: Any) -> bool:
    """Return whether the weights can only reach the classifiers through scikit-learn's metadata routing."""
    final_step = get_final_step(estimator)[1]
    wrappers = filter(_wraps_classifier, _get_components(final_step))
    return not all(has_fit_parameter(component, "sample_weight") for component in (final_step, *wrappers))


def _request_sample_weight(estimator: Any) -> None:
    """Declare that `estimator` uses sample weights if it is a classifier, and ignores them otherwise."""
    for method in ("fit", "score"):
        set_request = getattr(estimator, f"set_{method}_request", None)
        if set_request is not None and "sample_weight" in signature(set_request).parameters:
            set_request(sample_weight=is_classifier(estimator))
    scoring = getattr(estimator, "scoring", None)
    if isinstance(scoring, list | tuple):
        scoring = {name: name for name in scoring}
    if isinstance(scoring, dict):
        estimator.scoring = {name: _make_weighted_scorer(scorer) for name, scorer in scoring.items()}
    elif scoring is not None and _wraps_classifier(estimator):
        estimator.scoring = _make_weighted_scorer(scoring)


def _make_weighted_scorer(scoring: Any) -> Any:
    scorer = get_scorer(scoring)
    # A plain function takes no weights.
    return scorer.set_score_request(sample_weight=True) if hasattr(scorer, "set_score_request") else scorer
