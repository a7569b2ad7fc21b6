"""Sets the coefficients of levels that have no training cases, for posteriors that are used without a model object."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from nonresponse._linalg.design_matrix import DesignMatrix
from nonresponse.models.linear.posterior import Posterior
from nonresponse.models.linear.prior_precision import CoefficientPrior


def average_unseen_levels(posterior: Posterior, matrix: DesignMatrix, prior: CoefficientPrior) -> Posterior:
    """Return a main-effects `posterior` in which each unseen level has the mean propensity over the training levels.

    `matrix` holds the training rows. A level that the prior describes keeps its coefficient. Use the result for
    prediction only: its covariance is unchanged.
    """
    if not len(matrix):
        return posterior
    terms = prior.design_info.terms
    counts = matrix.compute_totals(np.ones(len(matrix)))
    is_unseen = counts == 0
    if prior.aligned_prior and posterior.strength:
        prior_terms = set(prior.aligned_prior.labels)
        prior_variables = {term.variable for term in prior_terms}
        is_unseen &= [
            not (term in prior_terms or (term.reference and term.variable in prior_variables)) for term in terms
        ]
    mean_log_odds = np.mean(matrix @ posterior.coefficients)
    coefficients = posterior.coefficients.copy()
    for reference_index in np.flatnonzero([term.reference for term in terms]):
        is_level = np.array([term.variable == terms[reference_index].variable for term in terms])
        if not (is_level & is_unseen).any():
            continue
        shares = counts[is_level] / len(matrix)
        effects = coefficients[is_level]
        offset = mean_log_odds - shares @ effects
        coefficients[is_level & is_unseen] = logit(shares @ expit(offset + effects)) - offset
        # The reference level's coefficient must stay 0, even if that level is unseen.
        coefficients[0] += coefficients[reference_index]
        coefficients[is_level] -= coefficients[reference_index]
    return replace(posterior, coefficients=coefficients)
