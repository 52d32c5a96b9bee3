"""BLR and MarBLR: logistic regression whose coefficients may shift between batches.

    y ~ Bernoulli(sigmoid(z'θ_t))            for each row z of batch t
    θ_1 ~ N(θ_init, Σ_init)
    θ_t = θ_{t−1} + W_t β_t,    W_t ~ Bernoulli(α),    β_t ~ N(0, δ² Σ_init)

These are equations (8) and (9) in the appendix of Feng et al. (2022). BLR has α = 0.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from marblr.models.stream import Batches, Stream
from marblr.support.arrays import Floats, Ints, Rng, Seed, finite_array, number_within
from marblr.support.frozen import Frozen, refuse_overrides

if TYPE_CHECKING:
    import pymc


class Simulation(NamedTuple):
    """A stream, with the coefficients (batch, coef) and shifts (batch,) that produced it."""

    stream: Stream
    theta: Floats
    shift: Ints


class MarBLR(Frozen):
    """Logistic regression whose coefficients jump, with probability `alpha`, before each batch.

    It is immutable.

    Args:
        theta_init: (d,) prior mean of the first batch's coefficients.
        sigma_init: (d, d) prior covariance, which must be positive definite.
        alpha: the probability of a shift between two batches.
        delta2: the covariance of a shift, as a multiple of `sigma_init`.

    Attributes:
        scale: the lower Cholesky factor of `sigma_init`.
    """

    def __init__(
        self, theta_init: ArrayLike, sigma_init: ArrayLike, alpha: float = 0.03, delta2: float = 1.0
    ) -> None:
        self.theta_init = finite_array("theta_init", theta_init, ndim=1)
        if self.d == 0:
            raise ValueError("theta_init must hold at least one coefficient")
        self.sigma_init = finite_array("sigma_init", sigma_init, ndim=2)
        self.scale = _cholesky_factor(self.sigma_init, self.d)
        self.alpha = number_within("alpha", alpha, 0, 1)
        self.delta2 = number_within("delta2", delta2, 0)

    @property
    def d(self) -> int:
        return len(self.theta_init)

    @property
    def is_static(self) -> bool:
        """Whether the coefficients stay the same in every batch."""
        return self.alpha == 0 or self.delta2 == 0

    def _check_fit(self, stream: Stream) -> None:
        if not isinstance(stream, Stream):
            raise ValueError(f"stream must be a marblr.Stream, but is a {type(stream).__name__}")
        if stream.d != self.d:
            raise ValueError(
                f"the stream's features have {stream.d} columns, "
                f"but theta_init has {self.d} coefficients"
            )

    def draw_path(self, n_batches: int, seed: Seed = None) -> tuple[Floats, Ints]:
        """Coefficients (batch, coef) and shift indicators (batch,) from the prior."""
        rng = np.random.default_rng(seed)
        shift = (rng.random(n_batches) < self.alpha).astype(np.int64)
        shift[0] = 0
        step_size = np.sqrt(self.delta2) * shift
        step_size[0] = 1
        steps = step_size[:, None] * rng.standard_normal((n_batches, self.d))
        return self.theta_init + np.cumsum(steps, axis=0) @ self.scale.T, shift

    def simulate(
        self, features: ArrayLike | Stream, batch: ArrayLike | None = None, *, seed: Seed = None
    ) -> Simulation:
        """Draw a path from the prior, then outcomes for these rows (or for a stream's rows)."""
        if isinstance(features, Stream):
            design = features
        else:
            design = Stream(features, np.zeros(np.shape(features)[:1]), batch)
        self._check_fit(design)
        rng = np.random.default_rng(seed)
        theta, shift = self.draw_path(design.n_batches, rng)
        outcomes = draw_outcomes(design, theta, rng)
        return Simulation(design.with_outcomes(outcomes, "simulated from the prior"), theta, shift)

    def to_pymc(self, stream: Stream) -> "pymc.Model":
        """This model in PyMC, with variables `theta`, `outcome` and, for MarBLR, `shift`."""
        import pymc as pm

        self._check_fit(stream)
        coords = {"coef": stream.coef_names, "batch": stream.labels, "row": range(stream.n_rows)}
        with pm.Model(coords=coords) as model:
            theta = self._pymc_theta(stream)
            by_row = theta if theta.ndim == 1 else theta[stream.batch_index]
            logit = (stream.features * by_row).sum(axis=1)
            pm.Bernoulli("outcome", logit_p=logit, observed=stream.outcomes, dims="row")
        return model

    def _pymc_theta(self, stream: Stream) -> "pymc.Deterministic":
        import pymc as pm

        # Non-centred: every batch has an increment, which counts only where its indicator is on.
        first = np.arange(stream.n_batches) == 0
        fired = pm.Bernoulli("fired", p=self.alpha, dims="batch")
        shift = pm.Deterministic("shift", fired * ~first, dims="batch")
        increment = pm.Normal("increment", dims=("batch", "coef"))
        steps = (first + np.sqrt(self.delta2) * shift)[:, None] * increment
        theta = self.theta_init + steps.cumsum(axis=0) @ self.scale.T
        return pm.Deterministic("theta", theta, dims=("batch", "coef"))

    def __repr__(self) -> str:
        return f"MarBLR({self._describe_start()}, alpha={self.alpha:.4g}, delta2={self.delta2:.4g})"

    def _describe_start(self) -> str:
        mean, covariance = (
            np.vectorize(lambda x: float(f"{x:.4g}"))(values).tolist()
            for values in (self.theta_init, self.sigma_init)
        )
        return f"theta_init={mean}, sigma_init={covariance}"


class BLR(MarBLR):
    """Bayesian logistic regression: MarBLR whose coefficients never shift."""

    def __init__(self, theta_init: ArrayLike, sigma_init: ArrayLike) -> None:
        super().__init__(theta_init, sigma_init, alpha=0.0, delta2=0.0)

    def _pymc_theta(self, stream: Stream) -> "pymc.Deterministic":
        import pymc as pm

        theta = self.theta_init + self.scale @ pm.Normal("increment", dims="coef")
        return pm.Deterministic("theta", theta, dims="coef")

    def __repr__(self) -> str:
        return f"BLR({self._describe_start()})"


def check_model(model: MarBLR) -> None:
    refuse_overrides(model, MarBLR, "draw_path", "simulate", "to_pymc")


def batches_of(model: MarBLR, stream: Stream) -> Batches:
    """The stream's rows in time order, once it is clear that inference can take them."""
    check_model(model)
    model._check_fit(stream)
    return stream.batches


def row_logits(stream: Stream, theta: Floats) -> Floats:
    """z'θ_t for each row, in the input's order, given θ as (batch, coef)."""
    logits: Floats = np.einsum("ij,ij->i", stream.features, theta[stream.batch_index])
    return logits


def draw_outcomes(stream: Stream, theta: Floats, rng: Rng) -> Floats:
    """New outcomes for the stream's rows, given θ as (batch, coef)."""
    return (rng.logistic(size=stream.n_rows) < row_logits(stream, theta)).astype(np.float64)


def log_likelihood(outcomes: Floats, logits: Floats) -> Floats:
    """log p(y | logit), elementwise."""
    return -np.logaddexp(0, (1 - 2 * outcomes) * logits)


def _cholesky_factor(sigma: Floats, d: int) -> Floats:
    if sigma.shape != (d, d):
        raise ValueError(
            f"sigma_init must have shape ({d}, {d}) to match theta_init, but has {sigma.shape}"
        )
    sd = np.sqrt(np.abs(np.diag(sigma)))
    if (np.abs(sigma - sigma.T) > 1e-8 * np.outer(sd, sd)).any():
        raise ValueError("sigma_init must be symmetric")
    try:
        return np.linalg.cholesky(sigma).astype(np.float64)
    except np.linalg.LinAlgError:
        raise ValueError("sigma_init must be positive definite") from None
