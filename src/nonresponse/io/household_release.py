"""Build a release file with a row for each responding household."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import IntArray
from nonresponse._runtime.messages import format_quoted_list
from nonresponse.data.frames import normalize_name
from nonresponse.data.households import HOUSEHOLD_ROLE, HouseholdColumns, find_shared_values
from nonresponse.data.imputation_flags import FLAG_SUFFIX, format_flag_name
from nonresponse.data.imputed_columns import share_imputation_flags
from nonresponse.exceptions import InputError
from nonresponse.findings import FindingCode, Findings
from nonresponse.io.atomic import FileWriter
from nonresponse.io.release import ReleaseBuilder, ReleaseOptions
from nonresponse.io.response_data import JoinedAnswers

_MAX_LISTED_NAMES = 30


class HouseholdReleaseBuilder(ReleaseBuilder):
    """A release of the households in `rows`, with the columns in which no household's members differ.

    The `id` of `settings` must be the household column.
    """

    def __init__(
        self,
        columns: HouseholdColumns,
        answers: JoinedAnswers | None,
        rows: IntArray,
        design_columns: list[str],
        settings: ReleaseOptions,
        findings: Findings,
    ) -> None:
        member_rows, codes = columns.households.find_members(rows)
        first_rows = columns.households.first_rows[rows]
        self._first_members = np.searchsorted(member_rows, first_rows)
        self._ids = columns.members.get_cells(columns.households.name, HOUSEHOLD_ROLE, first_rows)
        self._person_names = []
        members = columns.members.frame
        flag_keys = {key for key in map(normalize_name, members.columns) if key.endswith(FLAG_SUFFIX)}
        flagged_names = [
            name
            for name, column in members.items()
            if normalize_name(format_flag_name(str(name))) in flag_keys
            and not find_shared_values(column.iloc[member_rows], codes)[1].any()
        ]
        frame = share_imputation_flags(members, map(str, flagged_names), member_rows, codes)
        filled_names = [name for name in members.columns if normalize_name(name) in flag_keys]
        is_shared = np.ones(frame.shape[1], bool)
        for index, (name, column) in enumerate(list(frame.items())):
            value_indices, is_mixed = find_shared_values(column.iloc[member_rows], codes)
            if is_mixed.any() and normalize_name(str(name)) != normalize_name(columns.households.name):
                is_shared[index] = False
                self._person_names.append(str(name))
            elif not np.array_equal(value_indices, self._first_members):
                source_rows = np.arange(len(frame))
                source_rows[first_rows] = member_rows[value_indices]
                frame.isetitem(index, column.array.take(source_rows))
                filled_names.append(str(name))
        person_keys = set(map(normalize_name, self._person_names))
        if names := [name for name in settings.release_columns if normalize_name(name) in person_keys]:
            raise InputError(
                f"--release-columns names {format_quoted_list(names)}, in which the members of a household differ. "
                "Leave that out, or use --unit person."
            )
        if answers:
            changed_names = {*self._person_names, *filled_names}
            file_names = {name: source for name, source in answers.file_names.items() if name not in changed_names}
            answers = replace(answers, file_names=file_names)
        super().__init__(frame.loc[:, is_shared], answers, first_rows, design_columns, settings, findings)

    def make_writer(self, replicates: pd.DataFrame, path: Path) -> FileWriter:
        """Return a writer in the format of `path`. `replicates` has a row for each member."""
        if self._person_names and self._is_default_selection:
            self._findings.add_note(
                FindingCode.RELEASE_OMITS_PERSON_COLUMNS,
                "The release has a row for each household, so it leaves out the columns in which members differ: "
                f"{format_quoted_list(self._person_names, _MAX_LISTED_NAMES)}.",
            )
        weights = replicates.iloc[self._first_members, 1:].reset_index(drop=True)
        return super().make_writer(pd.concat([self._ids.reset_index(drop=True), weights], axis=1), path)
