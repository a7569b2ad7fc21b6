"""The time of `nonresponse.read` beside the plain call of the library that reads each format. Data are simulated."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyreadstat

import nonresponse as nr
from nonresponse.io.write import write_excel

SHAPES = [(2_000, 12), (500, 600), (200_000, 12), (5_000, 600)]
EUROPEAN: dict[str, Any] = {"sep": ";", "decimal": ",", "encoding": "cp1252"}
LARGE_FILE_BYTES = 100_000_000
# VmHWM is the process's own peak, whereas ru_maxrss starts from its parent's.
MEASURE_SCRIPT = """
import json, pathlib, pkgutil, sys, time
read = pkgutil.resolve_name(sys.argv[1])
start = time.process_time()
read(sys.argv[2], **json.loads(sys.argv[3]))
print(time.process_time() - start, pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
"""
Format = tuple[Callable[[pd.DataFrame, Path], Any], Callable[[Path], Any]]


def write_sav(frame: pd.DataFrame, path: Path) -> None:
    coded = [name for name in frame.columns if name.startswith("code")]
    labels: Any = {name: {code: f"Answer {code}" for code in range(1, 10)} for name in coded}
    pyreadstat.write_sav(frame, path, variable_value_labels=labels, missing_ranges={name: [9] for name in coded})


FORMATS: dict[str, Format] = {
    "plain.csv": (lambda frame, path: frame.to_csv(path, index=False), pd.read_csv),
    "european.csv": (lambda frame, path: frame.to_csv(path, index=False, **EUROPEAN), partial(pd.read_csv, **EUROPEAN)),
    "book.xlsx": (lambda frame, path: write_excel({"data": frame}, path), partial(pd.read_excel, engine="calamine")),
    "table.parquet": (lambda frame, path: frame.to_parquet(path), pd.read_parquet),
    "spss.sav": (write_sav, pyreadstat.read_sav),
    "stata.dta": (pyreadstat.write_dta, pyreadstat.read_dta),
    "sas.xpt": (pyreadstat.write_xport, pyreadstat.read_xport),
}
READERS = {".sav": pyreadstat.read_sav, ".dta": pyreadstat.read_dta, ".sas7bdat": pyreadstat.read_sas7bdat}


def simulate_table(row_count: int, column_count: int) -> pd.DataFrame:
    """Return an id, followed by answer codes, amounts with missing values and text, as in a questionnaire."""
    rng = np.random.default_rng(0)
    columns: dict[str, Any] = {"id": np.arange(row_count) + 100_000}
    for index in range(1, column_count):
        if index % 6 == 0:
            columns[f"text{index}"] = rng.choice(["Zürich", "Genève", "Basel", "Bern"], row_count)
        elif index % 6 == 1:
            is_missing = rng.random(row_count) < 0.2
            columns[f"sum{index}"] = np.where(is_missing, np.nan, rng.lognormal(5, 1, row_count).round(2))
        else:
            columns[f"code{index}"] = rng.integers(1, 10, row_count)
    return pd.DataFrame(columns)


def compare_readers(title: str, path: Path, baseline_reader: Callable[[Path], Any], repeats: int) -> None:
    """Print the minimum time of `nr.read` and of `baseline_reader`, over alternating runs."""
    seconds = np.empty((repeats, 2))
    for repeat_index in range(repeats):
        for reader_index, reader in enumerate((nr.read, baseline_reader)):
            start = time.perf_counter()
            reader(path)
            seconds[repeat_index, reader_index] = time.perf_counter() - start
    read_ms, baseline_ms = 1000 * seconds.min(axis=0)
    print(f"| {path.name} | {title} | {read_ms:,.1f} | {baseline_ms:,.1f} | {read_ms / baseline_ms:.2f} |", flush=True)


def make_large_block(kind: str) -> pd.DataFrame:
    """Return simulated rows, which `measure_large_files` repeats up to the file size."""
    rng = np.random.default_rng(0)
    row_count = 50_000
    if kind == "numeric":
        return pd.DataFrame(rng.lognormal(3, 1, (row_count, 20)).round(3)).add_prefix("x")
    if kind == "mixed":
        return simulate_table(row_count, 12)
    words = ["service", "Zürich", "price", "never", "café", "waiting", "friendly", "“good”"]
    answers = {f"text{index}": list(map(" ".join, rng.choice(words, (row_count, 6)))) for index in range(5)}
    return pd.DataFrame({"id": np.arange(row_count)} | answers)


def measure_in_subprocess(function: str, path: Path, options: dict[str, Any]) -> tuple[float, float]:
    """Return the CPU seconds of one read, and the peak resident megabytes of its process. Needs Linux."""
    command = [sys.executable, "-c", MEASURE_SCRIPT, function, str(path), json.dumps(options)]
    seconds, kibibytes = subprocess.run(command, capture_output=True, check=True, text=True).stdout.split()
    return float(seconds), int(kibibytes) * 1024 / 1e6


def measure_large_files(directory: Path, repeats: int) -> None:
    print(
        "| 100 MB file | Ours, CPU s | pandas, CPU s | Ratio | Our peak, MB | pandas' peak, MB |\n" + "|---" * 6 + "|"
    )
    path = directory / "large.csv"
    for kind in ("numeric", "mixed", "text"):
        block = make_large_block(kind)
        for options in ({}, EUROPEAN):
            block.to_csv(path, index=False, **options)
            header, body = path.read_bytes().split(b"\n", 1)
            body = body * (LARGE_FILE_BYTES // len(body) + 1)
            path.write_bytes(header + b"\n" + body[: body.index(b"\n", LARGE_FILE_BYTES) + 1])
            ours = np.array([measure_in_subprocess("nonresponse.read", path, {}) for _ in range(repeats)])
            plain = np.array([measure_in_subprocess("pandas.read_csv", path, options) for _ in range(repeats)])
            seconds = ours[:, 0].min()
            plain_seconds = plain[:, 0].min()
            print(
                f"| {kind}, {'semicolons and cp1252' if options else 'commas and UTF-8'} | {seconds:.2f} "
                f"| {plain_seconds:.2f} | {seconds / plain_seconds:.2f} | {ours[:, 1].max():.0f} "
                f"| {plain[:, 1].max():.0f} |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="SPSS, Stata or SAS files of your own, to time as well")
    parser.add_argument("--formats", nargs="*", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--large", action="store_true", help="measure time and peak memory on 100 MB CSV files")
    options = parser.parse_args()
    if options.large:
        with tempfile.TemporaryDirectory() as directory:
            measure_large_files(Path(directory), options.repeats)
        return
    print("| File | Rows by columns | Ours, ms | Plain call, ms | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for name in options.formats:
            write, baseline_reader = FORMATS[name]
            path = Path(directory, name)
            for row_count, column_count in SHAPES:
                if name.endswith(".xlsx"):
                    row_count //= 5
                write(simulate_table(row_count, column_count), path)
                compare_readers(f"{row_count:,} by {column_count}", path, baseline_reader, options.repeats)
    for path in options.files:
        compare_readers("as given", path, READERS[path.suffix], options.repeats)


if __name__ == "__main__":
    main()
