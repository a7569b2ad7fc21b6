"""The methods that bias.py compares. Each returns a mean and a 95% interval for every domain and outcome."""

import logging
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import stdtrit
from sklearn.model_selection import StratifiedKFold
from xgboost import XGBClassifier, XGBRegressor

from accuracy.scenarios import Trial

# Indexed by domain (the whole sample first), outcome, and then estimate, standard error and the interval's limits.
Estimates = np.ndarray
_MAX_RAKING_LEVELS = 20
_MIN_RAKING_RESPONDENTS = 20
_MIN_AIPW_PROPENSITY = 0.02


def get_domain_masks(frame: pd.DataFrame, domain: str | None) -> list[np.ndarray]:
    levels = sorted(set(frame[domain])) if domain else []
    return [np.ones(len(frame), bool), *((frame[domain] == level).to_numpy() for level in levels)]


def _estimate_means(trial: Trial, weights: np.ndarray, values: np.ndarray) -> Estimates:
    """Return weighted means of `values` (cases by outcomes), with linearized errors that take the weights as fixed."""
    sample = trial.sample
    design = trial.design
    strata = sample[design["strata"]].to_numpy() if "strata" in design else np.zeros(len(sample))
    psu = sample[design["psu"]].to_numpy() if "psu" in design else np.arange(len(sample))
    estimates = []
    for mask in get_domain_masks(sample, trial.domain):
        item_weights = (weights * mask)[:, None] * ~np.isnan(values)
        shares = item_weights / item_weights.sum(axis=0)
        means = np.nansum(shares * values, axis=0)
        psu_totals = pd.DataFrame(np.nan_to_num(shares * (values - means))).groupby([strata, psu]).sum()
        by_stratum = psu_totals.groupby(level=0)
        se = np.sqrt(by_stratum.var().mul(by_stratum.size(), axis=0).sum().to_numpy())
        half_width = stdtrit(len(psu_totals) - by_stratum.ngroups, 0.975) * se
        estimates.append(np.column_stack([means, se, means - half_width, means + half_width]))
    return np.array(estimates)


def _estimate_with_weights(trial: Trial, weights: np.ndarray) -> Estimates:
    return _estimate_means(trial, weights * trial.responded, trial.observed[trial.outcomes].to_numpy(float))


def _encode_predictors(trial: Trial) -> pd.DataFrame:
    """Return indicators and standardized numbers, with a flag for missing values, which the peers reject."""
    predictors = trial.sample[trial.predictors]
    encoded = pd.get_dummies(predictors, dummy_na=True, dtype=float)
    encoded = pd.concat([encoded.fillna(encoded.median()), predictors.select_dtypes("number").isna() * 1.0], axis=1)
    values = encoded.to_numpy()[:, encoded.std().to_numpy() > 0]
    return pd.DataFrame((values - values.mean(axis=0)) / values.std(axis=0)).add_prefix("x")


def estimate_unadjusted(trial: Trial, _: int) -> Estimates:
    return _estimate_with_weights(trial, trial.base_weights)


def estimate_by_raking(trial: Trial, _: int) -> Estimates:
    """Rake the respondents to the sample's margins, with numbers cut at quintiles and small levels pooled."""
    base_weights = trial.base_weights
    margins = []
    for name in trial.predictors:
        column = trial.sample[name]
        if pd.api.types.is_numeric_dtype(column) and column.nunique() > _MAX_RAKING_LEVELS:
            column = pd.qcut(column, 5, duplicates="drop")
        codes = pd.factorize(column, use_na_sentinel=False)[0]
        counts = np.bincount(codes, trial.responded)
        margins.append(
            np.unique(np.where(counts[codes] < _MIN_RAKING_RESPONDENTS, counts.argmax(), codes), False, True)[1]
        )
    weights = base_weights * trial.responded
    for _ in range(100):
        for codes in margins:
            weights = weights * (np.bincount(codes, base_weights) / np.bincount(codes, weights))[codes]
    return _estimate_with_weights(trial, weights)


def estimate_with_weightpipe(engine: str, trial: Trial, _: int) -> Estimates:
    """Use weightpipe's propensity weighting, in five classes."""
    from weightpipe import WeightPipe

    encoded = _encode_predictors(trial)
    frame = encoded.assign(base=trial.base_weights, responded=trial.responded * 1)
    with warnings.catch_warnings(action="ignore"):
        pipe = WeightPipe(frame, weight="base").nonresponse(
            respondent="responded",
            method="propensity",
            engine=engine,
            formula="~ " + " + ".join(encoded),
            num_classes=5,
        )
        return _estimate_with_weights(trial, np.asarray(pipe.weights))


def estimate_by_aipw(trial: Trial, _: int) -> Estimates:
    """Use augmented inverse propensity weighting, with XGBoost models that are cross-fitted in five folds."""
    X = _encode_predictors(trial).to_numpy(np.float32)
    Y = trial.observed[trial.outcomes].to_numpy(float)
    base_weights = trial.base_weights
    # Stopping on the held-out fold leaks one number, in the peer's favour.
    parameters = {"max_depth": 3, "learning_rate": 0.15, "n_estimators": 300, "early_stopping_rounds": 10, "n_jobs": 1}
    folds = list(StratifiedKFold(5, shuffle=True, random_state=0).split(X, trial.responded))

    def cross_fit(model: XGBClassifier | XGBRegressor, y: np.ndarray) -> np.ndarray:
        predictions = np.empty(len(y))
        for training, held_out in folds:
            training, validation = (rows[~np.isnan(y[rows])] for rows in (training, held_out))
            weights = base_weights[training] / base_weights[training].mean()
            model.fit(
                X[training], y[training], sample_weight=weights, eval_set=[(X[validation], y[validation])], verbose=0
            )
            is_classifier = isinstance(model, XGBClassifier)
            predictions[held_out] = (
                model.predict_proba(X[held_out])[:, 1] if is_classifier else model.predict(X[held_out])
            )
        return predictions

    propensity = cross_fit(XGBClassifier(**parameters), trial.responded * 1.0).clip(_MIN_AIPW_PROPENSITY)
    predictions = np.column_stack([cross_fit(XGBRegressor(**parameters), y) for y in Y.T])
    factors = trial.responded / propensity
    factors *= base_weights.sum() / (base_weights @ factors)
    pseudo_outcomes = predictions + factors[:, None] * np.nan_to_num(Y - predictions)
    # An item's estimand is its mean among those who answer it, or would have.
    is_unanswered = np.isnan(Y) & trial.responded[:, None]
    answer_rates = 1 - is_unanswered.sum(axis=0) / trial.responded.sum()
    has_gaps = answer_rates < 1
    if has_gaps.any():
        answered = np.where(trial.responded[:, None], ~is_unanswered, np.nan)
        for index in np.flatnonzero(has_gaps):
            rates = cross_fit(XGBRegressor(**parameters), answered[:, index])
            shares = rates + factors * np.nan_to_num(answered[:, index] - rates)
            expected = rates * predictions[:, index]
            totals = expected + factors * (np.nan_to_num(Y[:, index]) - expected)
            mean = base_weights @ totals / (base_weights @ shares)
            pseudo_outcomes[:, index] = mean + (totals - mean * shares) / np.average(shares, weights=base_weights)
    return _estimate_means(trial, base_weights, pseudo_outcomes)


def estimate_with_default(trial: Trial, replicate_count: int, *, names_domain: bool = False) -> Estimates:
    """Use the default weights. Unless it `names_domain` in `by`, the job is not told the domain."""
    # A worker chooses the package's version after it has imported this module.
    import nonresponse as nr

    logging.disable(logging.WARNING)
    observed = trial.observed
    by = [trial.domain] if trial.domain else []
    result = nr.weight(
        observed,
        response="responded",
        predictors=trial.predictors,
        outcomes=trial.outcomes,
        by=by if names_domain else [],
        # In some ACIC settings a large group always responds.
        allow_leak=trial.predictors,
        **trial.design,
        replicates=replicate_count,
        jobs=1,
    )
    table = nr.estimate(result, observed, outcomes=trial.outcomes, by=by).estimates
    table = table.assign(group=table["group"].fillna("")).set_index(["group", "outcome"])
    groups = ["", *sorted(set(observed[trial.domain]))] if by else [""]
    columns = ["estimate", "se", "ci_low", "ci_high"]
    return np.array([table.loc[group].loc[trial.outcomes, columns].to_numpy(float) for group in groups])


METHODS: dict[str, Callable[[Trial, int], Estimates]] = {
    "none": estimate_unadjusted,
    "raking": estimate_by_raking,
    **{f"weightpipe-{engine}": partial(estimate_with_weightpipe, engine) for engine in ("logit", "forest", "gbm")},
    "aipw": estimate_by_aipw,
    "default": estimate_with_default,
    "default-by": partial(estimate_with_default, names_domain=True),
}
