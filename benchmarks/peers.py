"""Run R, for the benchmarks that compare with it."""

import os
import subprocess


def r_numbers(script: str, *arguments: object) -> list[float]:
    """The numbers that an R script prints. RSCRIPT names the program if it is not on the path."""
    command = [os.environ.get("RSCRIPT", "Rscript"), "-e", script, *map(str, arguments)]
    return [float(word) for word in subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()]
