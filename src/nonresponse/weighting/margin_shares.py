"""The shares that pollsters compare: the sample's, the target's and the weighted sample's."""

import numpy as np
import pandas as pd

from nonresponse._linalg.arrays import safe_divide

_SHARE_SOURCES = {"sample_share": "respondents", "target_share": "target", "weighted_share": "after"}


def add_shares(margins: pd.DataFrame) -> pd.DataFrame:
    """Return the table of control totals with each level's shares of its variable. A number has none."""
    codes = margins.groupby([name for name in ("variable", "unit") if name in margins]).ngroup().to_numpy()
    is_numeric = np.bincount(codes, margins["level"].to_numpy() == "") > 0
    shares = {}
    for name, source in _SHARE_SOURCES.items():
        values = margins[source].to_numpy(float)
        sums = np.where(is_numeric, np.nan, np.bincount(codes, values))
        shares[name] = safe_divide(values, sums[codes])
    return margins.assign(**shares)
