"""A simulated panel whose dropout depends on earlier answers, for examples and tests."""

import numpy as np
import pandas as pd
from scipy.special import expit

from nonresponse.exceptions import InputError


def simulate_panel(size: int = 2000, waves: int = 5, returning: float = 0.3, seed: int = 1) -> pd.DataFrame:
    """Simulate a panel of two-person households, in which dropout depends on the last reported income.

    Parameters
    ----------
    size : int, default 2000
        The number of persons. `size * waves` may be at most 10,000,000.
    waves : int, default 5
        The number of waves, from 2 to 200.
    returning : float, default 0.3
        The approximate probability of responding after a missed wave, from 0 to below 1.
    seed : int, default 1
        The random seed.

    Returns
    -------
    DataFrame
        One row per person and wave. `age` and `income` are missing for nonrespondents, and `true_income` never is.

    Examples
    --------
    >>> data = nr.simulate_panel(size=100, waves=3)
    >>> len(data), list(data.columns)
    (300, ['id', 'household', 'sex', 'wave', 'responded', 'age', 'income', 'true_income'])
    """
    if not (0 < size * waves <= 10_000_000 and 2 <= waves <= 200 and 0 <= returning < 1):
        raise InputError(
            "A simulated panel needs 2 to 200 waves, up to 10,000,000 rows, and `returning` from 0 to below 1."
        )
    rng = np.random.default_rng([seed, 15])
    household = np.arange(size) // 2
    persons = pd.DataFrame(
        {"id": np.arange(1, size + 1), "household": household + 1, "sex": rng.choice(["female", "male"], size)}
    )
    age = rng.integers(18, 80, size)
    household_effect = rng.normal(0, 0.7, size)[household]
    latent_income = 0.015 * (age - 48) + rng.normal(0, 0.6, size)[household] + rng.normal(0, 0.7, size)
    last_reported = latent_income
    responded = np.ones(size, bool)
    tables = []
    for wave in range(1, waves + 1):
        income = 30 + 0.5 * wave + 6 * latent_income
        tables.append(
            persons.assign(
                wave=wave,
                responded=responded.astype(int),
                age=np.where(responded, age + wave - 1, np.nan),
                income=np.where(responded, income.round(2), np.nan),
                true_income=income,
            )
        )
        last_reported = np.where(responded, latent_income, last_reported)
        linear_predictor = 0.7 * last_reported + 0.012 * (age - 48) + household_effect
        retention_probability = expit(1.9 + linear_predictor)
        return_probability = np.minimum(2 * returning * expit(linear_predictor + 0.5), 0.95)
        responded = rng.random(size) < np.where(responded, retention_probability, return_probability)
        latent_income = 0.85 * latent_income + rng.normal(0, 0.5, size)
    return pd.concat(tables).sort_values(["id", "wave"], ignore_index=True)
