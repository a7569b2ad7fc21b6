"""The detection rate of undeclared missing codes in an SPSS file, and the false refusals in clean data sets.

    python benchmarks/missing_codes.py --sav ESS5HU.sav --clean FILE... --held-out FILE...

The data frames of the installed R packages (if Rscript is on the path) and scikit-learn's bundled sets are always
included. The rules were tuned on those, so the files of --held-out are counted separately.
"""

import argparse
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import datasets

import nonresponse as nr
from nonresponse.data.codebook import (
    CODEBOOK_ATTRIBUTE,
    Codebook,
    get_codebook_entry,
    is_user_missing,
    with_missing_codes,
)
from nonresponse.data.settings import ColumnSettings
from nonresponse.data.typed import TypedColumns
from nonresponse.findings import Findings

R_EXPORT = """
for (package in rownames(installed.packages())) for (item in data(package = package)$results[, "Item"]) {
  name <- sub(" .*", "", item)
  loaded <- new.env()
  suppressWarnings(data(list = sub(".*[(](.*)[)]", "\\\\1", item), package = package, envir = loaded))
  if (is.data.frame(loaded[[name]]) || is.matrix(loaded[[name]])) {
    vectors <- Filter(function(column) is.null(dim(column)), as.data.frame(loaded[[name]]))
    if (length(vectors)) write.csv(vectors, paste(package, name, "csv", sep = "."), row.names = FALSE, na = "")
  }
}
"""


def find_suspects(frame: pd.DataFrame) -> dict[str, set[str]]:
    """Return the codes for which each numeric column would be refused as an outcome."""
    columns = TypedColumns(frame, ColumnSettings(), Findings())
    suspects = {}
    for name in frame.select_dtypes("number"):
        problem = columns.find_code_problem(name, is_outcome=True)
        suspects[name] = set(problem.undeclared) if problem else set()
    return suspects


def measure_detection(path: Path) -> None:
    declared = nr.read(path).select_dtypes("number")
    plain = pd.DataFrame({name: with_missing_codes(declared[name]).astype(float) for name in declared})
    plain.attrs = {}
    expected = {
        name: {f"{code:.0f}" for code in plain[name][is_user_missing(declared[name])].unique()} for name in plain
    }
    labelled = plain.copy()
    entries = {name.casefold(): {"values": get_codebook_entry(declared, name).get("values", {})} for name in plain}
    labelled.attrs = {CODEBOOK_ATTRIBUTE: Codebook(entries)}
    coded = [name for name in plain if expected[name]]
    for title, frame in (("Plain numbers", plain), ("Labels only", labelled)):
        suspects = find_suspects(frame)
        caught_count = sum(bool(suspects[name] & expected[name]) for name in coded)
        exact_count = sum(suspects[name] == expected[name] for name in coded)
        others = [name for name in frame if suspects[name] and not expected[name]]
        print(
            f"{title}: {caught_count} of {len(coded)} coded columns caught ({caught_count / len(coded):.1%}), "
            f"{exact_count} with exactly their codes; {len(others)} of {frame.shape[1] - len(coded)} others refused"
        )


def load_clean_frames(paths: list[Path], r_directory: Path) -> Iterator[tuple[str, pd.DataFrame]]:
    for name in ("iris", "wine", "diabetes", "breast_cancer", "digits", "linnerud"):
        yield f"sklearn.{name}", getattr(datasets, f"load_{name}")(as_frame=True).frame
    if shutil.which("Rscript"):
        subprocess.run(["Rscript", "-"], input=R_EXPORT, text=True, cwd=r_directory, check=True)
    yield from read_csv_files([*sorted(r_directory.iterdir()), *paths])


def measure_false_refusals(title: str, frames: Iterable[tuple[str, pd.DataFrame]]) -> None:
    column_count = 0
    refusal_count = 0
    for frame_name, frame in frames:
        for name, codes in find_suspects(frame.replace([np.inf, -np.inf], np.nan)).items():
            column_count += 1
            refusal_count += bool(codes)
            if codes:
                print(f"  {frame_name}, {name}: {', '.join(sorted(codes))}")
    print(f"{title}: {refusal_count} of {column_count} numeric columns refused ({refusal_count / column_count:.2%})")


def read_csv_files(paths: Iterable[Path]) -> Iterator[tuple[str, pd.DataFrame]]:
    for path in paths:
        frame = pd.read_csv(path, low_memory=False, encoding="latin-1")
        yield path.name, frame.drop(columns="Unnamed: 0", errors="ignore")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sav", type=Path, help="an SPSS file with declared missing codes")
    parser.add_argument("--clean", type=Path, nargs="*", default=[], help="more CSV files without missing codes")
    parser.add_argument("--held-out", type=Path, nargs="*", default=[], help="such files that were not tuned on")
    arguments = parser.parse_args()
    if arguments.sav:
        measure_detection(arguments.sav)
    with tempfile.TemporaryDirectory() as r_directory:
        measure_false_refusals("Tuning data", load_clean_frames(arguments.clean, Path(r_directory)))
    if arguments.held_out:
        measure_false_refusals("Held-out data", read_csv_files(arguments.held_out))


if __name__ == "__main__":
    main()
