"""Direct identifiers stay out of a release, and ordinary variables stay in."""

import numpy as np
import pandas as pd
import pytest

from nonresponse.data.codebook import CODEBOOK_ATTRIBUTE, Codebook
from nonresponse.data.identifiers import classify_identifier
from nonresponse.findings import FindingCode

from support import find_findings, load_survey, run_weighting

NUMBERS = range(100)
WORDS = [first + second for first in ("Al", "Be", "Ca", "Do", "El") * 2 for second in ("n", "ra", "vin", "ta", "mo")]
FULL_NAMES = [f"{first} {last}" for first in WORDS[:10] for last in WORDS[10:20]]


def classify(name, values, label=""):
    frame = pd.DataFrame({name: values})
    frame.attrs[CODEBOOK_ATTRIBUTE] = Codebook({name.casefold(): {"label": label}})
    return classify_identifier(frame, name)


@pytest.mark.parametrize(
    ("name", "values", "label", "expected"),
    [
        ("RecipientFirstName", WORDS * 20, "", "name"),
        ("Prénom", WORDS, "", "name"),
        ("фамилия", WORDS, "", "name"),
        ("v1", WORDS, "Nachname", "name"),
        ("v2", FULL_NAMES, "", "name"),
        ("telefono_2", [612345600.0 + number for number in NUMBERS], "", "phone number"),
        ("v3", [f"+44 7700 9001{number:02}" for number in NUMBERS], "", "phone number"),
        ("v4", [f"(202) 555-01{number:02}" for number in NUMBERS], "", "phone number"),
        ("comments", ["fine"] * 99 + ["write to a.b@example.org"], "", "e-mail address"),
        ("v5", [f"{number} Mill Road, Leeds" for number in NUMBERS], "", "postal address"),
        ("Anschrift", [f"Am Hang {number}" for number in NUMBERS], "", "postal address"),
        ("postcode", [f"LS{number} 4AB" for number in NUMBERS], "", "postal code"),
        ("v6", [f"192.0.2.{number}" for number in NUMBERS], "", "IP address"),
        ("ssn", [900100000 + number for number in NUMBERS], "", "identity or account number"),
        ("dob", pd.date_range("1970-01-01", periods=100), "", "date of birth"),
        ("LocationLatitude", np.linspace(50.1234, 51.9876, 100), "", "coordinates"),
        ("phone", [0, 1] * 50, "", None),
        ("email", ["yes", "no"] * 50, "", None),
        ("state_name", WORDS * 4, "", None),
        ("address_type", ["house", "flat", "farm", "boat", "hostel", "caravan"] * 20, "", None),
        ("v7", [f"the {word} issue" for word in WORDS[:25]], "Which problem should the council address first?", None),
        ("phone_bill", np.arange(100) * 7.25, "", None),
        ("dob_year", np.arange(1920, 2020), "", None),
        ("interview_date", [f"2024-03-{day:02}" for day in range(1, 31)], "", None),
        ("household", [f"012-{number:04}-01" for number in NUMBERS], "", None),
        ("long_weight", np.linspace(0.1234, 3.9876, 100), "", None),
        ("income", np.arange(100) * 100_003 + 10_000_000, "", None),
        ("surname", [None] * 10, "", None),
    ],
)
def test_identifiers_are_recognised_by_name_label_or_content(name, values, label, expected):
    assert classify(name, values, label) == expected


@pytest.mark.parametrize(
    "name", ["cces2016_post.csv.gz", "ess7_uk_cases.csv.gz", "gss2016_to_2020.csv.gz", "formats/ESS5HU.sav"]
)
def test_real_surveys_lose_no_variable(name):
    frame = load_survey(name)
    assert [column for column in frame if classify_identifier(frame, column)] == []


def test_a_release_has_an_identifier_only_if_it_is_named(data, tmp_path):
    data["contact"] = "person" + data["id"] + "@example.org"
    result = run_weighting(data, id="id", method="none", predictors=None)
    assert set(data) - set(pd.read_csv(result.release(tmp_path / "default.csv"))) == {"contact"}
    assert find_findings(
        result, FindingCode.RELEASE_OMITS_IDENTIFIERS, "'contact' (e-mail address)", "release_columns="
    )
    result = run_weighting(data, id="id", method="none", predictors=None, release_columns="contact")
    assert list(pd.read_csv(result.release(tmp_path / "named.csv"))) == ["id", "contact", "weight"]


def test_an_id_that_is_an_identifier_is_replaced_by_the_row_number_unless_named(data, tmp_path):
    data["id"] = "person" + data["id"] + "@example.org"
    options = {"id": "id", "method": "none", "predictors": None}
    release = pd.read_csv(run_weighting(data, **options, release_columns="y").release(tmp_path / "default.csv"))
    assert list(release) == ["row", "y", "weight"]
    assert list(release["y"]) == pytest.approx(list(data["y"][release["row"] - 1]))
    release = pd.read_csv(run_weighting(data, **options, release_columns="id,y").release(tmp_path / "named.csv"))
    assert list(release["id"]) == list(data["id"][data["resp"] == 1])
