"""Standard BOCPD with a Student-t likelihood, the usual rival to a β-divergence.

    y | μ, s ~ t_ν(μ, s),    μ | s ~ N(m₀, s V₀),    s ~ InvGamma(a₀, b₀)

Nothing is conjugate, so each run's posterior is held on one grid over (μ, log s).
"""

import numpy as np
from numpy.typing import ArrayLike

from marblr.inference.changepoint.exact.filter import filter_from_scores
from marblr.inference.changepoint.exact.quadrature import stretched_axis
from marblr.inference.changepoint.filtering import FilteredSeries
from marblr.models.changepoint import ChangepointModel
from marblr.models.segments import Constant
from marblr.support.arrays import finite_array, number_within

LONGEST = 400


def student_filter(
    prior: Constant, series: ArrayLike, hazard: float, degrees: float = 5.0, nodes: int = 300
) -> FilteredSeries:
    """The unpruned filter for a short series (time,), with `nodes` nodes along μ."""
    from scipy import stats

    y, design = finite_array("series", series, ndim=1), prior.design(1)
    if not 1 <= len(y) <= LONGEST:
        raise ValueError(f"the Student-t filter takes 1 to {LONGEST} points, not {len(y)}")
    likelihood = stats.t(number_within("degrees", degrees, 0.1))
    spread = np.sqrt(y.var() + design.b0 / design.a0)
    level, log_width = stretched_axis(-300 * spread, 300 * spread, spread / 2, nodes)
    log_s, log_height = stretched_axis(-12, 14, 2.0, nodes // 3)
    level, sd = np.median(y) + level[:, None], spread * np.exp(log_s / 2)
    log_prior = stats.invgamma.logpdf(sd**2, design.a0, scale=design.b0) + 2 * np.log(sd)
    log_prior = log_prior + stats.norm.logpdf(
        level, design.prior_mean, sd * np.sqrt(design.prior_variance)
    )
    weights = np.tile(np.exp(log_prior + log_width[:, None] + log_height).ravel(), (len(y), 1))
    scores = np.zeros((1, len(y), len(y)))
    for t, value in enumerate(y):
        density = (likelihood.pdf((value - level) / sd) / sd).ravel()
        predictive = weights[: t + 1] @ density
        scores[0, : t + 1, t] = np.log(predictive)
        weights[: t + 1] *= density
        weights[: t + 1] /= predictive[:, None]
    return filter_from_scores(ChangepointModel(prior, hazard), scores, y[:, None])
