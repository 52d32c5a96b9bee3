"""Scores for counts from exact β-posteriors, which are held on a grid over each site's θ.

    π(θ) ∝ prior(θ) × exp Σ_i [(p(y_i | θ)^β − 1)/β − Σ_k p(k | θ)^(1+β) / (1 + β)]

The likelihoods are SciPy's, and nothing assumes that π is a gamma or a beta.
"""

import numpy as np
from scipy.special import expit, log_expit, logit, logsumexp, softmax

from marblr.inference.changepoint.exact.quadrature import stretched_axis
from marblr.models.changepoint import ChangepointModel
from marblr.models.counts import CountModel
from marblr.models.series import Series
from marblr.support.arrays import Floats

_FEWEST_NODES, _MOST_NODES, _COUNTS = 200, 1500, 1200


def count_scores(model: ChangepointModel, series: Series, fineness: float) -> Floats:
    """(model, s, t), as `filter_from_scores` takes them."""
    used = series.filled
    sites = list(zip(series.values[used].T, series.sizes[used].T, strict=True))
    tables = [[_scores(model, one, *site, fineness) for site in sites] for one in model.counts]
    return np.asarray(np.sum(tables, axis=1))


def _scores(
    model: ChangepointModel, segment: CountModel, y: Floats, sizes: Floats, fineness: float
) -> Floats:
    scores, seen = np.zeros((len(y), len(y))), np.flatnonzero(~np.isnan(y))
    if not len(seen):
        return scores
    theta, log_prior = _grid(segment, y[seen], sizes[seen], fineness)
    log_posterior = np.tile(log_prior, (len(y), 1))
    for t in seen:
        counts, widths = _support(segment, theta, sizes[t], fineness)
        mass = np.exp(_log_likelihood(segment, theta, sizes[t], counts))
        own = _log_likelihood(segment, theta, sizes[t], y[t : t + 1])[:, 0]
        runs = log_posterior[: t + 1]
        runs -= logsumexp(runs, axis=1, keepdims=True)
        predictive = softmax(runs, axis=1) @ mass
        scores[: t + 1, t] = _gain(
            logsumexp(runs + own, axis=1), predictive, widths, model.beta_run, segment.unit
        )
        runs += _gain(own, mass, widths, model.beta_param, segment.unit)
    return scores


def _gain(log_mass: Floats, masses: Floats, widths: Floats, beta: float, unit: float) -> Floats:
    if not beta:
        return log_mass
    integral = unit**beta * masses ** (1 + beta) @ widths
    return np.asarray(np.expm1(beta * (log_mass + np.log(unit))) / beta - integral / (1 + beta) + 1)


def _grid(segment: CountModel, y: Floats, sizes: Floats, fineness: float) -> tuple[Floats, Floats]:
    """Nodes that are closest over the data's own range of log θ or logit θ, and their log prior."""
    a, b, binomial, spread = segment.a0, segment.b0, segment.is_binomial, segment.dispersion
    seen = logit((y + a) / (sizes + a + b)) if binomial else np.log((y + a) / (sizes + b))
    centre, scale = (seen.max() + seen.min()) / 2, np.ptp(seen) / 2 + 1 / np.sqrt(a + y.max())
    low = min(seen.min(), np.log(a / b)) - 2 - 20 / a
    high = max(seen.max(), np.log(a / b)) + (2 + 20 / b if binomial else np.log(3 + 20 / a))
    high += 0 if binomial else 20 * spread / (b + spread)
    nodes = np.clip(16 * scale * np.sqrt(a + y.sum()), _FEWEST_NODES, _MOST_NODES) * fineness
    u, log_width = stretched_axis(max(low, -60) - centre, min(high, 35) - centre, scale, int(nodes))
    u += centre
    if binomial:
        return expit(u), log_width + a * log_expit(u) + b * log_expit(-u)
    fall = (a + b / spread + 1) * np.log1p(spread * np.exp(u)) if spread else b * np.exp(u)
    return np.exp(u), log_width + a * u - fall


def _support(
    segment: CountModel, theta: Floats, size: float, fineness: float
) -> tuple[Floats, Floats]:
    """Counts, and how many each stands for. They thin out only as fast as their SD grows."""
    angles = np.linspace(0, np.pi / 2, int(_COUNTS * fineness))
    if segment.is_binomial:
        counts = size * np.sin(angles) ** 2
    else:
        mean = size * theta.max()
        spread = 1 + segment.dispersion * theta.max()
        reach = mean + 10 * np.sqrt(mean * spread) + 20 * spread
        # A dispersed count's SD grows in step with it, and otherwise as its root.
        share, knee = angles / angles[-1], 1 + size / (segment.dispersion or size / reach)
        counts = knee * np.sinh(share * np.arcsinh(np.sqrt(reach / knee))) ** 2
    counts = np.unique(counts.round())
    edges = np.r_[-0.5, (counts[1:] + counts[:-1]) / 2, counts[-1] + 0.5]
    return counts, np.diff(edges)


def _log_likelihood(segment: CountModel, theta: Floats, size: float, counts: Floats) -> Floats:
    """(θ, count)."""
    from scipy import stats

    theta, spread = theta[:, None], segment.dispersion
    if segment.is_binomial and spread:
        total = 1 / spread - 1
        law = stats.betabinom(size, total * theta, total * (1 - theta))
    elif segment.is_binomial:
        law = stats.binom(size, theta)
    elif spread:
        law = stats.nbinom(size / spread, 1 / (1 + spread * theta))
    else:
        law = stats.poisson(size * theta)
    return np.asarray(law.logpmf(counts))
