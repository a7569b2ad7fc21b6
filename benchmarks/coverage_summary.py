"""Summarize repeated samples' estimates against the population's values."""

import pandas as pd


def summarize_coverage(estimates: pd.DataFrame) -> None:
    """Print each arm's and estimand's bias and coverage. `estimates` has the columns `arm`, `estimand` and `truth`."""
    estimates = estimates.assign(
        error=estimates["estimate"] - estimates["truth"],
        covers=estimates["truth"].between(estimates["ci_low"], estimates["ci_high"]),
        variance=estimates["se"] ** 2,
    )
    groups = estimates.groupby(["arm", "estimand"], sort=False)
    sd = groups["error"].std()
    table = pd.DataFrame(
        {
            "truth": groups["truth"].first(),
            "bias": groups["error"].mean(),
            "bias_se": groups["error"].sem(),
            "bias_over_sd": groups["error"].mean() / sd,
            "se_over_sd": groups["variance"].mean() ** 0.5 / sd,
            "coverage": groups["covers"].mean(),
        }
    )
    print(table.round(4).to_string())
    arms = table.groupby("arm", sort=False)
    pooled = pd.DataFrame(
        {
            "intervals": estimates.groupby("arm", sort=False).size(),
            "mean_absolute_bias_over_sd": arms["bias_over_sd"].agg(lambda values: values.abs().mean()),
            "se_over_sd": arms["se_over_sd"].mean(),
            "coverage": arms["coverage"].mean(),
        }
    )
    print(pooled.round(3).to_string())
