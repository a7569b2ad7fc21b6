"""The replicates' declaration for R, Stata and SAS. No text of the user's enters a script."""

import textwrap
from collections.abc import Iterable

import numpy as np

from nonresponse.weighting.weights_directory import ReplicateMetadata

SCRIPT_FILE_NAMES = {"r": "design.R", "stata": "design.do", "sas": "design.sas"}
_NO_REPLICATES_COMMENT = "There are no replicates, so standard errors from this ignore the design and the adjustment."


def build_declaration_scripts(metadata: ReplicateMetadata) -> dict[str, str]:
    """Return the script that declares the replicate design, for each key of `SCRIPT_FILE_NAMES`."""
    return {"r": _build_r_script(metadata), "stata": _build_stata_script(metadata), "sas": _build_sas_script(metadata)}


def _format_numbers(values: Iterable[float], separator: str, line_end: str = "") -> str:
    lines = textwrap.wrap(separator.join(f"{value:.15g}" for value in values), 100, break_on_hyphens=False)
    return f"{line_end}\n    ".join(lines)


def _describe_required_data(metadata: ReplicateMetadata) -> str:
    return f"the respondents, with weight and rep_1 to rep_{metadata.replicates}, as in a release file"


def _build_r_script(metadata: ReplicateMetadata) -> str:
    if not metadata.replicates:
        return f"# {_NO_REPLICATES_COMMENT}\ndesign <- survey::svydesign(ids = ~1, weights = ~weight, data = data)\n"
    rscales = f"c({_format_numbers(metadata.rscales, ', ')})" if metadata.rscales else f"rep(1, {metadata.replicates})"
    return (
        f"# `data` holds {_describe_required_data(metadata)} or replicates.parquet.\n"
        "design <- survey::svrepdesign(\n"
        '  data = data, weights = ~weight, repweights = "^rep_[0-9]+$", combined.weights = TRUE,\n'
        f'  type = "other", mse = TRUE, degf = {metadata.df}, scale = {metadata.scale:.15g},\n'
        f"  rscales = {rscales}\n"
        ")\n"
    )


def _build_stata_script(metadata: ReplicateMetadata) -> str:
    if not metadata.replicates:
        return f"* {_NO_REPLICATES_COMMENT}\nsvyset _n [pweight=weight]\n"
    columns = f"rep_1-rep_{metadata.replicates}"
    fay = metadata.fay or 0
    scales = metadata.get_scales()
    native_methods = {
        "bootstrap": (1, f"vce(bootstrap) bsrweight({columns})"),
        "brr": (1, f"vce(brr) brrweight({columns})"),
        "fay": (1 / (1 - fay) ** 2, f"vce(brr) brrweight({columns}) fay({fay:.15g})"),
        "sdr": (4, f"vce(sdr) sdrweight({columns})"),
    }
    native_scale_sum, method = native_methods.get(metadata.variance, (np.nan, ""))
    if not np.allclose(scales * metadata.replicates, native_scale_sum, rtol=1e-12):
        multipliers = _format_numbers(scales if metadata.rscales else scales[:1], " ", " ///")
        method = f"vce(jackknife) jkrweight({columns}, multiplier({multipliers}))"
    return (
        f"* The data in memory hold {_describe_required_data(metadata)}.\n"
        f"svyset [pweight=weight], mse dof({metadata.df}) {method}\n"
    )


def _build_sas_script(metadata: ReplicateMetadata) -> str:
    if not metadata.replicates:
        return f"/* {_NO_REPLICATES_COMMENT} */\nproc surveymeans data=release;\n  weight weight;\nrun;\n"
    coefficients = f"({_format_numbers(metadata.get_scales(), ' ')})" if metadata.rscales else f"{metadata.scale:.15g}"
    # SAS rejects a negative replicate weight without this option.
    options = " negative" if metadata.has_negative_weights else ""
    return (
        f"/* The data set holds {_describe_required_data(metadata)}. Add a VAR statement.\n"
        "   The jackknife's formula, with these coefficients, is right for every kind of replicate. */\n"
        "proc surveymeans data=release varmethod=jackknife;\n"
        "  weight weight;\n"
        f"  repweights rep_1-rep_{metadata.replicates} /{options} df={metadata.df} jkcoefs={coefficients};\n"
        "run;\n"
    )
