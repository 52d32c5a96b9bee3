"""The COPD study's metrics, from the stream's own predictions and outcomes.

aNLL is the mean over all rows. aAUC and aECI are means over four equal spans of time, with

    ECI = 100 · mean (g(p) − p)²,    g a ridge logistic fit of y on a quartic in logit p
"""

import numpy as np
from scipy.special import expit, logit, ndtri

from marblr.support.arrays import Floats, Rng, Seed
from marblr.validation.experiments.results import GAIN
from marblr.validation.fitting import fit_logistic
from marblr.validation.metrics import auc_with_interval, calibration_curve, row_losses

_PERIODS, _RESAMPLES, _BINS = 4, 200, 200
_RIDGE = np.array([1e-9, 1, 1, 1, 1])


def score_stream(
    risks: Floats, locked_risks: Floats, outcomes: Floats, time: Floats, seed: Seed
) -> list[tuple[str, float, float]]:
    """Each metric's name, value and standard error. A period with one class is left out."""
    rng, risks = np.random.default_rng(seed), risks.clip(1e-10, 1 - 1e-10)
    period = np.digitize(time, np.linspace(time[0], time[-1], _PERIODS + 1)[1:-1])
    periods = [(outcomes[period == k], risks[period == k]) for k in np.unique(period)]
    periods = [(y, p) for y, p in periods if np.ptp(y)]
    if not periods:
        raise ValueError("no period of the stream has both events and non-events")
    by_period = {
        "eci": [(_eci(y, p, np.ones(len(p))), _eci_error(y, p, rng)) for y, p in periods],
        "auc": [_auc_with_error(y, p) for y, p in periods],
    }
    scores = []
    for metric, estimates in by_period.items():
        values, errors = np.transpose(estimates)
        scores.append((metric, values.mean(), float(np.linalg.norm(errors)) / len(errors)))
    losses = row_losses(outcomes, risks)
    for metric, values in {
        "nll": losses,
        GAIN: row_losses(outcomes, locked_risks) - losses,
    }.items():
        scores.append((metric, values.mean(), values.std(ddof=1) / np.sqrt(len(values))))
    return scores


def _auc_with_error(outcomes: Floats, risks: Floats) -> tuple[float, float]:
    value, low, high = auc_with_interval(outcomes, risks)
    return value, (high - low) / (2 * ndtri(0.975))


def _eci(events: Floats, risks: Floats, rows: Floats) -> float:
    powers = np.vander(logit(risks), len(_RIDGE), increasing=True)
    weights = fit_logistic(powers, events, np.zeros(len(risks)), rows, _RIDGE).theta
    return float(100 * np.average((expit(powers @ weights) - risks) ** 2, weights=rows))


def _eci_error(outcomes: Floats, risks: Floats, rng: Rng) -> float:
    """The bootstrap SD. Rows of nearly equal risk are pooled, so a resample is a set of counts."""
    pooled = calibration_curve(outcomes, risks, _BINS)
    rows, risk, observed = pooled[["rows", "risk", "observed"]].to_numpy().T
    cells = np.concatenate([rows * observed, rows * (1 - observed)]) / len(risks)
    draws = rng.multinomial(len(risks), cells, _RESAMPLES).reshape(_RESAMPLES, 2, -1)
    return float(np.std([_eci(events, risk, events + others) for events, others in draws], ddof=1))
