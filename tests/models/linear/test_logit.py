import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import linprog, minimize
from scipy.special import expit
from scipy.stats import norm
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression

import nonresponse as nr

from support import NHIS_CODES, PREDICTORS, get_reference_value, load_survey


@pytest.mark.parametrize(
    ("key", "parameters", "design"),
    [
        ("nhis_logit", {}, {}),
        ("nhis_probit", {"link": "probit"}, {}),
        ("nhis_firth", {"firth": True}, {}),
        ("nhis_design_logit", {}, {"sample_weight": "svywt", "strata": "stratum", "psu": "psu"}),
    ],
)
def test_agrees_with_r(key, parameters, design):
    nhis = load_survey("nhis2003_resp.csv")
    expected = get_reference_value(key)
    X = nhis[["age", *NHIS_CODES]].astype(dict.fromkeys(NHIS_CODES, "category"))
    summary = nr.Logit(**parameters).fit(X, nhis["resp"], **{key: nhis[name] for key, name in design.items()}).summary()
    summary.index = summary["variable"] + summary["level"]
    for column in expected.keys() & {"coef", "se"}:
        assert summary[column].to_dict() == pytest.approx(expected[column], abs=1e-5)


@pytest.mark.parametrize(
    ("link", "cdf", "pdf"), [("logit", expit, lambda x: expit(x) * expit(-x)), ("probit", norm.cdf, norm.pdf)]
)
def test_firth_maximises_the_penalised_likelihood_of_separated_data(link, cdf, pdf):
    x = np.linspace(-1, 1, 14)
    y = x > 0.2
    X = np.column_stack([np.ones(14), x])

    def compute_loss(coefficients):
        p = cdf(X @ coefficients)
        information = X.T @ (X * (pdf(X @ coefficients) ** 2 / (p * (1 - p)))[:, None])
        return -np.log(np.where(y, p, 1 - p)).sum() - np.linalg.slogdet(information)[1] / 2

    model = nr.Logit(link=link).fit(pd.DataFrame({"x": x}), y)
    optimum = minimize(compute_loss, [0, 1], method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-12})
    assert model.separated_ and model.firth_
    assert model.summary()["coef"].to_numpy() == pytest.approx(optimum.x, abs=1e-4)


@given(st.integers(0, 10_000))
def test_separation_is_detected_exactly_when_the_dual_program_is_infeasible(seed):
    rng = np.random.default_rng(seed)
    X = rng.integers(-2, 3, size=(12, 2)).astype(float)
    y = np.append(rng.random(10) < expit(2 * X[:10, 0]), [True, False])
    signed_matrix = np.column_stack([np.ones(12), X]) * np.where(y, 1, -1)[:, None]
    has_overlap = linprog(np.zeros(12), A_eq=signed_matrix.T, b_eq=np.zeros(3), bounds=(1, None)).success
    assert nr.Logit().fit(X, y).separated_ == (not has_overlap)


def test_an_outlier_with_a_tiny_propensity_is_not_separation(data):
    data.loc[0, ["age", "resp"]] = [5000, 1]
    assert not nr.Logit().fit(data[PREDICTORS], data["resp"]).separated_


def test_separation_without_firth_raises_an_error_that_names_the_level(data):
    data.loc[data["region"] == "east", "resp"] = 1
    with pytest.raises(nr.InputError, match="region = east"):
        nr.Logit(firth=False).fit(data[PREDICTORS], data["resp"])


def test_a_saturated_fit_gives_each_cell_its_weighted_rate(data):
    fitted = nr.Logit().fit(data[["region"]], data["resp"], data["w"]).propensity_
    totals = data.assign(responding=data["w"] * data["resp"]).groupby("region")[["responding", "w"]].transform("sum")
    assert fitted == pytest.approx(totals["responding"] / totals["w"])


def test_held_out_propensities_are_close_to_refitting_without_the_case(data):
    data = data[:150]
    model = nr.Logit().fit(data[PREDICTORS], data["resp"])
    for row in range(5):
        other_rows = data.drop(index=row)
        refitted = (
            nr.Logit().fit(other_rows[PREDICTORS], other_rows["resp"]).predict_proba(data.loc[[row], PREDICTORS])[0, 1]
        )
        assert abs(model.oof_propensity_[row] - refitted) < abs(model.propensity_[row] - refitted) / 10


@pytest.mark.parametrize(
    "model", [nr.Logit(), nr.StepwiseLogit(max_order=1, keep="age, y"), nr.BayesLogit(weak_sd=1000)], ids=repr
)
def test_coefficients_equal_unpenalized_logistic_regression(data, model):
    X = data[["age"]].assign(y=1000 * data["true_y"] - 5)
    expected = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12).fit(X, data["resp"])
    model.fit(X, data["resp"])
    assert_allclose(model.coef_, expected.coef_, rtol=1e-5, strict=True)
    assert_allclose(model.intercept_, expected.intercept_, rtol=1e-5, strict=True)


def test_named_coefficients_reproduce_the_predictions_of_a_saved_model(data, tmp_path):
    X = data[["sex", "age"]].assign(months=12 * data["age"] + 6)
    nr.Logit(terms="age:sex").fit(X, data["resp"]).save(tmp_path / "model.zip")
    model = nr.load(tmp_path / "model.zip")
    is_male = X["sex"] == "male"
    columns = {"sex = male": is_male, "age": X["age"], "months": X["months"], "sex:age = male": is_male * X["age"]}
    assert model.coef_names_ == list(columns)
    assert model.aliased_ == ["months"]
    assert model.coef_[0, 2] == 0
    eta = np.column_stack(list(columns.values())) @ model.coef_[0] + model.intercept_
    assert_allclose(expit(eta), model.predict_proba(X)[:, 1])


@pytest.mark.parametrize("name", ["coef_", "intercept_", "coef_names_"])
def test_coefficients_require_a_fit(name):
    with pytest.raises(NotFittedError):
        getattr(nr.Logit(), name)


def test_separation_and_aliasing_have_finding_codes(data):
    X = data[["age"]].assign(months=12 * data["age"])
    model = nr.Logit().fit(X, data["age"] > 50)
    codes = [finding.code for finding in model.get_findings()]
    assert codes == [nr.FindingCode.SEPARATION, nr.FindingCode.ALIASED_COLUMNS]
