"""The robust filter with nothing pruned and no variational fit, for short series.

Every run's one-step scores come from its exact β-posterior: by quadrature if its model has one or
two coefficients, and by tempered SMC if it has more. The recursion here is written over that table
of scores, and shares no code with the compiled engine.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln, logsumexp

from marblr.inference.changepoint.exact.cloud import Cloud, log_gain
from marblr.inference.changepoint.exact.counts import count_scores
from marblr.inference.changepoint.exact.quadrature import MOST_COEFFICIENTS, by_quadrature
from marblr.inference.changepoint.exact.smc import by_smc, with_tails
from marblr.inference.changepoint.filtering import FilteredSeries
from marblr.inference.changepoint.posterior import Segment
from marblr.inference.changepoint.recursion.weights import new_record
from marblr.models.changepoint import ChangepointModel, deepest_lag
from marblr.models.segments import Design
from marblr.models.series import Series, lagged_values
from marblr.support.arrays import Floats, Rng, Seed
from marblr.support.progress import progress_bar

LONGEST = 100
# Nodes to an axis, for the answer and for its check, by the number of coefficients.
_NODES = {1: (121, 81), 2: (45, 33)}
_DRAWS, _PRIOR_DRAWS, _FEWEST_EFFECTIVE = 2000, 50_000, 500


class ExactFilter(NamedTuple):
    """The reference, and a second one from a coarser grid or other draws, to gauge its error."""

    answer: FilteredSeries
    check: FilteredSeries
    method: str


def needs_sampling(design: Design) -> bool:
    return len(design.prior_mean) > MOST_COEFFICIENTS


def beta_posteriors(
    segment: Segment, beta: float, seed: Seed = None, along: Floats | None = None
) -> list[Cloud]:
    """The exact β-posterior, and a second one to gauge its error."""
    if needs_sampling(segment.design):
        rng = np.random.default_rng(seed)
        clouds = by_smc(segment, beta, draws=_DRAWS, seed=rng)
        return [with_tails(cloud, segment, beta, _PRIOR_DRAWS, rng) for cloud in clouds]
    sizes = _NODES[len(segment.design.prior_mean)]
    return [by_quadrature(segment, beta, nodes, along) for nodes in sizes]


def exact_filter(
    model: ChangepointModel,
    series: ArrayLike,
    *,
    times: ArrayLike | None = None,
    sizes: ArrayLike | None = None,
    seed: Seed = 0,
    progress: bool = True,
) -> ExactFilter:
    """Filter at most a hundred points with exact β-posteriors. It makes no forecasts."""
    values, steps, _ = rows = model.check(Series.of(series, times, sizes))
    if len(values) > LONGEST:
        raise ValueError(f"the exact robust filter takes {LONGEST} points, not {len(values)}")
    if model.counts:
        tables = (count_scores(model, rows, fineness) for fineness in (1, 0.7))
        answer, check = (filter_from_scores(model, table, values, steps) for table in tables)
        return ExactFilter(answer, check, "quadrature")
    rng = np.random.default_rng(seed)
    designs = model.designs(values.shape[1])
    scored, recent = lagged_values(values, deepest_lag(designs))
    used = np.flatnonzero(~np.isnan(scored).all(axis=1))
    scores = np.zeros((2, len(designs), len(used), len(used)))
    with progress_bar(len(designs) * len(used), "exact filter", show=progress) as bar:
        for m, design in enumerate(designs):
            for first, start in enumerate(used):
                segment = Segment.of(design, scored[start:], recent[start:], steps[start:])
                scores[:, m, first, first:] = np.transpose(list(_run_scores(model, segment, rng)))
                bar.update()
    answer, check = (filter_from_scores(model, table, scored, steps) for table in scores)
    methods = {"SMC" if needs_sampling(design) else "quadrature" for design in designs}
    return ExactFilter(answer, check, " and ".join(sorted(methods, key=str.lower)))


def _run_scores(model: ChangepointModel, segment: Segment, rng: Rng) -> Iterator[list[float]]:
    """Each point's score given the segment's earlier points, from both posteriors."""
    clouds: list[Cloud] = []
    for n, seen in enumerate(segment.observed.astype(bool)):
        x, y = segment.x[n, seen], segment.y[n, seen]
        if n == 0:
            yield [prior_score(segment.design, x, y, model.beta_run)] * 2
            continue
        # Draws are reweighted for as long as enough of them count. Grids are cheap to lay afresh.
        reusable = clouds if needs_sampling(segment.design) else []
        clouds = [_reweigh(c, segment.points(n - 1, n), model.beta_param) for c in reusable]
        if min((cloud.effective_size for cloud in clouds), default=0) < _FEWEST_EFFECTIVE:
            clouds = beta_posteriors(segment.points(0, n), model.beta_param, rng, along=x[0])
        yield [cloud.score(x, y, model.beta_run, rng) for cloud in clouds]


def _reweigh(cloud: Cloud, points: Segment, beta: float) -> Cloud:
    gain = log_gain(points, beta, cloud.coefs, cloud.variance)
    with np.errstate(divide="ignore"):
        log_weight = np.log(cloud.weight) + cloud.log_normaliser + gain
    return Cloud.of(cloud.coefs, cloud.variance, log_weight)


def student_log_integral(degrees: ArrayLike, d: int, log_det: float, beta: float) -> Floats:
    """log ∫ f^(1+β), for a d-variate Student-t whose scale matrix has this log determinant."""
    half = np.asarray(degrees, dtype=np.float64) / 2
    raised = half + beta * (half + d / 2)
    ratios = (1 + beta) * (gammaln(half + d / 2) - gammaln(half))
    ratios += gammaln(raised) - gammaln(raised + d / 2)
    log_integral: Floats = ratios - beta / 2 * (d * np.log(2 * np.pi * half) + log_det)
    return log_integral


def prior_score(design: Design, x: Floats, y: Floats, beta: float) -> float:
    """The score of a point that opens a segment, whose predictive is exactly a Student-t."""
    from scipy.stats import multivariate_t

    scale = design.b0 / design.a0 * (np.eye(len(y)) + x * design.prior_variance @ x.T)
    log_f = multivariate_t.logpdf(y, x @ design.prior_mean, scale, df=2 * design.a0)
    if beta == 0:
        return float(log_f)
    log_integral = student_log_integral(2 * design.a0, len(y), np.linalg.slogdet(scale)[1], beta)
    return float(np.expm1(beta * log_f) / beta - np.exp(log_integral) / (1 + beta) + 1)


def filter_from_scores(
    model: ChangepointModel, scores: Floats, scored: Floats, steps: Floats | None = None
) -> FilteredSeries:
    """The unpruned recursion, given the score of point t under the run that began at point s.

    Args:
        scores: (model, s, t), counting only the times at which `scored` (time, site) has a value.
        steps: each row's time, if they are not one step apart.
    """
    models, count, _ = scores.shape
    steps = np.arange(len(scored), dtype=np.float64) if steps is None else steps
    times = np.flatnonzero(~np.isnan(scored).all(axis=1))
    record = new_record(len(scored), models, scored.shape[1], max(count, 1), history=True)
    record.forecast[:], record.map_start[:], record.model_prob[:] = np.nan, -1, 1 / models
    log_prob, path = np.full((2, models, count), -np.inf)
    for i, t in enumerate(times):
        gap = steps[t] - steps[times[i - 1]] if model.hazard_per == "step" else 1
        log_survival = gap * np.log1p(-model.hazard) if i else -np.inf
        for weights in (log_prob, path):
            weights[:, :i] += log_survival
            weights[:, i] = np.log(-np.expm1(log_survival) / models)
            weights += scores[:, :, i]
        record.log_score[t] = logsumexp(log_prob)
        log_prob -= record.log_score[t]
        path -= path.max()
        prob = np.exp(log_prob)
        record.change_prob[t] = prob[:, i].sum() if i else 0
        # Each holds until the next time that is scored.
        record.model_prob[t:], record.run_prob[t:] = prob.sum(axis=1), prob
        record.run_start[t:, :, : i + 1] = times[: i + 1]
        best_model, best_first = np.unravel_index(path.argmax(), path.shape)
        record.map_start[t:], record.map_model[t:] = times[best_first], best_model
    return FilteredSeries.of(model, record)
