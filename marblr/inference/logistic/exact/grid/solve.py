"""Exact filtering and smoothing for d ≤ 2, on a grid that proves itself or refuses.

The proof has two parts. No batch's prior or posterior may have mass at the edge, and every
answer must agree with that of a coarser grid. The error of an evenly spaced grid falls faster
than any power of its step, so the finer answer is far closer than the two are to each other.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import expit

from marblr.inference.logistic.exact.grid.convolution import Convolution, finest_detail
from marblr.inference.logistic.exact.grid.lattice import FLOOR, Box, Lattice
from marblr.inference.logistic.exact.grid.recursion import GridRecursion, PooledRows
from marblr.inference.logistic.exact.likelihood import Rows, whiten
from marblr.inference.logistic.results import label_results, stack_records, standard_deviations
from marblr.models.effects import Effects
from marblr.models.logistic import DynamicLogistic
from marblr.models.stream import Stream
from marblr.support.arrays import Floats, number_within
from marblr.support.progress import progress_bar

TOLERANCE = 1e-4
EDGE_MASS = 1e-8
MAX_WORK = 2e11  # a few minutes
_MAX_CELLS = 4e6  # a pass holds a dozen arrays of this size
_PILOT_POINTS = 60  # along each axis, enough to find where the mass goes
_REACH = 6.5  # SDs, which leave less than EDGE_MASS outside
_WORK_PER_BATCH = 4e5  # of a pass, however few its points
_REFINEMENT = 1.3  # of the step, which at least halves the error for 1.7 times the points

type Answers = dict[str, Floats]


class GridRefusal(ValueError):
    """The grid cannot vouch for an answer to this problem."""


class _Survey(NamedTuple):
    """What a pass found that its successor needs, along each axis."""

    low: Floats
    high: Floats
    narrowest: Floats


class Grid:
    """`max_work` caps one pass over the stream, in likelihood terms of about a nanosecond."""

    def __init__(
        self, model: DynamicLogistic, stream: Stream, progress: bool, max_work: float = MAX_WORK
    ) -> None:
        self.model, self.stream, self.progress = model, stream, progress
        self.max_work = max_work if max_work == np.inf else number_within("max_work", max_work, 0)
        rows = whiten(model, stream, model.scale)
        if model.d > 2:
            raise GridRefusal(f"the grid needs d ≤ 2, but d is {model.d}: use method='smc'")
        self.scale = model.scale @ _best_axes(model, rows)
        self.pooled = PooledRows.of(whiten(model, stream, self.scale), stream.batches.bounds)
        self.shifts = [] if model.is_static else _whitened(model.shifts, self.scale)
        self.passing = _whitened(model.passing, self.scale)
        # For each axis, about the most variance that effects add within one batch.
        self.jump = np.zeros(model.d)
        for kinds, times in ((self.shifts, 1 + 3 * model.alpha), (self.passing, 1)):
            self.jump += times * np.max([0 * self.jump, *(np.diag(c) for _, c in kinds)], axis=0)

        # The grid must also follow the steepest row's sigmoid, and the shape of each effect.
        step = 1.5 / np.abs(self.pooled.rows.columns).max(axis=1).clip(1.5)
        details = [finest_detail(cov) for _, cov in self.shifts + self.passing]
        self.longest_step = np.min([step, *details], axis=0).clip(1e-12)

    def box_around(self, mean: Floats, cov: Floats) -> Box:
        """A first box, from a guess at each batch's moments. A poor guess costs only time."""
        whitener = np.linalg.inv(self.scale)
        centre, cov = (mean - self.model.theta_init) @ whitener.T, whitener @ cov @ whitener.T
        reach = _REACH * np.sqrt(np.einsum("tii->ti", cov) + self.jump)
        narrowest = 1 / np.sqrt(np.einsum("tii->ti", np.linalg.inv(cov)).max(axis=0))
        low, high = (centre - reach).min(axis=0), (centre + reach).max(axis=0)
        edge = _REACH * np.sqrt(1 + self.jump)
        return Box(low.clip(max=-edge), high.clip(edge), np.minimum(self.longest_step, narrowest))

    def work(self, box: Box) -> float:
        """Of a pass. A batch also takes about 30 terms a point, and a product with each jump."""
        products = max(len(self.shifts) + 2 * len(self.passing), 1)
        each_batch = 30 * (1 + bool(self.passing)) + products * box.shape.sum() / 15
        per_point = len(self.pooled.rows.base) + self.stream.n_batches * each_batch
        return float(box.shape.prod() * per_point + _WORK_PER_BATCH * self.stream.n_batches)

    def least_work(self, box: Box) -> float:
        """Of the two passes that a proof needs, or infinity if the second is past the limit."""
        finer = box._replace(step=box.step / _REFINEMENT)
        return self.work(box) + self.work(finer) if self._fits(finer) else np.inf

    def solve(self, smooth: bool = False, box: Box | None = None) -> xr.Dataset:
        answer, coarser = self._smooth if smooth else self._filter, None
        with progress_bar(0, "grid", show=self.progress) as self.bar:
            box = box or self._pilot()
            while True:
                recursion, passes = self._recursion(box), 1 if coarser else 1 + _REFINEMENT**2
                self.bar.total = self.bar.n + passes * self.work(box)
                answers, survey = answer(recursion, coarser is not None)
                if (wider := _widened(box, survey)) is not None:
                    box, coarser = wider, None
                elif coarser and (error := _disagreement(answers, coarser)) < TOLERANCE:
                    break
                else:
                    box, coarser = box._replace(step=box.step / _REFINEMENT), answers
        if self.model.is_static:
            answers["shift_prob"][1:] = self.model.alpha
        points = box.shape.astype(int).tolist()
        return label_results(self.stream, answers, method="grid", points=points, error=error)

    def _filter(self, recursion: GridRecursion, final: bool) -> tuple[Answers, _Survey]:
        lattice, surveys = recursion.lattice, []
        records: list[dict[str, Floats | float]] = []
        risks = []
        for step in self._shown(recursion.forward(), lattice):
            if final and step.depth < FLOOR + 100:
                raise GridRefusal(
                    "the data lie too far outside the prior for the grid's arithmetic: "
                    "widen the prior or use method='smc'"
                )
            surveys.append(_survey(lattice, step.reached, step.log_filtered))
            records.append(
                self._describe(lattice, step.filtered, step.shift_prob, step.passing_share, final)
            )
            records[-1]["log_evidence"] = step.log_evidence
            risks.append(step.risk)
        risk = self.stream.to_input_order(np.concatenate(risks)[self.pooled.place])
        return stack_records(records) | {"risk": risk}, _overall(surveys)

    def _smooth(self, recursion: GridRecursion, final: bool) -> tuple[Answers, _Survey]:
        lattice, surveys, records = recursion.lattice, [], []
        for mass, shift_prob, passing_share in self._shown(recursion.backward(), lattice):
            if abs(mass.sum() - 1) > TOLERANCE:
                raise GridRefusal("the data lie too far outside the prior for the grid to smooth")
            surveys.append(_survey(lattice, mass, np.log(mass + np.exp(FLOOR))))
            records.append(self._describe(lattice, mass, shift_prob, passing_share, final))
        return stack_records(records[::-1]), _overall(surveys)

    def _pilot(self) -> Box:
        """Cheap passes that find where the posteriors go and how narrow they get."""
        step, reach = self.longest_step, 7 + 3 * np.sqrt(self.jump)
        box = Box(-reach, reach, step)
        self._check_size(box)
        while True:
            box = box._replace(step=(box.high - box.low) / _PILOT_POINTS)
            _, survey = self._filter(self._recursion(box), final=False)
            if (wider := _widened(box, survey)) is None:
                break
            box = wider
            self._check_size(box._replace(step=step))
        margin = 2 * box.step
        box = Box(survey.low - margin, survey.high + margin, np.minimum(step, survey.narrowest))
        self._check_size(box._replace(step=box.step / _REFINEMENT))
        return box

    def _recursion(self, box: Box) -> GridRecursion:
        self._check_size(box)
        lattice = Lattice(box, self.model.theta_init, self.scale)
        effects = Convolution(lattice, self.shifts), Convolution(lattice, self.passing)
        return GridRecursion(lattice, self.pooled, *effects)

    def _fits(self, box: Box) -> bool:
        cells = max(box.shape.prod(), (box.shape**2).max() / 10)
        return bool(cells <= _MAX_CELLS and self.work(box) <= self.max_work)

    def _check_size(self, box: Box) -> None:
        if not self._fits(box):
            points = " × ".join(f"{size:,.0f}" for size in box.shape)
            raise GridRefusal(
                f"the grid would need {points} points or more to resolve this problem, "
                "which is past its limit: use method='smc'"
            )

    def _shown[T](self, steps: Iterable[T], lattice: Lattice) -> Iterable[T]:
        each = self.work(lattice.box) / self.stream.n_batches
        for step in steps:
            yield step
            self.bar.update(each)

    def _describe(
        self, lattice: Lattice, mass: Floats, shift_prob: float, share: Floats | float, final: bool
    ) -> dict[str, Floats | float]:
        mean, cov = lattice.moments(mass)
        record: dict[str, Floats | float] = {"theta_mean": mean, "theta_cov": cov}
        record["shift_prob"] = shift_prob
        if self.model.passing:
            record["passing_prob"] = min((mass * share).sum(), 1.0)
        return record | ({"theta_quantile": lattice.quantiles(mass)} if final else {})


def _whitened(effects: Effects, scale: Floats) -> list[tuple[float, Floats]]:
    """The chance and covariance of each kind that can come about, in the lattice's coordinates."""
    roots = np.linalg.solve(scale, effects.root)
    return [(p, r @ r.T) for p, r in zip(effects.chance[1:], roots[1:], strict=True) if p]


def _best_axes(model: DynamicLogistic, rows: Rows) -> Floats:
    """A turn of the whitened axes: to those of the most lopsided effect, which can then be
    convolved axis by axis, or else to those of the data, which lets each have its own step."""
    sizes = [c for each in (model.shifts, model.passing) for _, c in _whitened(each, model.scale)]
    lopsided = [np.ptp(spread) / (spread[-1] or 1) for spread in map(np.linalg.eigvalsh, sizes)]
    variance = rows.weight * expit(rows.base) * expit(-rows.base)
    chosen = (rows.columns * variance) @ rows.columns.T
    if max(lopsided, default=0) > 1e-11:
        chosen = sizes[np.argmax(lopsided)]
    return np.asarray(np.linalg.eigh(chosen)[1])


def _survey(lattice: Lattice, mass: Floats, log_posterior: Floats) -> _Survey:
    kept = lattice.support(mass, EDGE_MASS)
    low, high = np.array([axis[k][[0, -1]] for axis, k in zip(lattice.axes, kept, strict=True)]).T
    # The log density's curvature at its peak gives the width even where the lattice is too coarse.
    peak = np.array(np.unravel_index(log_posterior.argmax(), lattice.shape))
    peak = peak.clip(1, np.array(lattice.shape) - 2)
    curvature = [
        2 * log_posterior[*peak] - log_posterior[*(peak + move)] - log_posterior[*(peak - move)]
        for move in np.eye(len(peak), dtype=int)
    ]
    return _Survey(low, high, lattice.box.step / np.sqrt(np.maximum(curvature, 1e-12)))


def _overall(surveys: list[_Survey]) -> _Survey:
    low, high, narrowest = np.array(surveys).transpose(1, 0, 2)
    return _Survey(low.min(axis=0), high.max(axis=0), narrowest.min(axis=0))


def _widened(box: Box, survey: _Survey) -> Box | None:
    """A box that is larger on each side where mass reached the edge, if there is such a side."""
    below, above = survey.low <= box.low, survey.high >= box.high
    if not (below.any() or above.any()):
        return None
    growth = (box.high - box.low) / 4
    return Box(box.low - growth * below, box.high + growth * above, box.step)


def _disagreement(fine: Answers, coarse: Answers) -> float:
    """The largest difference, with moments in posterior SDs."""
    sd = standard_deviations(fine["theta_cov"])
    units = {"theta_mean": sd, "theta_cov": 2 * sd[:, :, None] * sd[:, None, :]}
    names = fine.keys() - {"theta_quantile"}
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.max([(abs(fine[n] - coarse[n]) / units.get(n, 1)).max() for n in names]))
