"""Converts the JSON of a format 1 model file to format 2.

Format 1 stored class and attribute names. This module uses only stored keys, so renaming code cannot affect it.
"""

from typing import Any

import numpy as np

from nonresponse._linalg.arrays import BoolArray, FloatArray
from nonresponse.data.features import Variable
from nonresponse.data.ranges import ValueRange
from nonresponse.findings import FindingCode, Severity
from nonresponse.models.schema import ArchiveMembers, decode_value, encode_value
from nonresponse.models.unseen import make_marginal

# A record's encoded values, by stored key.
Fields = dict[str, Any]

_MODEL_TYPES = {
    "BART": "bart",
    "BayesLogit": "bayes",
    "Boosting": "boosting",
    "CART": "cart",
    "CHAID": "chaid",
    "CTree": "ctree",
    "Forest": "forest",
    "Logit": "logit",
    "MOB": "mob",
    "Stack": "stack",
    "StepwiseLogit": "stepwise",
}
# Fitted attributes that are not listed only lose their trailing underscore.
_MODEL_KEYS = {
    "aliased_": "aliased_columns",
    "binning_": "binner",
    "bivariate_": "bivariate_tests",
    "blend_": "blend_coefficients",
    "cases_behind_": "min_group_sizes",
    "coding_": "design_info",
    "cp_": "selected_cp",
    "curve_": "loss_curve",
    "feature_names_in_": "feature_names",
    "firth_": "uses_firth",
    "free_": "is_estimated",
    "grouped_": "is_grouped",
    "leaf_fits_": "leaf_parameters",
    "min_samples_split_": "selected_min_samples_split",
    "n_estimators_": "tree_count",
    "n_features_in_": "feature_count",
    "notes_": "findings",
    "prior_": "resolved_prior",
    "rate_": "response_rate",
    "recipe_": "forest_params",
    "regressors_": "regressor_names",
    "separated_": "is_separated",
    "strength_": "selected_strength",
    "terms_": "term_names",
    "to_raw_units_": "raw_unit_transform",
    "too_large_": "skipped_interactions",
    "usage_": "training_metadata",
}
# The keys of format 2 that a format 1 model may lack, by type name.
_MODEL_DEFAULTS: dict[str, Fields] = {
    "bart": {"is_grouped": False},
    "cart": {"penalize_levels": "auto"},
    "stack": {"learner_shares": [1.0, 0.0, 0.0], "learners": None},
}
# For each other class, its type name and the keys that changed.
_RECORD_TYPES: dict[str, tuple[str, dict[str, str]]] = {
    "Binning": ("feature_binner", {}),
    "Coding": ("design_info", {"terms": "columns"}),
    "Curve": ("numeric_basis", {"position": "variable_index", "scale": "standardizer"}),
    "Factor": ("factor", {}),
    "Levels": (
        "categorical_basis",
        {"position": "variable_index", "groups": "label_indices", "reference": "reference_index"},
    ),
    "Prior": ("prior", {}),
    "Recipe": (
        "forest_params",
        {
            "trees": "tree_count",
            "candidates": "max_features",
            "least_split": "min_split_size",
            "least_leaf": "min_leaf_size",
        },
    ),
    "Scale": ("standardizer", {"centre": "center", "spread": "scale", "flagged": "has_missing_indicator"}),
    "Term": ("design_column", {"reference": "is_reference"}),
    "Tree": ("fitted_tree", {"binning": "binner", "joined": "is_continuation"}),
    "Trees": (
        "tree_arrays",
        {"column": "split_column", "left": "left_child", "side": "bitset_offset", "sides": "bitsets"},
    ),
    "Variable": ("variable", {"commonest": "mode", "missing": "missing_ranges"}),
}


def migrate_format_1(encoded: Any, members: ArchiveMembers) -> Any:
    """Return `encoded` in format 2, adding any new arrays to `members`. Raise `ValueError` for an unknown class."""
    if isinstance(encoded, list):
        return [migrate_format_1(item, members) for item in encoded]
    if not isinstance(encoded, dict):
        return encoded
    ((tag, content),) = encoded.items()
    if tag in ("array", "tuple", "objects"):
        return {tag: migrate_format_1(content, members)}
    fields = {key: migrate_format_1(item, members) for key, item in content.items()}
    if tag in ("dict", "frame", "series"):
        return {tag: fields}
    if tag in _MODEL_TYPES:
        return _migrate_model(_MODEL_TYPES[tag], fields, members)
    if tag not in _RECORD_TYPES:
        raise ValueError(f"unknown type '{tag}'")
    type_name, new_keys = _RECORD_TYPES[tag]
    return _make_record(type_name, {new_keys.get(key, key): item for key, item in fields.items()})


def _make_record(type_name: str, fields: Fields) -> dict[str, Any]:
    return {"record": {"type": type_name, "fields": fields}}


def _get_fields(record: dict[str, Any]) -> Fields:
    fields: Fields = record["record"]["fields"]
    return fields


def _migrate_model(type_name: str, old_fields: Fields, members: ArchiveMembers) -> dict[str, Any]:
    fields: Fields = {"training_metadata": {"dict": {}}, "importances": None, **_MODEL_DEFAULTS.get(type_name, {})}
    for key, item in old_fields.items():
        # Only fitting uses the intraclass correlations.
        if key != "likeness_":
            fields[_MODEL_KEYS.get(key, key.removesuffix("_"))] = item
    if "findings" in fields:
        fields["findings"] = [_migrate_finding(*note["tuple"]) for note in fields["findings"]]
    if "marginals" not in fields:
        fields["marginals"] = encode_value(_estimate_marginals(fields, members), members)
        fields["has_estimated_marginals"] = True
    return _make_record(type_name, fields)


def _migrate_finding(message: str, is_warning: bool) -> dict[str, Any]:
    severity = Severity.WARNING if is_warning else Severity.NOTE
    return _make_record("finding", {"message": message, "code": FindingCode.STORED_WITHOUT_CODE, "severity": severity})


def _estimate_marginals(model: Fields, members: ArchiveMembers) -> list[FloatArray]:
    """Estimate the predictors' training distributions from stored counts. A numeric one has only its median."""
    ranges = decode_value(model["ranges"], members)
    marginals = []
    for index, variable in enumerate(decode_value(model["variables"], members)):
        if variable.levels is None:
            marginals.append(make_marginal(np.array([ValueRange(*ranges[index]).typical]), np.ones(1)))
            continue
        level_count = len(variable.levels)
        if "min_group_sizes" in model:
            counts = _estimate_counts_from_coefficients(model, members, variable)
        elif "leaf_sums" in model:
            counts = _estimate_counts_from_leaves(model, members, index, level_count)
        else:
            counts = np.ones(level_count)
        marginals.append(make_marginal(np.arange(level_count), counts))
    return marginals


def _estimate_counts_from_coefficients(model: Fields, members: ArchiveMembers, variable: Variable) -> FloatArray:
    """Use the lower bounds in `min_group_sizes`: with main effects only, level counts capped at the reference's."""
    design_info = _get_fields(model["design_info"])
    columns = map(_get_fields, design_info["columns"]["tuple"])
    group_sizes = decode_value(model["min_group_sizes"], members)
    lower_bounds = {
        column["level"]: size
        for column, size in zip(columns, group_sizes, strict=True)
        if column["variable"] == variable.name
    }
    counts = np.array([lower_bounds.get(level, 0) for level in variable.levels or ()], float)
    effect_count = sum(
        any(_get_fields(factor)["variable"] == variable.name for factor in effect["tuple"])
        for effect in design_info["effects"]["tuple"]
    )
    reference_index = np.argmax(counts > 0)
    is_capped = np.ones(len(counts), bool)
    if effect_count == 1 and len(lower_bounds) == len(counts):
        is_capped = counts == counts[reference_index]
    # The reference level's count is exact, if it is stored.
    is_capped[reference_index] = counts[reference_index] == 0
    if not is_capped.any():
        return counts
    remainder = model["statistics"]["dict"]["n"] - counts.sum()
    return np.asarray(counts + is_capped * remainder / is_capped.sum())


def _estimate_counts_from_leaves(
    model: Fields, members: ArchiveMembers, column_index: int, level_count: int
) -> FloatArray:
    """Divide each leaf's cases equally among the levels that reach it."""
    encoded_nodes = _get_fields(_get_fields(model["tree"])["nodes"])
    nodes = {key: decode_value(item, members) for key, item in encoded_nodes.items()}
    leaf_sizes = decode_value(model["leaf_sums"], members)[0]
    counts = np.zeros(level_count)
    pending: list[tuple[int, BoolArray]] = [(0, np.ones(level_count, bool))]
    is_visited = np.zeros(len(nodes["split_column"]), bool)
    while pending:
        node, reaches_node = pending.pop()
        if is_visited[node]:
            raise ValueError("its tree arrays are inconsistent")
        is_visited[node] = True
        if nodes["split_column"][node] < 0:
            counts += reaches_node * leaf_sizes[int(nodes["value"][node])] / reaches_node.sum()
            continue
        reaches_left = reaches_right = reaches_node
        if nodes["split_column"][node] == column_index:
            bitset = nodes["bitsets"][nodes["bitset_offset"][node] :].astype("<u8").view(np.uint8)
            reaches_left = reaches_node & (np.unpackbits(bitset, count=level_count, bitorder="little") > 0)
            reaches_right = reaches_node & ~reaches_left
        left_child = int(nodes["left_child"][node])
        pending += [(left_child, reaches_left), (left_child + 1, reaches_right)]
    return counts
