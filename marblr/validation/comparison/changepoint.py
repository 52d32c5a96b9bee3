"""How far the fast changepoint filter is from exact inference, one approximation at a time.

    pruning      the filter, against the same filter with every run length kept
    variational  that unpruned filter, against one with exact β-posteriors, on a short excerpt
    parameters   the fit in the MAP segments, against their exact β-posteriors

The first two are total variation distances between posteriors over run length and model.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from marblr.inference.changepoint.exact.filter import beta_posteriors, exact_filter, needs_sampling
from marblr.inference.changepoint.filtering import FilteredSeries, filter_changepoints
from marblr.inference.changepoint.online import KEEP, WINDOW, ChangepointFilter
from marblr.inference.changepoint.posterior import Segment, elbo
from marblr.models.changepoint import ChangepointModel, as_series, deepest_lag, lagged_values
from marblr.support.arrays import Floats, Rng, Seed, count_at_least
from marblr.validation.comparison.verdicts import Status, Tolerance, Verdict, status_of

_FORMAT = {"format": "marblr-changepoint-comparison", "version": 2}
_REMEDIES = {
    "pruning": "keeping more run lengths shrinks it",
    "variational": "one normal-inverse-gamma cannot follow a β-posterior with several modes",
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
        return found if self.verdict == "agrees" else f"{found}; {_REMEDIES[self.source]}"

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
        keep: int = KEEP,
        window: int = WINDOW,
        sweeps: int = 1,
        exact_points: int | None = None,
    ) -> Self:
        """See `marblr.compare`."""
        values, rng, notes = as_series(series), np.random.default_rng(seed), []
        sites, limit = values.shape[1], tolerance.total_variation
        online = ChangepointFilter(model, sites, keep=keep, window=window, sweeps=sweeps)
        if np.isnan(values).all():
            raise ValueError("every value of the series is missing")
        if len(values) > (longest := int(UNPRUNED_POINTS / np.sqrt(sites))):
            notes.append(f"Only the first {longest:,} points are compared: the cost is quadratic.")
            values = values[:longest]

        run = partial(filter_changepoints, model, window=window, sweeps=sweeps, progress=progress)
        fast, unpruned = run(values, keep=keep), run(values, keep=None)
        distance = total_variation(fast, unpruned)
        pruning = Gap("pruning", "all run lengths", 0, fast, unpruned, distance, limit)
        verdicts = {"pruning": Verdict(pruning.verdict, pruning.reason)}
        designs = model.designs(sites)
        fit, parameters = None, pd.DataFrame()
        if model.beta_param == 0:
            notes.append("beta_param is 0, so there is no variational error: unpruned is exact.")
        elif (p := max(len(design.prior_mean) for design in designs)) > MOST_SAMPLED_COEFFICIENTS:
            size = f"a model has {p} coefficients, and the limit is {MOST_SAMPLED_COEFFICIENTS}"
            verdicts["variational"] = Verdict("inconclusive", f"it was not measured, as {size}")
        else:
            if exact_points is None:
                exact_points = 8 if sites > 1 or any(map(needs_sampling, designs)) else 30
            first = _excerpt_start(values, fast, count_at_least("exact_points", exact_points, 2))
            excerpt = values[first : first + exact_points]
            answer, check, method = exact_filter(model, excerpt, seed=rng, progress=progress)
            fitted, error = run(excerpt, keep=None), float(total_variation(check, answer).mean())
            distance = total_variation(fitted, answer)
            fit = Gap("variational", method, first, fitted, answer, distance, limit, error)
            verdicts["variational"] = Verdict(fit.verdict, fit.reason)
            parameters = _parameter_errors(online, values, fast, rng)
        return cls(model, values, keep, tolerance, verdicts, pruning, fit, parameters, notes)

    @property
    def gaps(self) -> list[Gap]:
        return [gap for gap in (self.pruning, self.variational) if gap is not None]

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
            "parameters": self.parameters.to_dict("records"),
            "notes": self.notes,
        }

    @property
    def heading(self) -> str:
        return f"{self.model}, keeping {self.keep} run lengths"

    def to_datatree(self) -> xr.DataTree:
        """A group for each source of error, with the total variation at each row."""
        groups = {
            gap.source: xr.Dataset(
                {"total_variation": ("row", gap.distance)},
                {"row": range(gap.first, gap.first + len(gap.distance))},
            )
            for gap in self.gaps
        }
        return xr.DataTree.from_dict({"/": xr.Dataset(attrs=_FORMAT), **groups})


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
    online: ChangepointFilter, values: Floats, fast: FilteredSeries, rng: Rng
) -> pd.DataFrame:
    """Rerun the filter, stopping to look at each of the longest MAP segments as it ends."""
    model, designs = online.model, online.model.designs(online.sites)
    scored, recent = lagged_values(values, deepest_lag(designs))
    times = np.flatnonzero(~np.isnan(scored).all(axis=1))
    starts = np.r_[times[:1], fast.changepoints]
    lengths = np.diff(starts, append=len(values))
    rows = []
    for index in np.sort(np.argsort(-lengths)[:_SEGMENTS]):
        start, length, m = int(starts[index]), int(lengths[index]), fast.segment_models[index]
        if needs_sampling(designs[m]):
            length = min(length, _SAMPLED_VALUES // online.sites)
        online.extend(values[online.time : start + length])
        fit = online.posterior(m, int(np.argmax(online.run_lengths.length[m] == length - 1)))
        segment = Segment.of(designs[m], scored[start:][:length], recent[start:][:length])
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
