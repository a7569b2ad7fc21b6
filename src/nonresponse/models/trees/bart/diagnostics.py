"""Convergence diagnostics for Markov chains: split R-hat and effective sample size."""

import numpy as np
import pandas as pd
from scipy.fft import irfft, next_fast_len, rfft

from nonresponse._linalg.arrays import FloatArray, safe_divide


def compute_r_hat_and_ess(draws: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the split R-hat and the effective sample size of each quantity in `draws[chain, draw, quantity]`."""
    length = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :length], draws[:, -length:]])
    means = halves.mean(axis=1)
    fft_length = next_fast_len(2 * length, real=True)
    power = sum(np.abs(rfft(half - mean, fft_length, axis=0)) ** 2 for half, mean in zip(halves, means, strict=True))
    covariances = irfft(np.asarray(power), fft_length, axis=0)[:length] / (len(halves) * (length - 1))
    within_variance = covariances[0]
    total_variance = within_variance * (length - 1) / length + means.var(axis=0, ddof=1)
    correlations = 1 - safe_divide(
        within_variance - covariances, np.broadcast_to(total_variance, covariances.shape), 1.0
    )
    # Geyer's initial monotone sequence: the true sums of adjacent autocorrelations are positive and decreasing.
    pair_sums = correlations[: length - 1 : 2] + correlations[1::2]
    autocorrelation_time = 2 * np.minimum.accumulate(np.maximum(pair_sums, 0)).sum(axis=0) - 1
    r_hat = np.sqrt(safe_divide(total_variance, within_variance, 1.0))
    return r_hat, len(halves) * length / np.maximum(autocorrelation_time, 1)


def diagnose_chains(traces: FloatArray) -> tuple[pd.DataFrame, float]:
    """Return a table of diagnostics, and the root mean square Monte Carlo error of a case's propensity.

    `traces` holds each chain's `ChainSummary.trace`.
    """
    r_hat, ess = compute_r_hat_and_ess(traces)
    table = pd.DataFrame(
        {
            "quantity": ["log-likelihood", "mean propensity", "median case", "worst case"],
            "r_hat": [*r_hat[:2], np.median(r_hat[2:]), r_hat[2:].max()],
            "ess": [*ess[:2], np.median(ess[2:]), ess[2:].min()],
        }
    )
    return table, float(np.sqrt(np.mean(traces[:, :, 2:].var(axis=(0, 1)) / ess[2:])))
