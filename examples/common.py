"""The command line that the examples share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import nonresponse as nr

Job = dict[str, Any]


def run_example(main: Callable[[argparse.Namespace, Job], None], columns: Job, **extra_options: str) -> None:
    """Call `main` with the options and the job's settings.

    `columns` are settings with their values for the simulated data, which a user's file does not inherit.
    `extra_options` has the help text of the example's other options.
    """
    parser = argparse.ArgumentParser(description=main.__doc__)
    parser.add_argument("file", nargs="?", help="your data; simulated if you name none")
    parser.add_argument(
        "--out", type=Path, default=Path("results", Path(parser.prog).stem), help="the output directory"
    )
    parser.add_argument("--quick", action="store_true", help="a small run, whose figures are rough")
    parser.add_argument("--option", action="append", default=[], metavar="KEY=VALUE", help="another setting of the job")
    for key, help_text in (dict.fromkeys(columns, "as in docs/options.md") | extra_options).items():
        parser.add_argument(f"--{key.replace('_', '-')}", help=help_text)
    options = parser.parse_args()

    job = {key: getattr(options, key) or (None if options.file else value) for key, value in columns.items()}
    for pair in options.option:
        key, _, value = pair.partition("=")
        if not value:
            parser.error(f"--option takes KEY=VALUE, not '{pair}'")
        job[key.replace("-", "_")] = value
    print(f"Data: {options.file or 'simulated'}")
    try:
        main(options, {key: value for key, value in job.items() if value is not None})
    except nr.InputError as error:
        parser.exit(2, f"{error}\n")
    print(f"\nThe reports are in {options.out}")


def print_table(question: str, table: pd.DataFrame, decimals: int = 3) -> None:
    print(f"\n{question}\n{table.to_string(float_format=f'{{:.{decimals}f}}'.format, na_rep='')}")
