import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import nonresponse as nr

TEST_DIRECTORY = Path(__file__).parent
R_RESULTS = json.loads((TEST_DIRECTORY / "stepwise_reference.json").read_text(encoding="utf-8"))
DATA = runpy.run_path(str(TEST_DIRECTORY / "stepwise_data.py"))["simulate_data"]("mixed-0")
X = DATA.drop(columns="y")
Y = DATA["y"]


def test_interactions_and_logs_agree_with_glm():
    model = nr.Logit(terms="a:x:b, x:log(z), b*c").fit(X, Y)
    expected = R_RESULTS["stated"]
    summary = model.summary()
    statistics = model.statistics()
    actual_table = summary.sort_values("coef")[["coef", "se"]].to_numpy()
    expected_table = np.array(sorted(expected["table"]))
    assert actual_table == pytest.approx(expected_table, abs=1e-5)
    odds_ratios = summary.set_index(["variable", "level"])["odds_ratio"]
    assert np.log(odds_ratios["b:c", "v:l"]) == pytest.approx(expected["table"][expected["names"].index("bv:cl")][0])
    for name in ("aic", "bic", "log_likelihood"):
        assert statistics[name] == pytest.approx(expected[name])
    null_likelihood = np.exp(-expected["null_deviance"] / len(X))
    fitted_likelihood = np.exp(2 * expected["log_likelihood"] / len(X))
    assert statistics["nagelkerke_r2"] == pytest.approx(
        (1 - null_likelihood / fitted_likelihood) / (1 - null_likelihood)
    )


def test_a_spline_agrees_with_ns_also_beyond_the_data():
    model = nr.Logit(terms=["x:b", "log(z)", "spline(x, 4)"]).fit(X, Y)
    assert model.statistics()["aic"] == pytest.approx(R_RESULTS["spline"]["aic"]) and not model.aliased_
    scores = model.predict_proba(X[:6].assign(x=[0, 30, 45, 55, 70, 100]))[:, 1]
    assert scores == pytest.approx(R_RESULTS["spline"]["scores"], abs=1e-6)


def test_coefficients_give_the_fit_when_a_lower_term_is_aliased():
    is_level_v = X["b"] == "v"
    model = nr.Logit(terms="x:twin").fit(X[["x", "b"]].assign(twin=X["b"]), Y)
    eta = np.column_stack([np.ones(len(X)), X["x"], is_level_v, X["x"] * is_level_v]) @ model.summary()["coef"]
    assert 1 / (1 + np.exp(-eta)) == pytest.approx(model.propensity_)


def test_cases_column_counts_the_smaller_compared_group():
    rows = np.arange(len(X))
    rare = X[["x", "b"]].assign(x=X["x"].mask(rows < 2), b=X["b"].mask(rows > 696, "first"))
    assert nr.Logit().fit(rare, Y).summary()["cases"].tolist() == [3, 698, 2, 3, 3]


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("exp(x)", "Cannot read"),
        ("x:", "Cannot read"),
        ("x:x", "different predictors"),
        ("log(a)", "is a category"),
        ("log(noise)", "undefined"),
        ("spline(x, 1)", "2 to 10"),
        ("nois:x", "Did you mean 'noise'"),
        (3, "must be a text"),
    ],
)
def test_invalid_terms_raise_input_error(terms, message):
    with pytest.raises(nr.InputError, match=message):
        nr.Logit(terms=terms).fit(X, Y)
