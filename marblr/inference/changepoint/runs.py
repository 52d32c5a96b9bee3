"""The two kinds of runs that a `ChangepointFilter` may hold, behind one interface."""

from collections.abc import Sequence

import numpy as np

from marblr.inference.changepoint.forecast import CountMixture, StudentMixture
from marblr.inference.changepoint.posterior import NormalInverseGamma
from marblr.inference.changepoint.recursion import counts, engine
from marblr.inference.changepoint.recursion.state import lay_out, new_state
from marblr.inference.changepoint.recursion.weights import Settings, new_weights
from marblr.models.counts import CountModel
from marblr.models.segments import Design
from marblr.support.arrays import Floats


class NormalRuns:
    """Runs of normal segments.

    Attributes:
        memory: the arguments of `advance` that come between the settings and the series.
    """

    advance, step = staticmethod(engine.advance), staticmethod(engine.step)

    def __init__(self, designs: Sequence[Design], slots: int, window: int) -> None:
        self._designs, (self.state, scratch) = designs, new_state(designs, slots, window)
        self.memory = lay_out(designs), self.state, scratch

    def work(self, settings: Settings) -> int:
        """Operations for one run to meet one site of one point."""
        return 40 * (len(self.state.window_time) * settings.sweeps if settings.beta_param else 1)

    def posterior(self, model: int, slot: int) -> NormalInverseGamma:
        design, fit = self._designs[model], self.state.fit
        p, q = len(design.prior_mean), design.fixed.shape[1]
        same_block = np.kron(np.eye(design.blocks), np.ones((q, q)))
        cov = same_block * np.tile(fit.cov[model, :p, :q, slot], design.blocks)
        mean = fit.mean[model, :p, slot].copy()
        return NormalInverseGamma(mean, cov, fit.a[model, slot].item(), fit.b[model, slot].item())

    def predictive(self, prob: Floats, ages: Floats, sizes: Floats) -> StudentMixture:
        """`prob` and `ages` are (model, run), with a new run last."""
        fit, recent, sites, live = self.state.fit, self.state.recent, len(sizes), prob.shape[1] - 1
        parts = []
        for m, design in enumerate(self._designs):
            p, q = len(design.prior_mean), design.fixed.shape[1]
            prior_cov = np.tile(np.eye(q), (design.blocks, 1)) * design.prior_variance[:, None]
            cov = np.dstack([fit.cov[m, :p, :q, :live], prior_cov])
            mean = np.column_stack([fit.mean[m, :p, :live], design.prior_mean])
            a, b = np.append(fit.a[m, :live], design.a0), np.append(fit.b[m, :live], design.b0)
            rows, block = design.rows(recent, ages[m]), np.arange(sites) // (sites // design.blocks)
            location = np.einsum("rji,jir->jr", rows, mean.reshape(-1, q, live + 1)[block])
            location += design.offset(recent)[:, None]
            spread = np.einsum(
                "rji,jikr,rjk->jr", rows, cov.reshape(-1, q, q, live + 1)[block], rows
            )
            parts.append(
                np.broadcast_arrays(prob[m], location, np.sqrt(b / a * (1 + spread)), 2 * a)
            )
        return StudentMixture(*np.concatenate(parts, axis=-1))


class CountRuns:
    """The same for counts."""

    advance, step = staticmethod(counts.advance), staticmethod(counts.step)

    def __init__(self, models: Sequence[CountModel], sites: int, slots: int) -> None:
        self._models, beliefs = models, np.ones((2, len(models), sites, slots))
        fields = [[getattr(one, name) for one in models] for name in counts.Priors._fields]
        self.state = counts.CountState(new_weights(len(models), slots), *beliefs)
        self.memory = counts.Priors(*np.array(fields, np.float64)), self.state, np.empty(slots)

    def work(self, settings: Settings) -> int:
        return 10_000 if settings.beta_run or settings.beta_param else 300

    def posterior(self, model: int, slot: int) -> tuple[Floats, Floats]:
        return self.state.a[model, :, slot].copy(), self.state.b[model, :, slot].copy()

    def predictive(self, prob: Floats, ages: Floats, sizes: Floats) -> CountMixture:
        parts, n, live = [], sizes[:, None], prob.shape[1] - 1
        for m, one in enumerate(self._models):
            a = np.c_[self.state.a[m, :, :live], np.full(len(n), one.a0)]
            b = np.c_[self.state.b[m, :, :live], np.full(len(n), one.b0)]
            mean, _, variance = counts.moments(one.is_binomial, one.dispersion, a, b, n)
            parts.append(np.broadcast_arrays(prob[m], mean, variance, n * one.is_binomial))
        return CountMixture(*np.concatenate(parts, axis=-1))
