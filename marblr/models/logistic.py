"""Logistic regression whose coefficients change between batches.

    θ_1 ~ N(θ_init, Σ_init)
    θ_t = θ_{t−1} + u_t          u_t is one of the `shifts`, or 0
    φ_t = θ_t + e_t              e_t is one of the `passing` effects, or 0
    y ~ Bernoulli(sigmoid(offset + z'φ_t))          for each row z of batch t

This is the multi-process model of Harrison and Stevens (1976). MarBLR, equations (8) and (9) in the
appendix of Feng et al. (2022), has one kind of shift and no passing effects. BLR has neither.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from marblr.models.effects import Effects, Kinds
from marblr.models.pymc_form import PymcForm
from marblr.models.stream import Batches, Stream
from marblr.support.arrays import (
    Floats,
    Ints,
    Rng,
    Seed,
    finite_array,
    number_within,
    symmetric_matrix,
)
from marblr.support.frozen import Frozen, refuse_overrides

if TYPE_CHECKING:
    import pymc


class Course(NamedTuple):
    """All that is hidden in each batch. A kind of 0 is none, and k is the k-th of its list."""

    theta: Floats
    shift_kind: Ints
    effect: Floats
    passing_kind: Ints


@dataclass(frozen=True)
class Simulation:
    """A stream, with what produced it. It unpacks as `stream, theta, shift`.

    Attributes:
        theta, effect: (batch, coef), the lasting coefficients and the passing effects.
        shift, passing: (batch,), 1 where there was one.
    """

    stream: Stream
    theta: Floats
    shift: Ints
    effect: Floats
    passing: Ints

    def __iter__(self) -> Iterator[Any]:
        return iter((self.stream, self.theta, self.shift))

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index]


class Prior(Frozen):
    """A prior over the course of the coefficients, which can therefore be simulated."""

    @property
    def d(self) -> int:
        raise NotImplementedError

    def draw_course(self, n_batches: int, seed: Seed = None) -> Course:
        raise NotImplementedError

    def draw_path(self, n_batches: int, seed: Seed = None) -> tuple[Floats, Ints]:
        """The lasting coefficients (batch, coef) and shift indicators (batch,) from the prior."""
        course = self.draw_course(n_batches, seed)
        return course.theta, np.sign(course.shift_kind)

    def simulate(
        self, features: ArrayLike | Stream, batch: ArrayLike | None = None, *, seed: Seed = None
    ) -> Simulation:
        """Draw a course from the prior, then outcomes for these rows (or for a stream's rows).

        The outcomes are those of the likelihood: neither β nor weights describe how data arise.
        """
        if isinstance(features, Stream):
            design = features
        else:
            design = Stream(features, np.zeros(np.shape(features)[:1]), batch)
        check_fit(self, design)
        rng = np.random.default_rng(seed)
        theta, shift, effect, passing = self.draw_course(design.n_batches, rng)
        outcomes = draw_outcomes(design, theta + effect, rng)
        stream = design.with_outcomes(outcomes, "simulated from the prior")
        return Simulation(stream, theta, np.sign(shift), effect, np.sign(passing))


class DynamicLogistic(Prior):
    """Logistic regression with changes that last, and effects that do not. It is immutable.

    Args:
        theta_init: (d,) prior mean of the first batch's coefficients.
        sigma_init: (d, d) prior covariance, which must be positive definite.
        shifts: (chance, size) for each kind of lasting change between two batches. A size is a
            multiple of `sigma_init` or a covariance matrix. The chances add up to at most 1.
        passing: likewise, for effects on one batch only.
        beta: above 0, rows count by the β-divergence, which ignores wildly surprising ones.

    Attributes:
        scale: the lower Cholesky factor of `sigma_init`.
        alpha: the chance of a shift of any kind.
    """

    def __init__(
        self,
        theta_init: ArrayLike,
        sigma_init: ArrayLike,
        shifts: Kinds = (),
        passing: Kinds = (),
        beta: float = 0.0,
    ) -> None:
        self.theta_init = finite_array("theta_init", theta_init, ndim=1)
        if self.d == 0:
            raise ValueError("theta_init must hold at least one coefficient")
        sigma = finite_array("sigma_init", sigma_init, ndim=2)
        self.sigma_init = symmetric_matrix("sigma_init", sigma, self.d)
        try:
            self.scale = np.linalg.cholesky(sigma).astype(np.float64)
        except np.linalg.LinAlgError:
            raise ValueError("sigma_init must be positive definite") from None
        self.shifts = Effects("shifts", shifts, self.scale)
        self.passing = Effects("passing", passing, self.scale)
        self.alpha = self.shifts.total
        self.beta = number_within("beta", beta, 0)

    @property
    def d(self) -> int:
        return len(self.theta_init)

    @property
    def is_static(self) -> bool:
        """Whether the lasting coefficients stay the same in every batch."""
        return not self.shifts.matter

    def draw_course(self, n_batches: int, seed: Seed = None) -> Course:
        rng = np.random.default_rng(seed)
        shift = self.shifts.draw_kinds(n_batches, rng)
        shift[0] = 0
        normal = rng.standard_normal((n_batches, self.d))
        steps = self.shifts.apply(shift, normal)
        steps[0] = self.scale @ normal[0]
        passing = np.zeros_like(shift)
        if self.passing:
            passing, normal = self.passing.draw_kinds(n_batches, rng), rng.normal(size=steps.shape)
        effect = self.passing.apply(passing, normal)
        return Course(self.theta_init + np.cumsum(steps, axis=0), shift, effect, passing)

    def to_pymc(self, stream: Stream, *, likelihood: bool = True, **settings: Any) -> "pymc.Model":
        """This model in PyMC, with variables `theta`, `logit` and `outcome`.

        Args:
            likelihood: if False there is no `outcome`, so that you can put your own on `logit`.
            settings: by name, a value or a prior in place of one of the model's numbers, as in
                `alpha=pm.Beta.dist(1, 30)`. The others are `pm.Data`.
        """
        check_fit(self, stream)
        return self.pymc_form.build(stream, likelihood, settings)

    @property
    def pymc_form(self) -> PymcForm:
        start = self.theta_init, self.sigma_init
        return PymcForm(*start, self.shifts, self.passing, self.beta, not isinstance(self, BLR))

    def to_dict(self) -> dict[str, Any]:
        """The arguments of an equal `DynamicLogistic`, in plain types."""
        return {
            "theta_init": self.theta_init.tolist(),
            "sigma_init": self.sigma_init.tolist(),
            "shifts": self.shifts.to_list(),
            "passing": self.passing.to_list(),
            "beta": self.beta,
        }

    def __repr__(self) -> str:
        given = {name: value for name, value in self.to_dict().items() if value}
        return _describe("DynamicLogistic", **given)


class MarBLR(DynamicLogistic):
    """Logistic regression whose coefficients jump, with probability `alpha`, before each batch.

    Args:
        delta2: the covariance of a shift, as a multiple of `sigma_init`.
    """

    def __init__(
        self, theta_init: ArrayLike, sigma_init: ArrayLike, alpha: float = 0.03, delta2: float = 1.0
    ) -> None:
        self.delta2 = number_within("delta2", delta2, 0)
        shift = number_within("alpha", alpha, 0, 1), self.delta2
        super().__init__(theta_init, sigma_init, [] if isinstance(self, BLR) else [shift])

    def __repr__(self) -> str:
        start = {"theta_init": self.theta_init.tolist(), "sigma_init": self.sigma_init.tolist()}
        if isinstance(self, BLR):
            return _describe("BLR", **start)
        return _describe("MarBLR", **start, alpha=self.alpha, delta2=self.delta2)


class BLR(MarBLR):
    """Bayesian logistic regression: MarBLR whose coefficients never shift."""

    def __init__(self, theta_init: ArrayLike, sigma_init: ArrayLike) -> None:
        super().__init__(theta_init, sigma_init, alpha=0.0, delta2=0.0)


def beyond_marblr(model: object) -> str:
    """What this model has that the paper's lacks, in words; empty if there is nothing."""
    if not isinstance(model, DynamicLogistic):
        return f"a {type(model).__name__}"
    extras = {
        "several kinds of shift": len(model.shifts) > 1,
        "a shift whose size is a matrix": any(np.ndim(size) for size in model.shifts.sizes),
        "passing effects": model.passing,
        "β above 0": model.beta,
    }
    found = [words for words, present in extras.items() if present]
    return f"a model with {' and '.join(found)}" if found else ""


def as_marblr(model: Any, subject: str) -> MarBLR:
    """The same model as a `MarBLR`, for a `subject` that is defined for no other."""
    if beyond := beyond_marblr(model):
        raise ValueError(f"{subject} is for BLR and MarBLR, and does not apply to {beyond}")
    if isinstance(model, MarBLR):
        return model
    start = model.theta_init, model.sigma_init
    return MarBLR(*start, *model.shifts[0]) if model.shifts else BLR(*start)


def check_model(model: DynamicLogistic) -> None:
    refuse_overrides(model, DynamicLogistic, "draw_course", "draw_path", "simulate", "to_pymc")


def check_fit(model: Prior, stream: Stream) -> None:
    if not isinstance(stream, Stream):
        raise ValueError(f"stream must be a marblr.Stream, but is a {type(stream).__name__}")
    if stream.d != model.d:
        raise ValueError(
            f"the stream's features have {stream.d} columns, "
            f"but theta_init has {model.d} coefficients"
        )


def batches_of(model: DynamicLogistic, stream: Stream) -> Batches:
    """The stream's rows in time order, once it is clear that inference can take them."""
    check_model(model)
    check_fit(model, stream)
    return stream.batches


def draw_outcomes(stream: Stream, phi: Floats, rng: Rng) -> Floats:
    """New outcomes for the stream's rows, given the coefficients as (..., batch, coef)."""
    logits = stream.logits(phi)
    if stream.has_counts:
        return np.asarray(rng.binomial(stream.trials.astype(np.int64), expit(logits)), np.float64)
    return (rng.logistic(size=logits.shape) < logits).astype(np.float64)


def _describe(name: str, **arguments: Any) -> str:
    def rounded(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(rounded, value))
        return float(f"{value:.4g}")

    return f"{name}({', '.join(f'{key}={rounded(value)}' for key, value in arguments.items())})"
