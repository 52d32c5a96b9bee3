"""How far the fast changepoint filter is from exact inference, one approximation at a time.

    pruning      the filter, against the same filter with every run length kept
    variational  that unpruned filter, against one with exact β-posteriors, on a short excerpt
    parameters   the fit in the MAP segments, against their exact β-posteriors

The first two are total variation distances between posteriors over run length and model. A
user's own filter is measured likewise, by run length alone, against an exact reference.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from marblr.inference.changepoint.exact.filter import beta_posteriors, exact_filter, needs_sampling
from marblr.inference.changepoint.filtering import FilteredSeries, filter_changepoints
from marblr.inference.changepoint.online import KEEP, WINDOW, ChangepointFilter
from marblr.inference.changepoint.posterior import Segment, elbo
from marblr.models.changepoint import ChangepointModel, deepest_lag
from marblr.models.series import Series, lagged_values
from marblr.support.arrays import Floats, Rng, Seed, count_at_least
from marblr.validation.comparison.contenders import name_contenders
from marblr.validation.comparison.own import OwnFilter, OwnFilters, run_own
from marblr.validation.comparison.verdicts import Status, Tolerance, Verdict, status_of

_FORMAT = {"format": "marblr-changepoint-comparison", "version": 2}
_REMEDIES = {
    "pruning": "keeping more run lengths shrinks it",
    "variational": "one conjugate fit cannot follow a posterior of another shape",
}
UNPRUNED_POINTS = 5000
# Beyond this, SMC needs more particles than a comparison can wait for.
MOST_SAMPLED_COEFFICIENTS = 20
_SEGMENTS, _SAMPLED_VALUES = 5, 300


class Gap(NamedTuple):
    """Two filters over the rows from `first` on, and their total variation at each.

    `reference_error` is the mean total variation between the reference and its own check.
    """

    source: str
    reference_name: str
    first: int
    fast: FilteredSeries
    reference: FilteredSeries
    distance: Floats
    tolerance: float
    reference_error: float = 0.0

    @property
    def verdict(self) -> Status:
        return status_of(self.distance.mean() - self.tolerance, self.reference_error)

    @property
    def reason(self) -> str:
        same = np.array_equal(self.fast.changepoints, self.reference.changepoints)
        found = (
            f"its total variation from the reference ({self.reference_name}) averages "
            f"{self.distance.mean():.2g} and peaks at {self.distance.max():.2g}, "
            f"with {'the same' if same else 'other'} changepoints"
        )
        if self.verdict == "inconclusive":
            return f"{found}; the reference's own error is {self.reference_error:.2g}"
        remedy = _REMEDIES.get(self.source) if self.verdict == "differs" else None
        return f"{found}; {remedy}" if remedy else found

    def to_dict(self) -> dict[str, Any]:
        change = np.abs(self.fast.smoothed_change_prob - self.reference.smoothed_change_prob)
        return {
            "source": self.source,
            "reference": self.reference_name,
            "first_row": self.first,
            "points": len(self.distance),
            "mean_total_variation": float(self.distance.mean()),
            "max_total_variation": float(self.distance.max()),
            "reference_error": self.reference_error,
            "max_smoothed_change_prob_error": float(change.max()),
            "changepoints": (self.first + self.fast.changepoints).tolist(),
            "reference_changepoints": (self.first + self.reference.changepoints).tolist(),
            "verdict": self.verdict,
        }


@dataclass(frozen=True, repr=False)
class ChangepointFindings:
    """The errors of one filter on one series.

    Attributes:
        verdicts: on "pruning" and, if the filter makes a variational fit, on "variational".
        variational: None if the filter makes no variational fit, or the model is too large.
        parameters: a row for each of the longest segments. `kl` is KL(fit ‖ exact) in nats, and
            `mean_error` the largest error of a coefficient's mean, in the fit's own scale.
        own: the gaps of any filters that were given.
        notes: what was left out, and why.
    """

    model: ChangepointModel
    series: Floats
    keep: int
    tolerance: Tolerance
    verdicts: dict[str, Verdict]
    pruning: Gap
    variational: Gap | None
    parameters: pd.DataFrame
    own: list[Gap]
    notes: list[str]

    @classmethod
    def measure(
        cls,
        model: ChangepointModel,
        series: ArrayLike,
        *,
        tolerance: Tolerance,
        seed: Seed,
        progress: bool,
        filters: OwnFilters | None = None,
        times: ArrayLike | None = None,
        sizes: ArrayLike | None = None,
        keep: int = KEEP,
        window: int = WINDOW,
        sweeps: int = 1,
        exact_points: int | None = None,
    ) -> Self:
        """See `marblr.compare`."""
        rows, rng, notes = Series.of(series, times, sizes), np.random.default_rng(seed), []
        sites, limit, named = rows.values.shape[1], tolerance.total_variation, _named(filters)
        online = ChangepointFilter(model, sites, keep=keep, window=window, sweeps=sweeps)
        if np.isnan(rows.values).all():
            raise ValueError("every value of the series is missing")
        if len(rows.times) > (longest := int(UNPRUNED_POINTS / np.sqrt(sites) / _cost(model))):
            notes.append(f"Only the first {longest:,} points are compared: the cost is quadratic.")
            rows = rows.rows(0, longest)

        def run(part: Series, keep: int | None) -> FilteredSeries:
            return filter_changepoints(
                model,
                part.values,
                times=part.times,
                sizes=part.sizes,
                keep=keep,
                window=window,
                sweeps=sweeps,
                progress=progress,
            )

        fast, unpruned = run(rows, keep), run(rows, None)
        distance = total_variation(fast, unpruned)
        pruning = Gap("pruning", "all run lengths", 0, fast, unpruned, distance, limit)
        verdicts = {"pruning": Verdict(pruning.verdict, pruning.reason)}
        designs, fit, parameters = model.designs(sites), None, pd.DataFrame()
        exact: tuple[Gap, Series] | None = None
        if not (model.beta_param or any(x.is_binomial and x.dispersion for x in model.counts)):
            notes.append("beta_param is 0, so there is no variational error: unpruned is exact.")
            exact = pruning, rows
        elif (
            p := max((len(x.prior_mean) for x in designs), default=0)
        ) > MOST_SAMPLED_COEFFICIENTS:
            size = f"a model has {p} coefficients, and the limit is {MOST_SAMPLED_COEFFICIENTS}"
            verdicts["variational"] = Verdict("inconclusive", f"it was not measured, as {size}")
        else:
            if exact_points is None:
                exact_points = (
                    8 if designs and (sites > 1 or any(map(needs_sampling, designs))) else 30
                )
            first = _excerpt_start(
                rows.values, fast, count_at_least("exact_points", exact_points, 2)
            )
            excerpt = rows.rows(first, first + exact_points)
            answer, check, method = exact_filter(
                model,
                excerpt.values,
                times=excerpt.times,
                sizes=excerpt.sizes,
                seed=rng,
                progress=progress,
            )
            fitted, error = run(excerpt, None), float(total_variation(check, answer).mean())
            distance = total_variation(fitted, answer)
            fit = Gap("variational", method, first, fitted, answer, distance, limit, error)
            verdicts["variational"], exact = Verdict(fit.verdict, fit.reason), (fit, excerpt)
            parameters = _parameter_errors(online, rows, fast, rng) if designs else parameters

        judged = {name: _judge_own(name, make, model, exact) for name, make in named.items()}
        verdicts |= {name: verdict for name, (verdict, _) in judged.items()}
        own = [gap for _, gap in judged.values() if gap is not None]
        return cls(
            model, rows.values, keep, tolerance, verdicts, pruning, fit, parameters, own, notes
        )

    @property
    def gaps(self) -> list[Gap]:
        return [gap for gap in (self.pruning, self.variational, *self.own) if gap is not None]

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "error": gap["source"],
                "against": gap["reference"],
                "rows": f"{gap['first_row']}-{gap['first_row'] + gap['points'] - 1}",
                "mean TV": gap["mean_total_variation"],
                "max TV": gap["max_total_variation"],
                "reference TV": gap["reference_error"],
                "same MAP": "yes" if gap["changepoints"] == gap["reference_changepoints"] else "no",
                "verdict": gap["verdict"],
            }
            for gap in map(Gap.to_dict, self.gaps)
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            **_FORMAT,
            "model": repr(self.model),
            "keep": self.keep,
            "tolerance": {"total_variation": self.tolerance.total_variation},
            "verdicts": {name: verdict._asdict() for name, verdict in self.verdicts.items()},
            "discarded_mass": float(self.pruning.fast.discarded.sum()),
            "pruning": self.pruning.to_dict(),
            "variational": self.variational.to_dict() if self.variational else None,
            "filters": [gap.to_dict() for gap in self.own],
            "parameters": self.parameters.to_dict("records"),
            "notes": self.notes,
        }

    @property
    def heading(self) -> str:
        return f"{self.model}, keeping {self.keep} run lengths"

    def to_datatree(self) -> xr.DataTree:
        """A group for each source of error, with the total variation at each row."""
        groups = {
            gap.source.replace("/", "_"): xr.Dataset(
                {"total_variation": ("row", gap.distance)},
                {"row": range(gap.first, gap.first + len(gap.distance))},
            )
            for gap in self.gaps
        }
        return xr.DataTree.from_dict({"/": xr.Dataset(attrs=_FORMAT), **groups})


def _cost(model: ChangepointModel) -> int:
    """A robust score for counts sums over all that could have come."""
    return 4 if model.counts and (model.beta_run or model.beta_param) else 1


def _named(filters: OwnFilters | None) -> dict[str, Any]:
    named = {} if filters is None else name_contenders(filters)
    for name, each in named.items():
        if not callable(each):
            raise ValueError(f"filter {name!r} must be a class that is called with the model")
        if name in _REMEDIES:
            raise ValueError(f"{name!r} is the name of an error; give the filter another")
    return named


def _judge_own(
    name: str, make: OwnFilter, model: ChangepointModel, exact: tuple[Gap, Series] | None
) -> tuple[Verdict, Gap | None]:
    if exact is None:
        return Verdict("inconclusive", "the model is too large for an exact reference"), None
    gap, rows = exact
    try:
        theirs = run_own(make, model, rows)
    except Exception as error:  # so that the others are still judged
        return Verdict("failed", f"{type(error).__name__}: {error}"), None
    distance = np.array(
        [
            np.abs(
                theirs.runs[1][t, 0, : t + 1][::-1]
                - gap.reference.run_length_posterior(t).sum(axis=0)
            ).sum()
            / 2
            for t in range(len(rows.times))
        ]
    )
    gap = gap._replace(source=name, fast=theirs, distance=distance)
    return Verdict(gap.verdict, gap.reason), gap


def total_variation(some: FilteredSeries, every: FilteredSeries) -> Floats:
    """The distance at each time from `some` runs' posterior to that of an unpruned filter."""
    (start, prob), (all_starts, all_prob) = some.runs, every.runs
    # An unpruned filter fills its slots in time order, so the last time shows where each run is.
    filled = np.flatnonzero(np.maximum.accumulate(all_starts[-1, 0]) == all_starts[-1, 0])
    slot = np.searchsorted(all_starts[-1, 0, filled], start)
    shared = np.minimum(prob, np.take_along_axis(all_prob, slot, axis=2))
    distance: Floats = (prob - shared).sum(axis=(1, 2), dtype=np.float64)
    return distance


def _excerpt_start(values: Floats, fast: FilteredSeries, points: int) -> int:
    """Centred on the first changepoint, or else from the first value."""
    if len(fast.changepoints):
        return max(min(int(fast.changepoints[0]) - points // 2, len(values) - points), 0)
    return int(np.argmax(~np.isnan(values).all(axis=1)))


def _parameter_errors(
    online: ChangepointFilter, series: Series, fast: FilteredSeries, rng: Rng
) -> pd.DataFrame:
    """Rerun the filter, stopping to look at each of the longest MAP segments as it ends."""
    model, designs = online.model, online.model.designs(online.sites)
    values, steps, _ = series
    scored, recent = lagged_values(values, deepest_lag(designs))
    times = np.flatnonzero(~np.isnan(scored).all(axis=1))
    starts = np.r_[times[:1], fast.changepoints]
    lengths = np.diff(starts, append=len(values))
    rows = []
    for index in np.sort(np.argsort(-lengths)[:_SEGMENTS]):
        start, length, m = int(starts[index]), int(lengths[index]), fast.segment_models[index]
        if needs_sampling(designs[m]):
            length = min(length, _SAMPLED_VALUES // online.sites)
        online.extend(
            values[online.time : start + length], times=steps[online.time : start + length]
        )
        fit = online.posterior(m, int(np.argmax(online.run_lengths.length[m] == length - 1)))
        segment = Segment.of(designs[m], *(x[start:][:length] for x in (scored, recent, steps)))
        exact, check = beta_posteriors(segment, model.beta_param, rng)
        scale = np.sqrt(fit.b / fit.a * np.diag(fit.cov))
        rows.append(
            {
                "first_row": start,
                "points": length,
                "model": model.labels[m],
                "kl": exact.log_normaliser - elbo(fit, segment, model.beta_param),
                "kl_reference_error": abs(exact.log_normaliser - check.log_normaliser),
                "mean_error": float(np.max(np.abs(fit.mean - exact.mean) / scale)),
            }
        )
    return pd.DataFrame(rows)
