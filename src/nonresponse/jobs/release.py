"""The base class of the results that can be written as a release file."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import pandas as pd

from nonresponse._runtime.option_spelling import translate_errors, translate_findings
from nonresponse.io.atomic import FileWriter
from nonresponse.io.release import ReleaseBuilder
from nonresponse.jobs.exchange_settings import ReleaseSettings
from nonresponse.jobs.result import JobResult


@dataclass(kw_only=True, repr=False, eq=False)
class ReleasableResult(JobResult):
    settings: ReleaseSettings
    release_builder: ReleaseBuilder

    def get_release_weights(self) -> pd.DataFrame:
        """Return the id, the weight and the replicate weights of each released row."""
        raise NotImplementedError

    def release(self, path: str | PathLike[str]) -> Path:
        """Write the respondents with their weights and replicates.

        Parameters
        ----------
        path : str or path
            The output file: .csv, .parquet, .xlsx, .sav or .dta.

        Returns
        -------
        Path
            The file written.

        Examples
        --------
        >>> data = pd.DataFrame({"responded": [1, 1, 1, 0] * 25})
        >>> nr.weight(data, response="responded", method="none", replicates=2).release("release.csv").name
        'release.csv'
        """
        return self.write_external_file(path, self._make_release_writer(Path(path)))

    @translate_errors()
    def _make_release_writer(self, path: Path) -> FileWriter:
        writer = self.release_builder.make_writer(self.get_release_weights(), path)
        # The builder adds findings with the command's flags, some of which repeat translated ones.
        translated_findings = translate_findings(self.findings)
        self.findings.clear()
        self.findings.add_all(translated_findings)
        return writer

    def get_external_writers(self) -> dict[Path, FileWriter]:
        path = self.settings.release
        return {path: self._make_release_writer(path)} if path else {}
