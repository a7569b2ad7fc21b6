"""Build the release file: the respondents with their answers, weights and replicate weights."""

import re
from functools import cached_property, partial
from pathlib import Path
from typing import Protocol

import pandas as pd

from nonresponse._linalg.arrays import IntArray
from nonresponse._runtime.messages import format_list, format_quoted_list
from nonresponse.data.codebook import CODEBOOK_ATTRIBUTE, rename_columns
from nonresponse.data.frames import get_column, normalize_name
from nonresponse.data.identifiers import classify_identifier
from nonresponse.data.imputation_flags import report_released_imputations
from nonresponse.data.source_text import get_source_texts
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.io.atomic import FileWriter
from nonresponse.io.formats import check_format_limits, make_valid_names, report_format_changes, write_table
from nonresponse.io.output_file import check_output_file, get_release_format
from nonresponse.io.pass_through import replace_columns, select_csv_texts, select_typed_texts
from nonresponse.io.read import ORIGIN_ATTRIBUTE
from nonresponse.io.response_data import ANSWERS_SUFFIX, JoinedAnswers

_REPLICATE_NAME = re.compile(r"rep_\d+")
_ROW_NUMBER_NAME = "row"


class ReleaseOptions(Protocol):
    """The settings of a release. A job's `id`, `replicates` and column roles are also read, if it has them."""

    @property
    def release(self) -> Path | None: ...
    @property
    def release_columns(self) -> list[str]: ...
    def list_input_paths(self) -> list[Path]: ...


class ReleaseBuilder:
    """Select and validate the columns of a release.

    It is constructed before the weights are computed, so that a release that cannot be written fails early.
    `case_numbers` replace an id that is a direct identifier, and are by default the row numbers.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        answers: JoinedAnswers | None,
        respondent_rows: IntArray,
        design_columns: list[str],
        settings: ReleaseOptions,
        findings: Findings,
        case_numbers: IntArray | None = None,
    ) -> None:
        self._respondent_rows = respondent_rows
        self._case_numbers = respondent_rows + 1 if case_numbers is None else case_numbers
        self._findings = findings
        self._joined_frame = frame
        self._answers = answers
        self._numeric_keys = _get_numeric_keys(settings)
        self._input_paths = settings.list_input_paths()
        if ORIGIN_ATTRIBUTE in frame.attrs:
            self._input_paths.append(Path(frame.attrs[ORIGIN_ATTRIBUTE]))
        id_name: str | None = getattr(settings, "id", None)
        self._select_columns(settings.release_columns, design_columns, id_name)
        if settings.release:
            replicate_count = getattr(settings, "replicates", 0) or 0
            self._build_case_table(id_name or _ROW_NUMBER_NAME, replicate_count, settings.release)

    def _select_columns(self, requested_names: list[str], design_names: list[str], id_name: str | None) -> None:
        """Select `requested_names` or, by default, all columns but `design_names`. The id is handled separately."""
        frame = self._joined_frame
        for name in requested_names:
            get_column(frame, name, "named in --release-columns")
        keys = list(map(normalize_name, frame.columns))
        id_key = normalize_name(id_name) if id_name else None
        design_keys = {normalize_name(name) + suffix for name in design_names for suffix in ("", ANSWERS_SUFFIX)}
        design_keys.discard(id_key or "")
        requested_keys = dict.fromkeys(map(normalize_name, requested_names))
        self._is_default_selection = not requested_keys
        if requested_keys:
            indices = [keys.index(key) for key in requested_keys]
            self._omitted_design_names = []
        else:
            indices = [index for index, key in enumerate(keys) if key not in design_keys]
            self._omitted_design_names = [name for name in frame.columns if normalize_name(name) in design_keys]
        self._column_indices = [index for index in indices if keys[index] != id_key]
        names = frame.columns[self._column_indices]
        self._included_design_names = [name for name in names if normalize_name(name) in design_keys]
        id_indices = [] if id_key is None or id_key in requested_keys else [keys.index(id_key)]
        self._unrequested_id = frame.iloc[:, id_indices]

    @cached_property
    def _frame(self) -> pd.DataFrame:
        """The selected columns. They are a copy, which a job with no release should not hold."""
        return self._joined_frame.iloc[:, self._column_indices]

    @cached_property
    def _identifiers(self) -> dict[str, str]:
        """The kind of each direct identifier among the columns that --release-columns does not name."""
        names = list(self._frame.columns) if self._is_default_selection else []
        return {name: kind for name in names if (kind := classify_identifier(self._frame, name))}

    @cached_property
    def _id_kind(self) -> str | None:
        """The kind of direct identifier that the id is, unless --release-columns names it."""
        frame = self._unrequested_id
        return next((classify_identifier(frame, name, is_case_id=True) for name in frame.columns), None)

    @cached_property
    def _source_texts(self) -> dict[str, pd.Series]:
        """The released columns as written in the sample's file or the answers' file."""
        names = [name for name in self._frame.columns if name not in self._identifiers]
        answer_names = list(self._answers.file_names) if self._answers else []
        sample = self._joined_frame.drop(columns=answer_names)
        return get_source_texts(sample, names) | (self._answers.get_source_texts(names) if self._answers else {})

    def make_writer(self, replicates: pd.DataFrame, path: Path) -> FileWriter:
        """Return a writer in the format of `path`. `replicates` has the id, the weight and the replicate weights."""
        suffix = get_release_format(path)
        cases = self._build_case_table(replicates.columns[0], replicates.shape[1] - 2, path)
        weights = replicates.reset_index(drop=True)
        ids = pd.Series(self._case_numbers, name=_ROW_NUMBER_NAME) if self._id_kind else weights.iloc[:, 0]
        ids = ids.rename(_make_id_name(str(ids.name), suffix))
        table = pd.concat([ids, cases, weights.iloc[:, 1:]], axis=1)
        table.attrs = {CODEBOOK_ATTRIBUTE: cases.attrs[CODEBOOK_ATTRIBUTE]} if CODEBOOK_ATTRIBUTE in cases.attrs else {}
        return partial(write_table, table, suffix)

    def _build_case_table(self, id_name: str, replicate_count: int, path: Path) -> pd.DataFrame:
        """Return the respondents' released columns, under names that are valid in the format of `path`."""
        suffix = get_release_format(path)
        check_output_file(path, self._input_paths)
        cases = self._restore_spellings(suffix).iloc[self._respondent_rows].reset_index(drop=True)
        self._report_identifiers(id_name)
        try:
            check_format_limits(cases, replicate_count + 2, suffix)
        except InputError as error:
            raise InputError(
                f"Cannot write {path}: {error}. Use .parquet, fewer --replicates or fewer --release-columns."
            ) from None
        names = self._make_output_names(cases, _ROW_NUMBER_NAME if self._id_kind else id_name, replicate_count, path)
        self._report_design_columns()
        report_released_imputations(self._joined_frame, cases.columns, self._findings)
        report_format_changes(cases, suffix, path.name, self._findings)
        return rename_columns(cases, names)

    def _restore_spellings(self, suffix: str) -> pd.DataFrame:
        """Return the released columns, with the original text wherever a `suffix` file should have it."""
        if suffix == ".csv":
            texts = select_csv_texts(self._frame, self._source_texts, self._findings)
        else:
            texts = select_typed_texts(self._frame, self._source_texts, self._numeric_keys, self._findings)
        return replace_columns(self._frame.drop(columns=list(self._identifiers)), texts)

    def _make_output_names(self, cases: pd.DataFrame, id_name: str, replicate_count: int, path: Path) -> list[str]:
        """Return valid names for the columns of `cases` that differ from those of the id and the weights."""
        suffix = get_release_format(path)
        output_id_name = _make_id_name(id_name, suffix)
        reserved_names = [output_id_name, "weight"]
        reserved_names += filter(_REPLICATE_NAME.fullmatch, map(normalize_name, cases.columns))
        reserved_names += [f"rep_{index + 1}" for index in range(replicate_count)]
        names = make_valid_names(list(cases.columns), suffix, reserved_names)
        name_pairs = zip([id_name, *cases], [output_id_name, *names], strict=True)
        changes = [f"'{old}' is {new}" for old, new in name_pairs if old != new]
        if changes:
            self._findings.add_note(
                FindingCode.RELEASE_COLUMNS_RENAMED,
                f"In {path.name}, {format_list(changes, len(changes))}, because the name was taken or the format does "
                "not allow it.",
            )
        return names

    def _report_identifiers(self, id_name: str) -> None:
        descriptions = [f"'{name}' ({kind})" for name, kind in self._identifiers.items()]
        if descriptions:
            self._findings.add_warning(
                FindingCode.RELEASE_OMITS_IDENTIFIERS,
                f"The release leaves out the direct identifiers {format_list(descriptions, len(descriptions))}. "
                "--release-columns can include them.",
            )
        if self._id_kind:
            self._findings.add_warning(
                FindingCode.RELEASE_ID_REPLACED,
                f"The id '{id_name}' is a direct identifier ({self._id_kind}), so the release has the input's row "
                "number instead. --release-columns can include it.",
            )

    def _report_design_columns(self) -> None:
        if self._omitted_design_names:
            self._findings.add_note(
                FindingCode.RELEASE_OMITS_DESIGN,
                f"The release leaves out the design's {format_quoted_list(self._omitted_design_names)}. "
                "--release-columns can include them.",
            )
        if self._included_design_names:
            self._findings.add_warning(
                FindingCode.RELEASE_INCLUDES_DESIGN,
                f"The release holds the design's {format_quoted_list(self._included_design_names)}, as "
                "--release-columns asks.",
            )


def _get_numeric_keys(settings: ReleaseOptions) -> set[str]:
    """Return the name keys of the columns that the job may use as numbers."""
    names = [name for key in ("numeric", "outcomes", "predictors") for name in getattr(settings, key, [])]
    names += [getattr(settings, key, None) or "" for key in ("base_weight", "selection_weight")]
    return set(map(normalize_name, names)) - set(map(normalize_name, getattr(settings, "categorical", [])))


def _make_id_name(id_name: str, suffix: str) -> str:
    return make_valid_names([id_name], suffix, ["weight"])[0]
