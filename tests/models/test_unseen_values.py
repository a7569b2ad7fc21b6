"""A value that a model was not trained on gets the mean propensity over the training values."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import nonresponse as nr
from nonresponse.data.features import UNKNOWN_LEVEL, Features, Variable
from nonresponse.findings import Findings
from nonresponse.models.linear.design_info import DesignInfo
from nonresponse.models.linear.posterior import fit_posterior
from nonresponse.models.linear.prior_precision import CoefficientPrior
from nonresponse.models.linear.unseen_levels import average_unseen_levels
from nonresponse.models.registry import MODELS
from nonresponse.models.training_data import TrainingData
from nonresponse.models.unseen import QUADRATURE_POINT_COUNT, Marginalizer, make_marginal

from support import make_fast_model

pytestmark = pytest.mark.filterwarnings("ignore:Column .* has levels that the model has not seen")
FORMAT_1 = Path(__file__).parent / "format_1"
PREDICTORS = ["interviewer", "area", "age"]


def make_sample(row_count=1200, interviewer_count=8, area_count=3):
    """Simulate a sample in which the most frequent interviewer has the lowest response rate."""
    rng = np.random.default_rng(0)
    interviewer = np.where(rng.random(row_count) < 0.2, 0, rng.integers(interviewer_count, size=row_count))
    area = rng.integers(area_count, size=row_count)
    age = rng.integers(18, 80, row_count).astype(float)
    log_odds = 2.5 * interviewer / interviewer_count + area / area_count + (age - 50) / 40 - 1.5
    return pd.DataFrame(
        {
            "interviewer": [f"i{code}" for code in interviewer],
            "area": [f"a{code}" for code in area],
            "age": age,
            "responded": (rng.random(row_count) < expit(log_odds)).astype(int),
        }
    )


def predict_propensity(model, frame):
    return model.predict_proba(frame)[:, 1]


def average_by_enumeration(model, frame, training, columns):
    """Average the predictions over every combination of the training values of `columns`."""
    shares = [training[column].value_counts(normalize=True).items() for column in columns]
    combinations = [zip(*combination, strict=True) for combination in product(*shares)]
    values, weights = zip(*((values, np.prod(weights)) for values, weights in combinations), strict=True)
    rows = frame.drop(columns=columns).merge(pd.DataFrame(values, columns=columns), how="cross")
    return predict_propensity(model, rows).reshape(len(frame), -1) @ weights


@pytest.mark.parametrize("name", MODELS)
def test_unseen_levels_get_the_training_mean_after_loading(name, tmp_path):
    sample = make_sample()
    model = make_fast_model(name).fit(sample[PREDICTORS], sample["responded"])
    model.save(tmp_path / "model.zip")
    rows = sample[:4]
    new = pd.concat([rows, rows.assign(interviewer="new"), rows.assign(interviewer=None, area="new")])
    expected = [
        *predict_propensity(model, rows),
        *average_by_enumeration(model, rows, sample, ["interviewer"]),
        *average_by_enumeration(model, rows, sample, ["interviewer", "area"]),
    ]
    assert predict_propensity(model, new) == pytest.approx(expected)
    assert nr.predict(tmp_path, new).predictions["propensity"].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("name", ["logit", "stack"])
@pytest.mark.parametrize("columns", [["interviewer"], ["interviewer", "area"]])
def test_quadrature_over_hundreds_of_levels_is_close_to_enumeration(name, columns):
    sample = make_sample(6000, interviewer_count=200, area_count=20)
    model = make_fast_model(name).fit(sample[PREDICTORS], sample["responded"])
    new = sample[:5].assign(**dict.fromkeys(columns, "new"))
    propensity = predict_propensity(model, new)
    assert propensity == pytest.approx(average_by_enumeration(model, new, sample, columns), abs=0.01)
    assert predict_propensity(model, new[3:4]) == pytest.approx(propensity[3])
    expanded, _, _ = model.make_marginalizer().expand(model.encode(new))
    assert len(expanded) == len(new) * QUADRATURE_POINT_COUNT


@given(st.lists(st.lists(st.integers(UNKNOWN_LEVEL, 3), min_size=3, max_size=3), min_size=1, max_size=20))
def test_average_of_a_product_is_the_product_of_the_means(rows):
    variables = tuple(Variable(name, tuple("pqrs")) for name in "abc")
    marginal = make_marginal(np.array([0, 1, 3]), np.array([5, 2, 1]))
    codes = np.array(rows).T

    def score(features):
        return np.prod(np.array(features.columns) + 1.0, axis=0)

    marginalizer = Marginalizer(variables, [marginal] * 3, np.zeros(3, bool), score)
    expected = np.where(np.isin(codes, [UNKNOWN_LEVEL, 2]), 13 / 8, codes + 1).prod(axis=0)
    assert marginalizer.average(Features(variables, tuple(codes)), score) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["logit", "ctree", "forest"])
def test_a_number_never_missing_in_training_gets_the_training_mean(name):
    sample = make_sample().assign(score=lambda frame: (frame["interviewer"] > "i4").astype(float))
    model = make_fast_model(name).fit(sample[["score", "age"]], sample["responded"])
    new = sample[:5].assign(score=np.nan)
    expected = average_by_enumeration(model, new, sample, ["score"])
    assert nr.predict(model, new).predictions["propensity"].tolist() == pytest.approx(expected, abs=0.01)
    assert np.abs(predict_propensity(model, new.assign(score=0.0)) - expected).mean() > 0.05


@pytest.mark.parametrize("name", ["bayes", "bart"])
def test_interval_of_an_unseen_level_is_centred_on_its_propensity(name):
    sample = make_sample()
    model = make_fast_model(name).fit(sample[PREDICTORS], sample["responded"])
    new = sample[:9].assign(interviewer=["new"] * 8 + ["i1"])
    predictions = nr.predict(model, new).predictions
    intervals = model.predict_interval(new)
    assert intervals["mean"].tolist() == pytest.approx(predictions["propensity"].tolist())
    assert intervals["ci_low"].tolist() == pytest.approx(predictions["ci_low"].tolist())
    assert intervals["mean"].between(intervals["ci_low"], intervals["ci_high"], inclusive="neither").all()


def test_partial_dependence_and_leaves_accept_unseen_levels():
    sample = make_sample()
    model = nr.CTree().fit(sample[PREDICTORS], sample["responded"])
    new = sample[:50].assign(interviewer=["new"] * 49 + ["i1"])
    for row in nr.partial_dependence(model, new, "area").itertuples():
        assert row.propensity == pytest.approx(predict_propensity(model, new.assign(area=row.level)).mean())
    assert nr.partial_dependence(model, new, "interviewer")["level"].tolist() == ["i1"]
    tree = nr.CTree().fit(sample[["interviewer"]], sample["responded"])
    leaves = tree.leaves().set_index("leaf")
    assert tree.apply(new)[0] == (leaves["response_rate"] - sample["responded"].mean()).abs().idxmin()


def test_compare_averages_over_the_training_part_for_held_out_interviewers():
    sample = make_sample(interviewer_count=20)
    job = {"response": "responded", "predictors": PREDICTORS, "psu": "interviewer", "folds": 3, "replicates": 0}
    result = nr.compare(sample, **job, models={"forest": nr.Forest(30)}, grid={"forest.min_samples_split": [50]})
    is_test = result.predictions["part"] == "test"
    for name, model in result.models.items():
        expected = average_by_enumeration(model, sample[is_test], sample[~is_test], ["interviewer"])
        assert result.predictions[name][is_test].tolist() == pytest.approx(expected)
    for fold in (1, 2, 3):
        is_held_out = result.predictions["fold"] == fold
        training_rate = sample["responded"][~is_test & ~is_held_out].mean()
        assert result.predictions["forest"][is_held_out].mean() == pytest.approx(training_rate, abs=0.03)


def test_later_stage_averages_over_a_predictor_that_noncontacts_lack():
    sample = make_sample()
    is_contacted = sample.index % 4 > 0
    sample = sample.assign(
        contact=is_contacted.astype(int),
        responded=sample["responded"] * is_contacted,
        interviewer=sample["interviewer"].where(is_contacted),
    )
    result = nr.weight(
        sample,
        response="responded",
        predictors=PREDICTORS,
        stage="contact",
        stage_predictors={"contact": ["age"]},
        model="logit",
        method="inverse",
        replicates=0,
    )
    contacted = sample[is_contacted]
    contact_model = nr.Logit().fit(sample[["age"]], sample["contact"])
    response_model = nr.Logit().fit(contacted[PREDICTORS], contacted["responded"])
    noncontacts = sample[~is_contacted]
    expected = average_by_enumeration(response_model, noncontacts, contacted, ["interviewer"])
    expected *= predict_propensity(contact_model, noncontacts)
    assert result.weights["propensity"][~is_contacted].tolist() == pytest.approx(expected, abs=0.003)


def test_a_level_that_only_the_prior_describes_keeps_its_coefficient():
    sample = make_sample()
    prior = pd.DataFrame({"variable": ["interviewer"], "level": "i7", "reference": "i1", "mean": 3.0, "sd": 0.01})
    is_training = ~sample["interviewer"].isin(["i6", "i7"])
    model = nr.BayesLogit(prior, strength=1).fit(sample[PREDICTORS], sample["responded"], is_training * 1.0)
    rows = sample.iloc[[0, 0, 0]].assign(interviewer=["i1", "i7", "i6"])
    reference, described, unseen = predict_propensity(model, rows)
    assert described == pytest.approx(expit(np.log(reference / (1 - reference)) + 3), abs=0.001)
    assert [unseen] == pytest.approx(average_by_enumeration(model, rows[:1], sample[is_training], ["interviewer"]))


@pytest.mark.parametrize("unseen_level", ["i1", "i0"])
def test_posterior_gives_an_unseen_level_the_training_response_rate(unseen_level):
    sample = make_sample(4000)
    features = Features.from_frame(sample[PREDICTORS])
    coding = DesignInfo.from_features(features, np.ones(len(sample)))
    is_training = (sample["interviewer"] != unseen_level).to_numpy()
    cases = TrainingData.from_weights(sample["responded"].to_numpy(float), np.ones(len(sample))).take(is_training)
    training = coding.build_matrix(features.take(is_training))
    beliefs = CoefficientPrior(coding, None, Findings())
    posterior = fit_posterior(training, cases.responded, cases.weights, beliefs, None)
    coefficients = average_unseen_levels(posterior, training, beliefs).coefficients
    assert training @ coefficients == pytest.approx(training @ posterior.coefficients)
    assert not coefficients[~beliefs.free].any()
    unseen_propensity = expit(coding.build_matrix(features.take(~is_training)) @ coefficients)
    assert unseen_propensity.mean() == pytest.approx(cases.responded.mean(), abs=0.015)


@pytest.mark.parametrize("name", MODELS)
def test_format_1_files_average_over_their_levels(name):
    model = nr.load(FORMAT_1 / f"{name}.zip")
    rows = pd.read_csv(FORMAT_1 / "cases.csv")[:10]
    regions = ["east", "north", "south", "west"]
    equal_share_mean = np.mean([predict_propensity(model, rows.assign(region=region)) for region in regions], axis=0)
    # The files were fitted to four regions of about equal size.
    assert predict_propensity(model, rows.assign(region="new")) == pytest.approx(equal_share_mean, abs=0.01)


@pytest.mark.parametrize("name", ["logit", "bayes", "ctree"])
def test_level_frequencies_are_recovered_from_a_file_without_them(name):
    sample = make_sample().assign(group=lambda frame: np.where(frame["interviewer"] == "i0", "minor", "major"))
    # The first release fitted these files to `sample`, with the predictors group and age.
    loaded = nr.load(FORMAT_1 / "two_levels" / f"{name}.zip")
    new = sample[:5].assign(group="new")
    expected = average_by_enumeration(loaded, new, sample, ["group"])
    assert predict_propensity(loaded, new) == pytest.approx(expected)
