"""model.zip. The stored files were fitted to simulated data, and must never be regenerated."""

import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nonresponse as nr
from nonresponse.models.archive import compute_checksum
from nonresponse.models.registry import MODELS
from nonresponse.models.schema import get_schema

from support import PREDICTORS, find_findings, make_fast_model, simulate_survey

FORMAT_1 = Path(__file__).parent / "format_1"
FORMAT_2 = Path(__file__).parent / "format_2"
# Written by the first release, for options that the files in FORMAT_1 do not use.
FORMAT_1_VARIANTS = FORMAT_1 / "variants"
STORED_FILES = sorted(file for path in (FORMAT_1, FORMAT_1_VARIANTS, FORMAT_2) for file in path.glob("*.zip"))
COLUMNS = [*PREDICTORS, "income"]
PER_CASE_ATTRIBUTES = {"propensity_", "oof_propensity_", "folds_", "posterior_mean_", "intervals_"}
REFIT_ATTRIBUTES = {"intraclass_correlation_", "likeness_"}


def make_sample():
    data = simulate_survey(1111)
    data["resp"] = data["resp"].where((data["region"] != "north") | (data.index % 2 == 0), 0)
    return data.assign(income=np.exp(data["true_y"] / 10).mask(data.index % 11 == 0))


def read_members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize("name", MODELS)
def test_round_trip_keeps_every_attribute_except_per_case_values(name, tmp_path):
    data = make_sample()
    model = make_fast_model(name).fit(data[COLUMNS], np.where(data["resp"], "yes", "no"), data["w"])
    model.save(tmp_path / "model.zip")
    loaded = nr.load(tmp_path)
    expected = model.predict_proba(data)
    reordered = data.iloc[::-1, ::-1].astype({"region": pd.CategoricalDtype(["west", "south", "north", "east"])})
    assert (loaded.predict_proba(reordered)[::-1] == expected).all()
    assert loaded.predict_proba(data[11:12]) == pytest.approx(expected[11:12], abs=1e-12)
    assert (loaded.describe(), loaded.get_params(), str(loaded)) == (model.describe(), model.get_params(), str(model))
    assert list(loaded.predict(data)) == list(model.predict(data))
    assert list(loaded.feature_importances_) == list(model.feature_importances_)

    unstored = {attribute for attribute in vars(model).keys() - vars(loaded).keys() if attribute.endswith("_")}
    assert unstored <= PER_CASE_ATTRIBUTES | REFIT_ATTRIBUTES
    members = read_members(tmp_path / "model.zip")
    assert json.loads(members["header.json"])["format"] == 2
    arrays = [np.load(io.BytesIO(content)) for member, content in members.items() if member.endswith(".npy")]
    assert arrays and not any(len(data) in array.shape for array in arrays)


@pytest.mark.parametrize("name", MODELS)
def test_schema_lists_every_parameter_and_names_the_registry_entry(name):
    model = MODELS[name].make_estimator()
    schema = get_schema(type(model))
    assert schema.arguments.keys() == model.get_params().keys()
    assert MODELS[schema.type_name].import_class() is type(model)


@pytest.mark.parametrize("file", STORED_FILES, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_stored_files_give_their_recorded_propensities(file, tmp_path):
    cases = pd.read_csv(file.parent / "cases.csv")
    model = nr.load(file)
    assert model.predict_proba(cases)[:, 1] == pytest.approx(cases[file.stem], abs=1e-6)
    assert model.describe_scoring() in nr.predict(model, cases).build_page().sections[-1].blocks[0]
    model.save(tmp_path / "model.zip")
    assert (nr.load(tmp_path).predict_proba(cases) == model.predict_proba(cases)).all()


@pytest.mark.parametrize("directory", [FORMAT_1, FORMAT_2])
def test_every_model_has_a_stored_file(directory):
    assert {file.stem for file in directory.glob("*.zip")} >= set(MODELS)


def test_format_1_keeps_the_threshold_and_missing_codes_of_compare():
    cases = pd.read_csv(FORMAT_1_VARIANTS / "cases.csv")
    model = nr.load(FORMAT_1_VARIANTS / "compare_winner.zip")
    result = nr.predict(model, cases[PREDICTORS])
    assert list(result.predictions["flagged"]) == list(cases["flagged"])
    assert find_findings(result, nr.FindingCode.THRESHOLD_PREVALENCE_UNKNOWN)
    coded, missing = (nr.predict(model, cases[PREDICTORS].assign(age=age)).predictions for age in (999, np.nan))
    pd.testing.assert_frame_equal(coded, missing)


@pytest.mark.parametrize("directory", [FORMAT_1_VARIANTS, FORMAT_2])
def test_stored_bayes_logit_keeps_its_prior_and_findings(directory):
    model = nr.load(directory / "bayes_prior.zip")
    assert list(model.prior.table["mean"]) == [-0.05, -0.5, 0.1]
    findings = model.get_findings()
    assert any(finding.warning for finding in findings)
    assert all(isinstance(finding.code, nr.FindingCode) for finding in findings)


def test_format_1_keeps_household_cross_fitting_and_has_no_importances():
    model = nr.load(FORMAT_1_VARIANTS / "bart_households.zip")
    assert model.propensity_kind == "cross-fitted"
    assert not hasattr(model, "feature_importances_")


def test_renaming_a_class_or_adding_an_attribute_does_not_change_the_file(data, tmp_path):
    model = nr.Logit().fit(data[PREDICTORS], data["resp"])
    model.save(tmp_path / "before.zip")
    model.extra_ = 1
    model_class = type(model)
    model_class.__name__ = "Renamed"
    try:
        model.save(tmp_path / "after.zip")
    finally:
        model_class.__name__ = "Logit"
    assert (tmp_path / "before.zip").read_bytes() == (tmp_path / "after.zip").read_bytes()


def test_a_subclass_cannot_be_saved(data, tmp_path):
    class CustomLogit(nr.Logit):
        pass

    with pytest.raises(nr.InputError, match="CustomLogit cannot be saved"):
        CustomLogit().fit(data[PREDICTORS], data["resp"]).save(tmp_path / "model.zip")


@given(
    st.sampled_from([FORMAT_1, FORMAT_2]),
    st.sampled_from(["ctree", "logit", "forest"]),
    st.floats(0, 0.999),
    st.integers(0, 255),
)
def test_a_corrupt_file_gives_an_error_or_the_same_model(tmp_path_factory, directory, name, position, bits):
    content = bytearray((directory / f"{name}.zip").read_bytes())
    index = int(position * len(content))
    content[index] ^= bits
    file = tmp_path_factory.mktemp("model") / "model.zip"
    file.write_bytes(content if bits else content[:index])
    cases = pd.read_csv(directory / "cases.csv")
    try:
        propensity = nr.load(file).predict_proba(cases)[:, 1]
    except nr.InputError as error:
        assert "model.zip" in str(error)
    else:
        assert propensity == pytest.approx(cases[name])


def write_edited_copy(source, path, edit, update_checksum=True):
    members = read_members(source)
    header = json.loads(members.pop("header.json"))
    edit(header, members)
    if update_checksum:
        header["sha256"] = compute_checksum(members)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.json", json.dumps(header))
        for member, content in members.items():
            archive.writestr(member, content)
    return path


def make_json_edit(old, new):
    return lambda _, members: members.update({"model.json": members["model.json"].replace(old, new)})


def make_array_edit(transform):
    def edit_arrays(_, members):
        for member in [member for member in members if member.endswith(".npy")]:
            buffer = io.BytesIO()
            np.save(buffer, transform(np.load(io.BytesIO(members[member]))))
            members[member] = buffer.getvalue()

    return edit_arrays


def inflate_indices(array):
    return array * 999 if array.dtype == np.uint32 else array


@pytest.mark.parametrize("directory", [FORMAT_1, FORMAT_2])
@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("logit", lambda header, _: header.update(format=3), "format 3.*Upgrade"),
        ("logit", lambda header, _: header.update(kind="other"), "not a model of nonresponse"),
        ("logit", make_array_edit(lambda array: array.astype(object)), "damaged"),
        ("logit", make_array_edit(lambda array: array[:2]), "damaged"),
        ("logit", make_json_edit(b'"firth":', b'"_score":'), "unknown key '_score'"),
        ("logit", make_json_edit(b'"firth": "auto", ', b""), "missing key 'firth'"),
        *((name, make_array_edit(inflate_indices), "tree arrays") for name in ("forest", "stack", "bart")),
        ("ctree", make_array_edit(inflate_indices), "damaged"),
    ],
)
def test_an_inconsistent_file_is_rejected(directory, name, edit, message, tmp_path):
    with pytest.raises(nr.InputError, match=message):
        nr.load(write_edited_copy(directory / f"{name}.zip", tmp_path / "model.zip", edit))


@pytest.mark.parametrize(
    ("directory", "type_name"),
    [(FORMAT_1, b'"Logit"'), (FORMAT_1, b'"Factor"'), (FORMAT_2, b'"logit"'), (FORMAT_2, b'"standardizer", ')],
)
def test_an_unknown_type_is_rejected(directory, type_name, tmp_path):
    edit = make_json_edit(type_name, b'"Popen", ' if type_name.endswith(b" ") else b'"Popen"')
    with pytest.raises(nr.InputError, match=r"unknown (model )?type 'Popen'"):
        nr.load(write_edited_copy(directory / "logit.zip", tmp_path / "model.zip", edit))


def test_a_wrong_checksum_a_pickle_and_a_missing_file_are_rejected(tmp_path):
    edit = make_json_edit(b"female", b"femme")
    with pytest.raises(nr.InputError, match="checksum"):
        nr.load(write_edited_copy(FORMAT_2 / "logit.zip", tmp_path / "model.zip", edit, update_checksum=False))
    (tmp_path / "model.zip").write_bytes(pickle.dumps(nr.Logit()))
    with pytest.raises(nr.InputError, match="not a model of nonresponse"):
        nr.load(tmp_path)
    with pytest.raises(nr.InputError, match="No such file"):
        nr.load(tmp_path / "absent.zip")
